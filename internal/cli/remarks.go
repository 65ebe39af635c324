package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/words"
)

// remarks are what a command has to say beside its result.
type remarks struct {
	warnings    []string
	problems    []fleet.Problem
	unreadables int // may be more than are listed
}

const maxShownProblems = 20

// report writes r to stderr, and fails the command if records were unreadable.
func (r *remarks) report(stderr io.Writer, skipBad bool) error {
	for _, warning := range r.warnings {
		if warning != server.SimulatedNotice { // the client has said it
			fmt.Fprintln(stderr, "warning:", words.Printable(warning))
		}
	}
	shown := r.problems[:min(len(r.problems), maxShownProblems)]
	for _, problem := range shown {
		fmt.Fprintln(stderr, words.Printable(problem.Error()))
	}
	if r.unreadables == 0 {
		return nil
	}
	summary := words.Count(r.unreadables, "record") + " could not be read; the rest is reported"
	if r.unreadables > len(shown) {
		summary += ". gputally inspect lists more of them"
	}
	if skipBad {
		fmt.Fprintf(stderr, "warning: %s.\n", summary)
		return nil
	}
	fmt.Fprintf(stderr, "gputally: %s. Add --skip-bad to accept that.\n", summary)
	return errReported
}

func (r *remarks) add(file *source.Report) {
	for _, warning := range file.Warnings {
		if !slices.Contains(r.warnings, warning) {
			r.warnings = append(r.warnings, warning)
		}
	}
	r.problems = append(r.problems, file.Problems...)
	r.unreadables += file.Unreadables
}

// addTo puts r ahead of what an answer has to say itself.
func (r *remarks) addTo(warnings *[]string, problems *[]fleet.Problem) {
	*warnings, *problems = slices.Insert(*warnings, 0, r.warnings...), slices.Insert(*problems, 0, r.problems...)
}
