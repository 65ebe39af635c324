// Package jsonlines reads samples that are written as JSON objects, such as:
//
//	{"measure": "gpu", "tag": {"node": "n1"}, "field": {"utilization": 97.5}, "ts": 1767225600000}
package jsonlines

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind is the kind of file that this package reads.
const Kind = "json-lines"

var (
	measureKey      = regexp.MustCompile(`(?i)"measure"\s*:`)
	fieldKey        = regexp.MustCompile(`(?i)"field"\s*:`)
	objectOnOneLine = regexp.MustCompile(`(?im)^[ \t]*\{.*"measure".*\}[ \t\r]*$`)
)

// Is reports whether a file that starts with top has such objects.
func Is(top []byte) bool { return measureKey.Match(top) && fieldKey.Match(top) }

// Read reads a file of samples. If the file has one object on each line, it is read by lines, so that a torn line
// spoils no other. It may also be a list, or a series of indented objects as jq prints them.
func Read(text *stream.Text, clock *literal.Clock, samples *source.Samples) error {
	r := reader{samples: samples, clock: clock}
	top := bytes.TrimSpace(text.Top(2 * sample.MaxRowBytes))
	if bytes.HasPrefix(top, []byte("[")) || !objectOnOneLine.Match(top) {
		return document.ReadJSON(text, 1, samples.Result, r.readItem)
	}
	return stream.Lines(text, samples.Result, r.readLine)
}

type reader struct {
	samples *source.Samples
	clock   *literal.Clock
	// row is reused for each sample.
	row sample.Row
}

// object is one sample, as it is written.
type object struct {
	Measure    string
	Tag, Field map[string]json.RawMessage
	TS         json.RawMessage
}

func (r *reader) readLine(number int, line []byte) error {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(literal.ByteOrderMark)))
	if len(line) == 0 {
		return nil
	}
	isCommentOrFence := line[0] == '#' || line[0] == '/' || line[0] == '`'
	if isCommentOrFence {
		return nil
	}
	return r.readItem(document.Item{Line: number, JSON: bytes.TrimSuffix(line, []byte(","))})
}

func (r *reader) readItem(item document.Item) error {
	item.JSON = replaceNonNumbers(item.JSON)
	var o object
	if err := item.Decode(&o); err != nil {
		return r.reject(item.Line, sample.BadSyntax, err)
	}
	if err := r.fillRow(&o); err != nil {
		return r.reject(item.Line, sample.BadSyntax, err)
	}
	nanos, err := r.readTime(o.TS)
	if err != nil {
		return r.reject(item.Line, sample.BadTime, err)
	}
	r.row.Time = nanos
	r.row.Line = item.Line
	return r.samples.Add(&r.row)
}

// reject reports a bad sample. It returns an error only for an ambiguous value, which refuses the whole file.
func (r *reader) reject(line int, cause sample.Cause, err error) error {
	if literal.IsAmbiguous(err) {
		return r.samples.CountRecord(line, err)
	}
	r.samples.Reject(sample.Rejectf(line, cause, "%v", err))
	return nil
}

// stringOrNonNumber matches whole strings too, so that a "NaN" inside one is passed over.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// replaceNonNumbers turns NaN and Infinity into null. Python writes them, although JSON lacks them, and neither is a
// reading.
func replaceNonNumbers(text []byte) []byte {
	if !bytes.Contains(text, []byte("NaN")) && !bytes.Contains(text, []byte("Infinity")) {
		return text
	}
	return stringOrNonNumber.ReplaceAllFunc(text, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return []byte("null")
	})
}

// fillRow sets the table, the tags and the fields of the row.
func (r *reader) fillRow(o *object) error {
	if o.Measure == "" || len(o.Field) == 0 {
		return errors.New(`it needs a "measure" and at least one "field"`)
	}
	row := &r.row
	row.Table = o.Measure
	row.Tags = row.Tags[:0]
	row.Fields = row.Fields[:0]
	for key, raw := range o.Tag {
		value, err := parseValue(raw)
		if err != nil {
			return fmt.Errorf("tag %.80q: %w", key, err)
		}
		text := value.Text
		if value.Kind != sample.Text && value.Kind != sample.Null {
			text = string(raw) // a number or a boolean keeps its spelling
		}
		row.Tags = append(row.Tags, sample.Tag{Key: key, Value: text})
	}
	for _, key := range slices.Sorted(maps.Keys(o.Field)) {
		value, err := parseValue(o.Field[key])
		if err != nil {
			return fmt.Errorf("field %.80q: %w", key, err)
		}
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
	}
	return nil
}

// parseValue converts a JSON value, which is known to be valid, by its first byte.
func parseValue(raw json.RawMessage) (sample.Value, error) {
	switch raw[0] {
	case 'n':
		return sample.Value{}, nil
	case 't', 'f':
		return sample.BoolValue(raw[0] == 't'), nil
	case '"':
		var text string
		err := json.Unmarshal(raw, &text)
		return sample.TextValue(text), err
	case '{', '[':
		return sample.Value{}, errors.New("it must be a number, a boolean or text")
	}
	if n, err := strconv.ParseInt(string(raw), 10, 64); err == nil {
		return sample.IntValue(n), nil
	}
	if n, err := strconv.ParseUint(string(raw), 10, 64); err == nil {
		return sample.UintValue(n), nil
	}
	f, err := strconv.ParseFloat(string(raw), 64)
	if err != nil {
		return sample.Value{}, fmt.Errorf("%.40s is out of range", raw)
	}
	return sample.FloatValue(f), nil
}
