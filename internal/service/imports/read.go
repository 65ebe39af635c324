package imports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/service/verdicts"
	"github.com/gputally/gputally/internal/service/verdicts/runs"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// streamedParts takes the samples and steps of a file while it is read, since those can be of any length.
type streamedParts struct {
	sender     records.Sender
	hasSamples bool
	write      *ingest.Write
	steps      *verdicts.StepWriter
	// refusal is set if the file has something that the sender may not send.
	refusal string
}

func (p *streamedParts) openSamples(file *source.Samples) (source.SampleWriter, error) {
	if !p.hasSamples {
		return nil, store.ErrNoSamples
	}
	p.refusal = p.sender.Refusal(access.SendingSamples)
	if p.refusal != "" {
		return nil, errors.New(p.refusal)
	}
	p.write.OnReject = file.Revoke
	return p.write, nil
}

func (p *streamedParts) addStep(number int, line *step.Line) error {
	p.refusal = p.sender.Refusal(access.SendingSteps)
	if p.refusal != "" {
		return fleet.Problem{Line: number, Message: p.refusal} // A Problem ends the reading.
	}
	return p.steps.Add(number, line)
}

// read returns the file, and how many samples of it were stored on the way.
func (s *Service) read(
	ctx context.Context, sender records.Sender, name string, body io.Reader, options source.Options,
) (_ *source.Result, stored int, _ error) {
	write := s.options.Intake.Begin(ctx, ingest.File)
	defer write.Close()
	parts := &streamedParts{
		sender:     sender,
		hasSamples: s.options.HasSamples,
		write:      write,
		steps:      s.options.Verdicts.BeginSteps(ctx, write, true),
	}
	options.Samples.Open = parts.openSamples
	options.Samples.DefaultTime = cmp.Or(options.Samples.DefaultTime, s.options.Clock.SampleTime())
	options.Steps = parts.addStep

	file, errReading := detect.Read(name, body, MaxBytes, options)
	errSteps := parts.steps.Close(nil)
	if file.Training != nil {
		if err := checkTrainingFile(name, file, errSteps); err != nil {
			return nil, 0, err
		}
	}
	file.Warnings = append(file.Warnings, parts.steps.Warnings()...)
	for cause, count := range file.Rejected {
		write.CountRejected(cause, count)
	}

	switch {
	case parts.refusal != "":
		return nil, 0, errs.New(errs.Forbidden, "%s: %s", name, parts.refusal)
	case file.IsTelemetry && !s.options.HasSamples:
		return nil, 0, fmt.Errorf("%s: %w", name, store.ErrNoSamples)
	case write.Failure != nil:
		return nil, 0, fmt.Errorf("%s, after %s: %w", name, words.Count(write.Stored, "sample"), write.Failure)
	case errReading != nil && write.Stored > 0:
		return nil, 0, errs.New(errs.Invalid, "%v. The %s before that are stored, and would not count twice",
			errReading, words.Count(write.Stored, "sample"))
	case errReading != nil:
		return nil, 0, errs.Wrap(errs.Invalid, errReading)
	}
	return file, write.Stored, nil
}

func checkTrainingFile(name string, file *source.Result, errSteps error) error {
	if errors.Is(errSteps, runs.ErrFull) || errors.Is(errSteps, store.ErrBusy) {
		return fmt.Errorf("%s: %w", name, errSteps)
	}
	if errSteps != nil {
		return errs.New(errs.Unavailable, "%s: %v", name, errSteps)
	}
	if file.Kind != steps.Kind && file.Kind != steps.KindTable {
		return errs.New(errs.Invalid, "%s: this is %s, which the server does not keep; give it to `gputally diagnose`",
			name, file.Kind)
	}
	return nil
}
