// Package pbs reads the accounting logs of OpenPBS, PBS Professional and TORQUE.
package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind is that of the files which this package reads.
const Kind = "pbs-accounting"

const stampLayout = "01/02/2006 15:04:05"

// A record is a time, a letter for its type, an id, and attributes.
var (
	recordStart = regexp.MustCompile(`(?m)^(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?;([A-Za-z]);([^;\n]*);`)
	attribute   = regexp.MustCompile(`([\w.]+)=("[^"]*"|'[^']*'|\S*)`)
)

// Is reports whether text starts like an accounting log.
func Is(head []byte) bool { return recordStart.Match(head) }

// run names one start of a job.
type run struct {
	id    string
	start fleet.Time
}

type reader struct {
	options *source.Options
	out     *source.Result
	shared  fleet.Interner
	queued  map[string]fleet.Attempt // that have not started, by id
	rerun   map[run]bool
	records int
}

// Read reads a log, or several that were joined.
func Read(in io.Reader, options *source.Options, out *source.Result) error {
	out.Kind = Kind
	r := &reader{options: options, out: out, queued: map[string]fleet.Attempt{}, rerun: map[run]bool{}}
	err := stream.Lines(in, out, func(number int, line []byte) error {
		text := strings.TrimSpace(literal.Text(line))
		match := recordStart.FindStringSubmatch(text)
		switch {
		case match == nil && (r.records == 0 || literal.Key(text) == ""):
			return nil // a title, or an empty line
		case match == nil:
			return out.Done(number, errors.New("this is no record of an accounting log; it may be cut off"))
		}
		r.records++
		if err := out.CheckCount(r.records, options.MaxRecords); err != nil {
			return err
		}
		return out.Done(number, r.read(match[1], match[2], match[3], attributesIn(text[len(match[0]):])))
	})
	out.CoverDump()
	return err
}

// attributes have their names in lower case.
type attributes map[string]string

func attributesIn(message string) attributes {
	found := attributes{}
	for _, match := range attribute.FindAllStringSubmatch(message, -1) {
		// A job's name comes first and may hold any text, so the last value of a name counts.
		found[strings.ToLower(match[1])] = strings.Trim(match[2], `"'`)
	}
	return found
}

func (r *reader) read(stamp, kind, id string, attrs attributes) error {
	switch {
	case strings.Contains(id, "[]"):
		r.out.Skip("arrays, whose tasks have records of their own")
	case kind == "D" || kind == "A":
		return r.giveUp(stamp, id)
	case kind == "S" || kind == "E" || kind == "R" || kind == "Q" && attrs["ctime"] != "":
		return r.readJob(kind, id, attrs)
	default:
		r.out.Skip("records of other types")
	}
	return nil
}

// giveUp ends the wait of a job that was deleted in the queue. One that had started gets an E record.
func (r *reader) giveUp(stamp, id string) error {
	a, isQueued := r.queued[id]
	if !isQueued {
		r.out.Skip("records of other types")
		return nil
	}
	at, err := time.ParseInLocation(stampLayout, stamp, r.options.Zone)
	if err != nil {
		return fmt.Errorf("%q is not a time", stamp)
	}
	a.End = max(fleet.At(at), a.Submit)
	a.Status = fleet.Final
	class := *a.Class
	class.State = "CANCELLED"
	a.Class = r.shared.Class(class)
	return r.keep(&a)
}

func (r *reader) readJob(kind, id string, attrs attributes) error {
	a := fleet.NewAttempt()
	a.ID = id
	a.Name = attrs["jobname"]
	if err := readTimes(&a, kind, attrs); err != nil {
		return err
	}
	r.out.MentionAll(&a)
	devices, err := devicesOf(attrs)
	switch {
	case err != nil:
		return err
	case len(devices) == 0:
		r.out.Skip(source.NoGPUs)
		return nil
	case kind == "E" && r.rerun[run{id, a.Start}]:
		r.out.Skip("ends of jobs that were deleted while they waited to run again")
		return nil
	case kind == "R":
		r.rerun[run{id, a.Start}] = true
	}

	project := attrs["project"]
	if project == "_pbs_project_default" {
		project = ""
	}
	a.Nodes = hostsOf(attrs["exec_host"])
	a.Grant = r.shared.Grant(fleet.Grant{Devices: devices})
	a.Owner = r.shared.Owner(fleet.Owner{
		Cluster: r.options.Cluster,
		Account: cmp.Or(attrs[strings.ToLower(r.options.Map["account"])], attrs["account"], project, attrs["group"]),
		User:    attrs["user"],
	})
	a.Class = r.shared.Class(fleet.Class{Source: fleet.SourcePBS, Queue: attrs["queue"], Pool: attrs["queue"], State: stateOf(kind, attrs)})
	if kind == "Q" {
		r.queued[id] = a
	} else {
		delete(r.queued, id)
	}
	return r.keep(&a)
}

func (r *reader) keep(a *fleet.Attempt) error {
	err := cmp.Or(a.Check(), a.CheckPast(r.out.Horizon))
	if err == nil {
		r.out.Keep(a)
	}
	return err
}

func stateOf(kind string, attrs attributes) string {
	switch {
	case kind == "Q":
		return "PENDING"
	case kind == "S":
		return "RUNNING"
	case kind == "R":
		return "REQUEUED"
	case attrs["exit_status"] == "0":
		return "COMPLETED"
	}
	return "FAILED"
}

// readTimes takes them from attributes in Unix seconds, so no zone is needed.
func readTimes(a *fleet.Attempt, kind string, attrs attributes) (err error) {
	read := func(name string) fleet.Time {
		seconds, isNumber := literal.Digits([]byte(attrs[name]))
		if attrs[name] != "" && (!isNumber || seconds > int64(fleet.MaxTime/1000)) {
			err = cmp.Or(err, fmt.Errorf("%s: %.40q is not a time in Unix seconds", name, attrs[name]))
		}
		if err != nil || seconds == 0 {
			return fleet.NoTime
		}
		return fleet.Time(seconds * 1000)
	}
	a.Submit = read("ctime")
	if eligible := read("etime"); eligible > a.Submit {
		a.Eligible = eligible
	}
	a.Start = read("start")
	if limit, isDuration := literal.SlurmDuration([]byte(attrs["resource_list.walltime"])); isDuration {
		a.Limit = limit
	}
	switch kind {
	case "E", "R":
		a.End = read("end")
		a.Status = fleet.Final
		if !a.End.Known() {
			err = cmp.Or(err, errors.New("the record has no end; it may be cut off"))
		}
	case "S":
		if !a.Start.Known() {
			err = cmp.Or(err, errors.New("the record has no start; it may be cut off"))
		}
	}
	return err
}
