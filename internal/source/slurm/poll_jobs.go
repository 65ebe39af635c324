package slurm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	sacctColumns  = strings.Fields("JobIDRaw JobID State Submit Eligible Start End ElapsedRaw Suspended TimelimitRaw Account User Partition QOS NodeList AllocTRES ReqTRES Reason JobName")
	squeueColumns = strings.Fields("JobID JobArrayID State SubmitTime EligibleTime TimeLimit Account UserName Partition QOS tres-alloc ArrayTaskID Reason Name")
)

// jobs is one poll's reading of them.
type jobs struct {
	*poller
	now    fleet.Time
	shared fleet.Interner
	queue  map[follow.Key]map[string]string
	active map[string]bool // the ids in the queue
	// recorded are the attempts that the database has as started or over.
	recorded map[follow.Key]bool
	// users are those whose jobs the database has shown.
	users map[string]bool
}

func (p *poller) readJobs(ctx context.Context, from, now fleet.Time) error {
	j := &jobs{poller: p, now: now, queue: map[follow.Key]map[string]string{}, active: map[string]bool{}, recorded: map[follow.Key]bool{}, users: map[string]bool{}}
	separator := newSeparator()
	out, err := p.run(ctx, "squeue", "--all", "--local", "--noheader", "--Format", strings.Join(squeueColumns, ":"+separator+",")+":"+separator)
	if err != nil {
		return err
	}
	rows, err := splitRows("squeue", out, separator, squeueColumns)
	if err != nil {
		return err
	}
	for _, row := range rows {
		j.queue[follow.Key{ID: row["JobID"], Submit: unixTime(row["SubmitTime"])}], j.active[row["JobID"]] = row, true
	}
	if err := j.readWindow(ctx, from); err != nil {
		return err
	}
	if err := j.checkVisible(); err != nil {
		return err
	}
	for key, row := range j.queue {
		if row["State"] == "PENDING" && !j.recorded[key] {
			j.putPending(key, row)
		}
	}
	if err := j.findMissing(ctx); err != nil {
		return err
	}
	p.readIndexes(ctx)
	return nil
}

// readWindow asks for at most a day at a time, and rests between.
func (j *jobs) readWindow(ctx context.Context, from fleet.Time) error {
	for ; j.now.Add(overlap).Sub(from) > j.widestQuery; from = from.Add(j.widestQuery) {
		began := time.Now()
		if err := j.readRecords(ctx, "--starttime", spellTime(from), "--endtime", spellTime(from.Add(j.widestQuery))); err != nil {
			return err
		}
		if err := j.log.Flush(ctx); err != nil {
			return err
		}
		clear(j.recorded)
		if j.log.Forget(from); !follow.Sleep(ctx, time.Since(began)) {
			return ctx.Err()
		}
	}
	j.runaways = 0
	// MaxQueryTimeRange refuses a query with no end.
	return j.readRecords(ctx, "--starttime", spellTime(from), "--endtime", spellTime(j.now.Add(overlap)))
}

func (j *jobs) readRecords(ctx context.Context, choice ...string) error {
	separator := newSeparator()
	out, err := j.run(ctx, "sacct", append([]string{
		"--allusers", "--allocations", "--duplicates", "--local", "--noheader", "--parsable", "--delimiter", separator, "--format", strings.Join(sacctColumns, ","),
	}, choice...)...)
	if err != nil {
		return err
	}
	rows, err := splitRows("sacct", out, separator, sacctColumns)
	for _, row := range rows {
		j.users[row["User"]] = true
		j.putRecord(row)
	}
	return err
}

func (j *jobs) newAttempt(id, alias, name, account, user, partition, qos, state string) fleet.Attempt {
	a := fleet.NewAttempt()
	if a.ID, a.Name, a.Course = id, name, fleet.NewCourse(); alias != id {
		a.Alias = alias[:min(len(alias), 100)]
	}
	partition, _, _ = strings.Cut(partition, ",") // a job may wait in several
	a.Owner = j.shared.Owner(fleet.Owner{Cluster: j.log.Cluster, Account: account, User: user})
	a.Class = j.shared.Class(fleet.Class{Source: fleet.SourceSlurm, Queue: partition, Pool: partition, QoS: qos, State: stateName(state)})
	return a
}

func (j *jobs) grant(id, list string) *fleet.Grant {
	devices, err := ParseGPUs(list)
	if warning := "the bill may be low: the resources of some jobs cannot be read."; err != nil && !slices.Contains(j.warnings, warning) {
		j.warnings = append(j.warnings, warning)
		j.log.Log.Warn("a job's resources cannot be read", "job", id, "error", err)
	}
	return j.shared.Grant(fleet.Grant{Devices: devices})
}

