package source

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// Training is what a file says of a training run, apart from its steps.
type Training struct {
	Ops  []step.Op
	Dump *step.Dump
}

// UnnamedRun is the run of files that name none.
const UnnamedRun = "files"

// AddStep counts a line that has passed its Check, and passes it to Options.Steps. A
// fleet.Problem from that ends the file.
func (r *Result) AddStep(options *Options, number int, l *step.Line) error {
	if l.Time > 0 {
		r.Mention(fleet.Time(l.Time))
	}
	if l.Kind == step.Done {
		r.Steps++
	}
	if options.Steps == nil {
		return nil
	}
	err := options.Steps(number, l)
	if problem := (fleet.Problem{}); errors.As(err, &problem) {
		return r.Errorf(problem.Line, "%s", problem.Message)
	}
	return err
}

var (
	namedRank = regexp.MustCompile(`(?i)rank[-_. ]?(\d{1,6})(?:\D|$)`)
	lastRank  = regexp.MustCompile(`(?:^|\D)(\d{1,6})(?:\.[A-Za-z]+)*$`)
)

// RankInName reads the rank from a file's name, such as rank3.json or nccl_trace_3.
func RankInName(path string) (_ int, found bool) {
	for _, pattern := range [...]*regexp.Regexp{namedRank, lastRank} {
		if match := pattern.FindStringSubmatch(filepath.Base(path)); match != nil {
			rank, _ := strconv.Atoi(match[1]) // they are digits
			return rank, true
		}
	}
	return 0, false
}
