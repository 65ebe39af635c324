package detect

import (
	"bytes"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/flightrecorder"
	"github.com/gputally/gputally/internal/source/kineto"
	"github.com/gputally/gputally/internal/source/nccltests"
	"github.com/gputally/gputally/internal/source/pipeline"
	"github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/source/table"
)

// trainingJSON matches the JSON files that a training run leaves.
func trainingJSON(f *file) reader {
	start, found := f.jsonStart()
	if !found || f.isDeclaredTable() {
		return nil
	}
	const searchedBytes = 64 << 10
	head := f.text.Top(searchedBytes)
	switch {
	case steps.Is(head[start.offset:]):
		return func(out *source.Result) error { return steps.Read(f.text, f.options, out) }
	case kineto.Is(head[start.offset:]):
		return func(out *source.Result) error {
			f.text.Skip(start.offset)
			return kineto.Read(f.text, start.line, f.options, out)
		}
	case flightrecorder.Is(head): // this comes after kineto, because a trace has the key pg_config too
		return func(out *source.Result) error { return flightrecorder.ReadJSON(f.text, out) }
	case pipeline.IsTimeline(f.top):
		return func(out *source.Result) error { return pipeline.ReadTimeline(f.text, out) }
	}
	return nil
}

// ncclTests matches the output of nccl-tests, which measure the links between GPUs.
func ncclTests(f *file) reader {
	if f.isDeclaredTable() {
		return nil
	}
	// Searching the whole head for a word is far quicker than the full test.
	head := f.text.Head
	hasBusBandwidth := bytes.Contains(head, []byte("busbw")) || bytes.Contains(head, []byte("BUSBW"))
	if !hasBusBandwidth || !nccltests.Is(head) {
		return nil
	}
	return func(out *source.Result) error { return nccltests.Read(f.text, out) }
}

// trainingTable matches a table of steps, or of a pipeline's operations.
func trainingTable(f *file) reader {
	if f.isDeclaredTable() {
		return nil
	}
	// The keys in a line of JSON could pass for the names of columns.
	if _, isJSON := f.jsonStart(); isJSON && !f.isKnownTable() {
		return nil
	}
	layout, known := table.Find(f.text, func(key string) bool { return steps.IsColumn(key) || pipeline.IsColumn(key) })
	switch {
	case known == 0:
		return nil
	case pipeline.IsTable(layout):
		return f.tableReader(layout, pipeline.ReadTable)
	case steps.IsTable(layout):
		return f.tableReader(layout, steps.ReadTable)
	}
	return nil
}
