// Package kineto reads the traces of PyTorch's profiler, one for each rank.
//
// A trace is a list of timed events in Chrome's format (event.go). They are sorted into spans of compute,
// communication and phases (trace.go, spans.go), from which come a summary of the whole trace and a line for each
// ProfilerStep (steps.go).
package kineto

import (
	"io"
	"regexp"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
)

// Kind is the kind of file that this package reads.
const Kind = "pytorch-profiler"

var (
	envelopeKey = regexp.MustCompile(`"(traceEvents|distributedInfo|deviceProperties)"\s*:`)
	// Older releases of PyTorch write only the list of events, with no envelope around it.
	bareEventList = regexp.MustCompile(`^\s*\[\s*\{[^\[]*"ph"\s*:`)
	pytorchEvent  = regexp.MustCompile(`"name"\s*:\s*"(ProfilerStep#|aten::)|"CPU functions"`)
)

// Is reports whether the head of a file is that of a trace.
func Is(head []byte) bool {
	const maxSearched = 64 << 10
	head = head[:min(len(head), maxSearched)]
	return envelopeKey.Match(head) || (bareEventList.Match(head) && pytorchEvent.Match(head))
}

// Read reads a trace, and makes a step of each ProfilerStep.
func Read(in io.Reader, firstLine int, options *source.Options, out *source.Result) error {
	out.Kind = Kind
	out.Training = &source.Training{}

	t := newTrace()
	err := document.ReadJSON(in, firstLine, out, func(item document.Item) error {
		isEnvelope := item.Envelope || (item.List == "" && envelopeKey.Match(item.JSON))
		if !isEnvelope {
			return out.CountRecord(item.Line, t.addEvent(item))
		}
		if err := item.Decode(&t.envelope); err != nil {
			out.Problem(item.Line, err.Error())
		}
		return nil
	})
	if err != nil {
		return err
	}

	out.Profile = t.summarise()
	return t.addSteps(options, out)
}
