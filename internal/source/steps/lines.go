// Package steps reads step files, which have a record for each step of each rank of a training run. They are
// JSON Lines as the PyTorch hook writes them (lines.go), or tables of the same fields (table.go). Each record is
// passed to Options.Steps as a step.Line.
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
	rankKey         = regexp.MustCompile(`(?i)[{,]\s*"rank"\s*:`)
	stepKey         = regexp.MustCompile(`(?i)"(step_ms"\s*:|kind"\s*:\s*"(beat|exit)")`)
	objectOnOneLine = regexp.MustCompile(`(?m)^\s*\{.*\},?\s*$`)
	jsonStart       = regexp.MustCompile(`(?m)^\s*[\[{]`)
)

// Is reports whether the top of a file has steps in JSON. Lines with a "measure" are telemetry, whatever else
// they have.
func Is(top []byte) bool {
	return rankKey.Match(top) && stepKey.Match(top) && !bytes.Contains(top, []byte(`"measure"`))
}

// Read reads steps in JSON. Beside JSON Lines, the file may be a list, or have each object on several lines.
func Read(text *stream.Text, options *source.Options, out *source.Result) error {
	const maxSearched = 64 << 10
	if objectOnOneLine.Match(text.Head[:min(len(text.Head), maxSearched)]) {
		return ReadLines(text, options, out)
	}
	match := jsonStart.FindIndex(text.Head)
	if match == nil {
		return ReadLines(text, options, out)
	}

	r := newJSONReader(options, out)
	start := match[0]
	text.Skip(start)
	firstLine := 1 + bytes.Count(text.Head[:start], []byte("\n"))
	return document.ReadJSON(text, firstLine, out, func(item document.Item) error {
		return r.readObject(item.Line, item.JSON)
	})
}

// ReadLines reads JSON Lines. It skips comments, a title, and the brackets of a list around the lines.
func ReadLines(in io.Reader, options *source.Options, out *source.Result) error {
	r := newJSONReader(options, out)
	return stream.Lines(in, out, func(number int, line []byte) error {
		line = bytes.TrimLeft(line, "\ufeff \t[")
		isOnlyPunctuation := len(bytes.Trim(line, "], \t\r`")) == 0
		if isOnlyPunctuation || line[0] == '#' || r.isTitle(number, line) {
			return nil
		}
		return r.readObject(number, line)
	})
}

// jsonReader reuses its decoder and its line for every record.
type jsonReader struct {
	options *source.Options
	out     *source.Result
	decoder step.Decoder
	line    step.Line
}

func newJSONReader(options *source.Options, out *source.Result) *jsonReader {
	out.Kind = Kind
	out.Training = &source.Training{}
	return &jsonReader{options: options, out: out}
}

// isTitle reports whether a line is text above the first record, such as a title or a shell's prompt.
func (r *jsonReader) isTitle(number int, line []byte) bool {
	const maxTitleLines = 5
	if number > maxTitleLines || r.out.Report.Records+r.out.ProblemCount > 0 {
		return false
	}
	return line[0] != '{' && !bytes.Contains(line, []byte(`":`))
}

func (r *jsonReader) readObject(number int, text []byte) error {
	if err := r.decoder.Decode(text, &r.line); err != nil {
		return r.out.CountRecord(number, err)
	}
	return r.out.CountRecord(number, r.out.AddStep(r.options, number, &r.line))
}
