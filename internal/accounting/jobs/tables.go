package jobs

import (
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Table is records as plain rows, for SQL. A value that is not known is "".
type Table struct {
	// Columns are pairs of a name and an SQL type.
	Columns [][2]string
	Rows    iter.Seq[[]string]
}

// These are the SQL types of the columns.
const (
	textType    = "VARCHAR"
	countType   = "INTEGER"
	timeType    = "TIMESTAMP"
	gpusType    = "DECIMAL(18,6)"
	secondsType = "DECIMAL(38,9)"
)

// attemptColumns come first in both tables. attemptRow fills them.
var attemptColumns = [][2]string{
	{"cluster", textType},
	{"job", textType},
	{"raw_id", textType},
	{"name", textType},
	{"account", textType},
	{"user", textType},
	{"namespace", textType},
	{"queue", textType},
	{"qos", textType},
	{"state", textType},
	{"status", textType},
}

// attemptRow returns the values of attemptColumns, followed by more.
func attemptRow(f *fleet.Fleet, a *fleet.Attempt, rawID string, more ...string) []string {
	return slices.Concat([]string{
		f.ClusterOf(a.Cluster),
		a.JobDisplayID(),
		rawID,
		a.Name,
		a.Account,
		a.User,
		a.Namespace,
		a.Queue,
		a.QoS,
		a.State,
		a.Status.String(),
	}, more)
}

// JobTable has a row for each job, which describes its latest attempt and sums the time of them all.
// A job that still runs counts up to when it was last seen.
func JobTable(f *fleet.Fleet, book *pricing.Book) Table {
	columns := slices.Concat(attemptColumns, [][2]string{
		{"pool", textType},
		{"attempts", countType},
		{"submitted", timeType},
		{"started", timeType},
		{"ended", timeType},
		{"gpu_seconds", secondsType},
	})
	rows := func(yield func([]string) bool) {
		placer := ledger.NewPlacer(f, book)
		for job := range f.Jobs() {
			if !yield(jobRow(f, placer, job)) {
				return
			}
		}
	}
	return Table{Columns: columns, Rows: rows}
}

func jobRow(f *fleet.Fleet, placer *ledger.Placer, job []*fleet.Attempt) []string {
	var held fleet.GPUTime
	for _, a := range job {
		if !a.Start.Known() {
			continue
		}
		length := f.Held(a, fleet.NoTime).Length()
		for _, hold := range placer.Holds(a) {
			held.Add(hold.Share.For(length))
		}
	}

	latest := fleet.CurrentAttempt(job)
	started := job[0].Start
	ended := latest.End
	if latest.InJobGroup() {
		points := fleet.JobPoints(job)
		started = points[fleet.Scheduled]
		ended = points[fleet.Finished]
	}
	return attemptRow(f, latest, latest.JobID(),
		latest.Pool,
		strconv.Itoa(len(job)),
		inUTC(job[0].Submit),
		inUTC(started),
		inUTC(ended),
		held.Seconds(),
	)
}

// HoldTable has a row for each attempt, each of its nodes and each kind of device that it held there.
func HoldTable(f *fleet.Fleet, book *pricing.Book) Table {
	columns := slices.Concat(attemptColumns, [][2]string{
		{"pool", textType},
		{"attempt", countType},
		{"node", textType},
		{"model", textType},
		{"slice", textType},
		{"gpus", gpusType},
		{"started", timeType},
		{"ended", timeType},
		{"gpu_seconds", secondsType},
	})
	rows := func(yield func([]string) bool) {
		placer := ledger.NewPlacer(f, book)
		for job := range f.Jobs() {
			for i, a := range job {
				if !a.Start.Known() {
					continue
				}
				for _, hold := range placer.Holds(a) {
					if !yield(holdRow(f, a, i+1, &hold)) {
						return
					}
				}
			}
		}
	}
	return Table{Columns: columns, Rows: rows}
}

func holdRow(f *fleet.Fleet, a *fleet.Attempt, attemptNumber int, hold *ledger.Hold) []string {
	span := f.Held(a, fleet.NoTime)
	var gpus, gpuSeconds string
	if !hold.Unsized {
		gpus = hold.Share.String()
		gpuSeconds = hold.Share.For(span.Length()).Seconds()
	}
	return attemptRow(f, a, a.ID,
		hold.Pool,
		strconv.Itoa(attemptNumber),
		hold.Node,
		hold.Model,
		hold.Slice,
		gpus,
		inUTC(span.From),
		inUTC(span.To),
		gpuSeconds,
	)
}

func inUTC(t fleet.Time) string {
	if !t.Known() {
		return ""
	}
	return t.Format(time.UTC)
}
