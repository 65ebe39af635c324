package verdicts

import (
	"cmp"
	"context"
	"errors"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/verdicts/runs"
	"github.com/gputally/gputally/internal/source"
)

// StepWriter gives the lines of one request or file to their runs, and to the sample store if there is one.
type StepWriter struct {
	service *Service
	ctx     context.Context
	batch   *runs.Batch
	write   *ingest.Write
	// row is reused for each step.
	row     sample.Row
	hasRows bool
	// failure is an error of storing, as opposed to a bad line.
	failure error
}

// BeginSteps returns a StepWriter, which must be closed. isImport says that the lines come from a file,
// and so may be of runs that ended long ago.
func (s *Service) BeginSteps(ctx context.Context, write *ingest.Write, isImport bool) *StepWriter {
	batch := s.registry.Begin()
	batch.IsImport = isImport
	return &StepWriter{service: s, ctx: ctx, batch: batch, write: write}
}

// Add takes one line, with its number. A fleet.Problem ends the reading, and a runs.Refusal only
// rejects this line.
func (w *StepWriter) Add(number int, line *step.Line) error {
	if line.Run == source.UnnamedRun {
		return fleet.Problem{
			Line:    number,
			Message: "the steps name no run, so the server cannot keep them; give the file to `gputally diagnose`",
		}
	}
	if line.Time == 0 {
		line.Time = int64(w.service.options.Clock.Now())
	}
	origin, err := w.batch.Add(w.ctx, line)
	if errors.As(err, new(runs.Refusal)) {
		return err
	}
	if err == nil {
		err = w.addRow(number, line, origin)
	}
	w.failure = err
	if err != nil {
		return fleet.Problem{Line: number, Message: err.Error()}
	}
	return nil
}

func (w *StepWriter) addRow(number int, line *step.Line, origin string) error {
	if w.service.options.Runs.Samples == nil || line.Kind == step.Heartbeat {
		return nil
	}
	runs.FillRow(&w.row, line, origin)
	w.row.Line = number
	w.hasRows = true
	return w.write.Add(&w.row)
}

// Close takes the error of the reading, if any, and returns that of the whole.
func (w *StepWriter) Close(errReading error) error {
	err := cmp.Or(w.failure, errReading)
	if err == nil && w.hasRows {
		err = w.write.Flush()
	}
	w.batch.NotInTable = err != nil || w.write.Rejected > 0
	return errors.Join(err, w.batch.Close(context.WithoutCancel(w.ctx)))
}

// Warnings says whether the sample store rejected any steps.
func (w *StepWriter) Warnings() []string {
	if !w.hasRows || w.write.Rejected == 0 {
		return []string{}
	}
	return []string{
		"Some steps count for the verdict, but are not in the table " + sample.StepsTable + ": " + w.write.Summary(),
	}
}
