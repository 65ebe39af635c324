package source

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// Training is what a file says about a training run, apart from its steps.
type Training struct {
	Ops  []step.Op
	Dump *step.FlightRecorderDump
}

// UnnamedRun is the name of the run in files that name none.
const UnnamedRun = "files"

// AddStep counts a line that has passed its Check, and hands it to Options.Steps. If that returns a fleet.Problem, the
// file is refused.
func (r *Result) AddStep(options *Options, number int, line *step.Line) error {
	if line.Time > 0 {
		r.Mention(fleet.Time(line.Time))
	}
	if line.Kind == step.StepDone {
		r.Steps++
	}
	if options.Steps == nil {
		return nil
	}
	err := options.Steps(number, line)
	if problem, ok := errors.AsType[fleet.Problem](err); ok {
		return r.Errorf(problem.Line, "%s", problem.Message)
	}
	return err
}

var (
	numberAfterRank = regexp.MustCompile(`(?i)rank[-_. ]?(\d{1,6})(?:\D|$)`)
	numberAtEnd     = regexp.MustCompile(`(?:^|\D)(\d{1,6})(?:\.[A-Za-z]+)*$`)
)

// RankInName reads the rank from a file's name, such as rank3.json or nccl_trace_3.
func RankInName(path string) (rank int, found bool) {
	for _, pattern := range [...]*regexp.Regexp{numberAfterRank, numberAtEnd} {
		if match := pattern.FindStringSubmatch(filepath.Base(path)); match != nil {
			rank, _ = strconv.Atoi(match[1]) // the pattern matches only digits
			return rank, true
		}
	}
	return 0, false
}