func (j *jobs) putRecord(row map[string]string) {
	key, state := follow.Key{ID: row["JobIDRaw"], Submit: unixTime(row["Submit"])}, stateName(row["State"])
	if state == "PENDING" {
		return // the queue knows better
	}
	if queued := j.queue[key]["State"]; queued == "CONFIGURING" && isActive(state) {
		state = queued
	}
	record := allocation{Attempt: j.newAttempt(key.ID, row["JobID"], row["JobName"], row["Account"], row["User"], row["Partition"], row["QOS"], state)}
	record.Grant, record.requested = j.grant(key.ID, row["AllocTRES"]), j.grant(key.ID, row["ReqTRES"])
	record.Submit, record.Start, record.End = key.Submit, unixTime(row["Start"]), unixTime(row["End"])
	if !literal.Absent([]byte(row["NodeList"])) {
		record.Nodes = row["NodeList"]
	}
	record.Elapsed, record.Limit = inUnits(row["ElapsedRaw"], fleet.Second), inUnits(row["TimelimitRaw"], fleet.Minute)
	record.suspended, _ = literal.SlurmDuration([]byte(row["Suspended"]))
	j.recorded[key] = true

	// While it waits, the queue's reasons say whether it is eligible.
	record.neverEligible = record.End.Known() && !isActive(state) && row["Eligible"] != "" && !unixTime(row["Eligible"]).Known()
	judged := source.NewResult("sacct")
	if err := record.keep(judged); err != nil {
		j.log.Log.Warn("a job's record cannot be true, and is left out", "job", key.ID, "error", err)
	}
	a, previous := &record.Attempt, j.log.Previous(key)
	switch {
	case judged.Report.Attempts == 0:
		if previous != nil && previous.Status == fleet.Open && !previous.Start.Known() {
			j.log.Lose(previous, j.now) // it asked for GPUs, and ran without
		}
		return
	case a.Status == fleet.Open && !j.active[key.ID] && a.Submit < j.now.Add(-overlap) && (previous == nil || previous.Status != fleet.Open):
		j.runaways++
		return
	case a.Status == fleet.Open && state != "SUSPENDED":
		// Its elapsed time would make a new version of each poll.
		a.Elapsed, a.Course.Paused = fleet.NoMillis, max(record.suspended, 0)
	}
	a.Course.Early[fleet.Received], a.Course.Early[fleet.Submitted] = a.Submit, unixTime(row["Eligible"])
	if previous != nil {
		a.Course.Reasons, a.Course.Indexes = previous.Course.Reasons, previous.Course.Indexes
	}
	if len(a.Course.Reasons) == 0 {
		a.Course.Reasons = fleet.WithReason(nil, reasonOf(row["Reason"], a.Submit))
	}
	j.log.Put(new(*a))
}

func inUnits(text string, unit fleet.Millis) fleet.Millis {
	if n, ok := literal.Digits([]byte(text)); ok && n <= int64(fleet.MaxMillis/unit) {
		return fleet.Millis(n) * unit
	}
	return fleet.NoMillis
}

func reasonOf(text string, since fleet.Time) fleet.Reason {
	code, _, long := strings.Cut(text, ",")
	if literal.Absent([]byte(text)) || !since.Known() {
		return fleet.Reason{}
	} else if !long {
		text = ""
	}
	return fleet.Reason{Since: since, Code: code, Message: text}
}

func (j *jobs) putPending(key follow.Key, row map[string]string) {
	a := j.newAttempt(key.ID, row["JobArrayID"], row["Name"], row["Account"], row["UserName"], row["Partition"], row["QOS"], row["State"])
	previous := j.log.Previous(key)
	if a.Submit, a.Grant = key.Submit, j.grant(key.ID, row["tres-alloc"]); len(a.Devices) == 0 || previous != nil && previous.Start.Known() {
		return
	}
	if limit, ok := literal.SlurmDuration([]byte(row["TimeLimit"])); ok {
		a.Limit = limit
	}
	c, since := a.Course, a.Submit
	if tasks := countTasks(row["ArrayTaskID"]); tasks > 1 {
		c.Tasks = tasks
	}
	if c.Early[fleet.Received] = a.Submit; unixTime(row["EligibleTime"]) <= j.now {
		c.Early[fleet.Submitted] = unixTime(row["EligibleTime"])
	}
	if previous != nil && len(previous.Course.Reasons) > 0 {
		c.Reasons, since = previous.Course.Reasons, j.now
		if !previous.Course.Early[fleet.Submitted].Known() {
			since = fleet.Earliest(since, c.Early[fleet.Submitted])
		}
	}
	c.Reasons = fleet.WithReason(c.Reasons, reasonOf(row["Reason"], since))
	j.log.Put(&a)
}

// countTasks reads a list such as "0-9:2,15%4".
func countTasks(list string) (count int) {
	const most = 4_000_001 // Slurm's own limit
	list, _, _ = strings.Cut(list, "%")
	for item := range strings.SplitSeq(list, ",") {
		item, stepText, _ := strings.Cut(item, ":")
		lowText, highText, _ := strings.Cut(item, "-")
		low, errLow := strconv.ParseUint(lowText, 10, 22)
		high, errHigh := strconv.ParseUint(cmp.Or(highText, lowText), 10, 22)
		step, _ := strconv.ParseUint(stepText, 10, 22)
		if errLow == nil && errHigh == nil && high >= low {
			count = min(count+int((high-low)/max(step, 1))+1, most)
		}
	}
	return count
}

// findMissing deals with live attempts that have left the queue, and whose end no window
// showed. One that was never eligible is found only by its id.
func (j *jobs) findMissing(ctx context.Context) error {
	ids, missing := map[string]bool{}, map[follow.Key]fleet.Span{}
	for a := range j.log.Live() {
		if key := follow.KeyOf(a); j.queue[key] == nil && (!j.active[a.ID] || !j.recorded[key]) {
			if missing[key] = cmp.Or(j.missing[key], fleet.Span{From: j.log.Seen(), To: j.now}); !j.recorded[key] {
				ids[a.ID] = true
			}
		}
	}
	const perCommand = 500
	for some := range slices.Chunk(slices.Sorted(maps.Keys(ids)), perCommand) {
		if err := j.readRecords(ctx, "--jobs", strings.Join(some, ",")); err != nil {
			return err
		}
	}
	for key, left := range missing {
		if a := j.log.Previous(key); a.Status == fleet.Open && j.now.Sub(left.To) > overlap {
			j.log.Lose(a, left.From)
		}
	}
	j.missing = missing
	return nil
}
