package detect

import (
	"bytes"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/flightrecorder"
	"github.com/gputally/gputally/internal/source/kineto"
	"github.com/gputally/gputally/internal/source/nccltests"
	"github.com/gputally/gputally/internal/source/pipeline"
	"github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/source/table"
)

// training is what a training run, or a test of its links, left.
func training(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if options.WantNodes || len(options.Columns) > 0 {
		return nil
	}
	line, offset, isJSON := lineOf(jsonStart, text, options)
	switch head := text.Head[:min(len(text.Head), 64<<10)]; {
	case isJSON && steps.Is(head[offset:]):
		return func() error { return steps.Read(text, options, out) }
	case isJSON && kineto.Is(head[offset:]):
		return func() error {
			text.Skip(offset)
			return kineto.Read(text, line, options, out)
		}
	case isJSON && flightrecorder.Is(head): // a trace has pg_config too
		return func() error { return flightrecorder.ReadJSON(text, out) }
	case isJSON && pipeline.IsTimeline(top(text)):
		return func() error { return pipeline.ReadTimeline(text, out) }
	case (bytes.Contains(text.Head, []byte("busbw")) || bytes.Contains(text.Head, []byte("BUSBW"))) && nccltests.Is(text.Head):
		return func() error { return nccltests.Read(text, out) }
	case isJSON:
		return nil
	}
	switch layout, known := table.Find(text, func(key string) bool { return steps.IsColumn(key) || pipeline.IsColumn(key) }); {
	case known < 2:
	case pipeline.IsTable(layout):
		return func() error { return pipeline.ReadTable(layout, options, out) }
	case steps.IsTable(layout):
		return func() error { return steps.ReadTable(layout, options, out) }
	}
	return nil
}
