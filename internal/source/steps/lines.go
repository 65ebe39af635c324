// Package steps reads step files: JSON Lines, and tables of the same fields.
package steps

import (
	"bytes"
	"io"
	"regexp"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
)

// The kinds of file.
const (
	Kind      = "steps"
	KindTable = "step-table"
)

var (
	rankKey   = regexp.MustCompile(`(?i)[{,]\s*"rank"\s*:`)
	stepKey   = regexp.MustCompile(`(?i)"(step_ms"\s*:|kind"\s*:\s*"(beat|exit)")`)
	wholeLine = regexp.MustCompile(`(?m)^\s*\{.*\},?\s*$`)
	jsonStart = regexp.MustCompile(`(?m)^\s*[\[{]`)
)

// Is reports whether the top of a file has such lines.
func Is(top []byte) bool {
	return rankKey.Match(top) && stepKey.Match(top) && !bytes.Contains(top, []byte(`"measure"`))
}

// Read reads a file, which may also be a JSON list or have each object on several lines.
func Read(text *stream.Text, options *source.Options, out *source.Result) error {
	if wholeLine.Match(text.Head[:min(len(text.Head), 64<<10)]) || !jsonStart.Match(text.Head) {
		return ReadLines(text, options, out)
	}
	r, start := newReader(options, out), jsonStart.FindIndex(text.Head)[0]
	text.Skip(start)
	return document.ReadJSON(text, 1+bytes.Count(text.Head[:start], []byte("\n")), out, func(item document.Item) error { return r.read(item.Line, item.JSON) })
}

// ReadLines reads JSON Lines.
func ReadLines(in io.Reader, options *source.Options, out *source.Result) error {
	r := newReader(options, out)
	return stream.Lines(in, out, func(number int, line []byte) error {
		line = bytes.TrimLeft(line, "\ufeff \t[")
		// Above the first record may be a title or a prompt.
		if len(bytes.Trim(line, "], \t\r`")) == 0 || line[0] == '#' || line[0] != '{' && out.Report.Records+out.Unreadables == 0 && number <= 5 && !bytes.Contains(line, []byte(`":`)) {
			return nil
		}
		return r.read(number, line)
	})
}

type reader struct {
	options *source.Options
	out     *source.Result
	decoder step.Decoder
	line    step.Line
}

func newReader(options *source.Options, out *source.Result) *reader {
	out.Kind, out.Training = Kind, &source.Training{}
	return &reader{options: options, out: out}
}

func (r *reader) read(number int, text []byte) error {
	err := r.decoder.Decode(text, &r.line)
	if err == nil {
		err = r.out.AddStep(r.options, number, &r.line)
	}
	return r.out.Done(number, err)
}
