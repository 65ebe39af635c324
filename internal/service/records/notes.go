package records

import (
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// NoteOn returns what a statement drawn from the file itself would have said about it, for statements
// drawn from the books to repeat.
func NoteOn(file *source.Result) *store.Note {
	note := &store.Note{File: file.File, Covers: allTime, Warnings: slices.Clone(file.Warnings)}
	// A node list says what the capacity is from then on, so its warnings concern all time.
	if file.Span.To.Known() && len(file.Records.Nodes) == 0 {
		note.Covers.To = file.Span.To + 1
		if !file.AllHistory {
			note.Covers.From = file.Span.From
		}
	}
	if file.ProblemCount > 0 {
		note.Warnings = append(note.Warnings, fmt.Sprintf(
			"%s: the bill may be low: %s could not be read when it was imported, the first at line %d.",
			file.File, words.Count(file.ProblemCount, "record"), file.Problems[0].Line))
	}
	return note
}

// WarningsIn returns the distinct warnings of the notes that concern a window.
func WarningsIn(window fleet.Span, notes []store.Note) []string {
	var warnings []string
	for _, note := range notes {
		if note.Covers.Clip(window).Empty() {
			continue
		}
		for _, warning := range note.Warnings {
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}
