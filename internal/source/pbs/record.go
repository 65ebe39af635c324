package pbs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// record is one line of a log.
type record struct {
	timestamp  string
	kind       string
	id         string
	attributes attributes
}

// attributes holds a record's values by their names in lower case.
type attributes map[string]string

// These are the kinds of record that concern a bill.
const (
	queued  = "Q"
	started = "S"
	ended   = "E"
	rerun   = "R"
	deleted = "D"
	aborted = "A"
)

const timestampLayout = "01/02/2006 15:04:05"

var (
	// recordStart captures a record's time, kind and id.
	recordStart = regexp.MustCompile(`(?m)^(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?;([A-Za-z]);([^;\n]*);`)
	attribute   = regexp.MustCompile(`([\w.]+)=("[^"]*"|'[^']*'|\S*)`)
)

func parseRecord(line string) (record, bool) {
	start := recordStart.FindStringSubmatch(line)
	if start == nil {
		return record{}, false
	}
	rec := record{timestamp: start[1], kind: start[2], id: start[3], attributes: attributes{}}
	for _, match := range attribute.FindAllStringSubmatch(line[len(start[0]):], -1) {
		// A job's name comes early and may hold any text, so the last value of an attribute is the one that counts.
		rec.attributes[strings.ToLower(match[1])] = strings.Trim(match[2], `"'`)
	}
	return rec, true
}

// state returns the job's state in Slurm's words.
func (r record) state() string {
	switch r.kind {
	case queued:
		return "PENDING"
	case started:
		return "RUNNING"
	case rerun:
		return "REQUEUED"
	}
	if r.attributes["exit_status"] == "0" {
		return "COMPLETED"
	}
	return "FAILED"
}

// readTimes sets the times of an attempt. It takes them from attributes in Unix seconds, so no zone is needed.
func (r record) readTimes(a *fleet.Attempt) error {
	submit, err := r.attributes.time("ctime")
	if err != nil {
		return err
	}
	eligible, err := r.attributes.time("etime")
	if err != nil {
		return err
	}
	start, err := r.attributes.time("start")
	if err != nil {
		return err
	}
	a.Submit = submit
	a.Start = start
	if eligible > submit {
		a.Eligible = eligible
	}
	if limit, ok := literal.SlurmDuration([]byte(r.attributes["resource_list.walltime"])); ok {
		a.Limit = limit
	}

	switch r.kind {
	case started:
		if !start.Known() {
			return errors.New("the record has no start; it may be cut off")
		}
	case ended, rerun:
		end, err := r.attributes.time("end")
		if err != nil {
			return err
		}
		if !end.Known() {
			return errors.New("the record has no end; it may be cut off")
		}
		a.End = end
		a.Status = fleet.Final
	}
	return nil
}

// time returns NoTime for an attribute that is missing or 0.
func (a attributes) time(name string) (fleet.Time, error) {
	text := a[name]
	if text == "" {
		return fleet.NoTime, nil
	}
	seconds, ok := literal.Digits([]byte(text))
	if !ok || seconds > int64(fleet.MaxTime/1000) {
		return fleet.NoTime, fmt.Errorf("%s: %.40q is not a time in Unix seconds", name, text)
	}
	if seconds == 0 {
		return fleet.NoTime, nil
	}
	return fleet.Time(seconds * 1000), nil
}
