// Package jsonlines reads samples written as {"measure", "tag", "field", "ts"}.
package jsonlines

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind names a file of them.
const Kind = "json-lines"

var (
	measureKey = regexp.MustCompile(`(?i)"measure"\s*:`)
	fieldKey   = regexp.MustCompile(`(?i)"field"\s*:`)
	wholeLine  = regexp.MustCompile(`(?im)^[ \t]*\{.*"measure".*\}[ \t\r]*$`)
)

// Is reports whether a file that starts with top has such objects.
func Is(top []byte) bool { return measureKey.Match(top) && fieldKey.Match(top) }

// Read reads one object from each line, so that a torn one spoils no other; or
// else a list, or indented objects, as jq leaves them.
func Read(text *stream.Text, clock *literal.Clock, samples *source.Samples) error {
	r := reader{samples: samples, clock: clock}
	if top := bytes.TrimSpace(text.Head[:min(len(text.Head), 2*sample.MaxRowBytes)]); top[0] == '[' || !wholeLine.Match(top) {
		return document.ReadJSON(text, 1, samples.Result, r.read)
	}
	return stream.Lines(text, samples.Result, func(number int, line []byte) error {
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\xef\xbb\xbf"))); len(line) == 0 || bytes.IndexByte([]byte("#/`"), line[0]) >= 0 {
			return nil
		}
		return r.read(document.Item{Line: number, JSON: bytes.TrimSuffix(line, []byte(","))})
	})
}

type reader struct {
	samples *source.Samples
	clock   *literal.Clock
	row     sample.Row
}

type object struct {
	Measure    string
	Tag, Field map[string]json.RawMessage
	TS         json.RawMessage
}

// Python writes NaN and Infinity, which JSON lacks. Neither is a reading.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

func asJSON(token []byte) []byte {
	if token[0] == '"' {
		return token
	}
	return []byte("null")
}

func (r *reader) read(item document.Item) error {
	var o object
	if bytes.Contains(item.JSON, []byte("NaN")) || bytes.Contains(item.JSON, []byte("Infinity")) {
		item.JSON = stringOrNonNumber.ReplaceAllFunc(item.JSON, asJSON)
	}
	cause, err := sample.BadSyntax, item.Decode(&o)
	if err == nil {
		err = r.fill(&o)
	}
	if err == nil {
		cause = sample.BadTime
		r.row.Time, err = r.time(o.TS)
	}
	if literal.IsAmbiguous(err) {
		return r.samples.Done(item.Line, err)
	} else if err != nil {
		r.samples.Reject(sample.Rejectf(item.Line, cause, "%v", err))
		return nil
	}
	r.row.Line = item.Line
	return r.samples.Add(&r.row)
}

func (r *reader) fill(o *object) error {
	if o.Measure == "" || len(o.Field) == 0 {
		return errors.New(`it needs a "measure" and at least one "field"`)
	}
	row := &r.row
	row.Table, row.Tags, row.Fields = o.Measure, row.Tags[:0], row.Fields[:0]
	for key, raw := range o.Tag {
		value, err := scalar(raw)
		if err != nil {
			return fmt.Errorf("tag %.80q: %w", key, err)
		}
		if value.Kind != sample.Text && value.Kind != sample.Null {
			value.Text = string(raw)
		}
		row.Tags = append(row.Tags, sample.Tag{Key: key, Value: value.Text})
	}
	for _, key := range slices.Sorted(maps.Keys(o.Field)) {
		value, err := scalar(o.Field[key])
		if err != nil {
			return fmt.Errorf("field %.80q: %w", key, err)
		}
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
	}
	return nil
}

func scalar(raw json.RawMessage) (sample.Value, error) {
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
		err = fmt.Errorf("%.40s is out of range", raw)
	}
	return sample.FloatValue(f), err
}

var plainNumber = regexp.MustCompile(`^-?\d{1,30}(\.\d{1,30})?([eE][+-]?\d{1,2})?$`)

// time reads milliseconds, or a date.
func (r *reader) time(raw json.RawMessage) (int64, error) {
	text := strings.TrimSpace(strings.Trim(string(raw), `"`))
	if text == "" || text == "null" {
		r.samples.Untimed++
		return r.samples.DefaultTime, nil
	}
	if !plainNumber.MatchString(text) {
		moment, err := r.clock.Parse([]byte(text))
		if err == nil && !moment.Known() {
			err = fmt.Errorf("%.40q is not a time", text)
		}
		if err != nil {
			return 0, fmt.Errorf("ts: %w", err)
		}
		return int64(moment.Early) * sample.Millisecond, nil
	}
	ticks, _ := new(big.Rat).SetString(text) // the pattern has checked it
	unit := sample.Millisecond
	if r.samples.Unit != 0 {
		unit = r.samples.Unit
	} else if whole, _ := ticks.Float64(); whole >= 1e9 && whole < 1e10 {
		return 0, &literal.AmbiguousError{Message: "ts " + text + " is in January 1970 as milliseconds, and looks like seconds; say which with --precision ms or s"}
	}
	ticks.Mul(ticks, big.NewRat(unit, 1))
	if nanos := new(big.Int).Div(ticks.Num(), ticks.Denom()); nanos.IsInt64() {
		return nanos.Int64(), nil
	}
	return 0, fmt.Errorf("ts %s is not between 1970 and 2199; if it is not in milliseconds, give --precision", text)
}
