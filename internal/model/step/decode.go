package step

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Decoder parses lines of JSON into Lines. People write these from their own training scripts, so it is lenient: keys
// may have any letter case, numbers may be quoted, and keys that it does not know are ignored.
//
// The zero value is ready to use. It reuses its buffers, and so is not safe for concurrent use.
type Decoder struct {
	input  bytes.Buffer
	tokens jsontext.Decoder
	// interned has the strings that earlier lines had. Most repeat on every line, so this saves allocating them.
	interned map[string]string
}

var errSyntax = errors.New("not valid JSON")

// Decode parses and checks one line, and stores it in l. It reuses the memory that l has.
func (d *Decoder) Decode(text []byte, l *Line) error {
	err := d.decode(text, l)
	if errors.Is(err, errSyntax) && d.decode(repairJSON(text), l) == nil {
		return nil
	}
	return err
}

var (
	nonFiniteValue = regexp.MustCompile(`":\s*(NaN|-?Infinity)`)
	trailingComma  = regexp.MustCompile(`,\s*\}\s*$`)
)

// repairJSON mends two common mistakes: a comma before the last brace, and NaN or Infinity. Python writes those for a
// loss that has diverged, which is no reason to lose the step.
func repairJSON(text []byte) []byte {
	text = nonFiniteValue.ReplaceAll(text, []byte(`":null`))
	return trailingComma.ReplaceAll(text, []byte("}"))
}

func (d *Decoder) decode(text []byte, l *Line) error {
	d.input = *bytes.NewBuffer(text)
	d.tokens.Reset(&d.input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	*l = Line{Custom: l.Custom[:0], Rank: -1, Step: -1}

	err := d.readObject(func(key string) error { return d.readMember(strings.ToLower(key), l) })
	if err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return fmt.Errorf("%w at column %d: %w", errSyntax, syntax.ByteOffset+1, syntax.Err)
		}
		return err
	}
	// The line may be an item of a JSON array that has one object on each line.
	after := bytes.Trim(text[d.tokens.InputOffset():], ", \t\r\n]")
	if len(after) > 0 {
		return errors.New("there is more after the object; give each a line of its own")
	}
	return l.Check()
}

// readObject reads a JSON object. It calls readValue after each key, which must read that key's value.
func (d *Decoder) readObject(readValue func(key string) error) error {
	token, err := d.tokens.ReadToken()
	if err != nil || token.Kind() != '{' {
		return errors.New("expected a JSON object")
	}
	for d.tokens.PeekKind() != '}' {
		key, err := d.readText()
		if err != nil {
			return err
		}
		if err := readValue(d.intern(key)); err != nil {
			return err
		}
	}
	_, err = d.tokens.ReadToken()
	return err
}

// readMember reads the value of one of the line's keys, which is in lower case, and stores it in l.
func (d *Decoder) readMember(key string, l *Line) error {
	var value []byte
	var err error
	switch {
	case key == "custom" && d.tokens.PeekKind() == '{':
		return d.readObject(func(name string) error { return d.readCustom(name, l) })
	case key == "stack" && d.tokens.PeekKind() == '[':
		value, err = d.readArrayAsLines()
	default:
		value, err = d.readText()
	}
	if err != nil || value == nil {
		return err
	}
	if err := d.setMember(l, key, value); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// readCustom reads the value of a custom metric, and ignores it if it is not a number.
func (d *Decoder) readCustom(name string, l *Line) error {
	value, err := d.readText()
	if err != nil {
		return err
	}
	if number, err := parseNumber(value); err == nil {
		l.SetCustom(name, number)
	}
	return nil
}

// readText reads any JSON value. It returns nil for null, the content of a string, and the JSON of anything else. The
// result is valid only until the next read.
func (d *Decoder) readText() ([]byte, error) {
	value, err := d.tokens.ReadValue()
	if err != nil {
		return nil, err
	}
	switch {
	case value[0] == 'n':
		return nil, nil
	case value[0] != '"':
		return value, nil
	case bytes.IndexByte(value, '\\') < 0: // with no escapes, there is no need for a copy
		return value[1 : len(value)-1], nil
	}
	unquoted, _ := jsontext.AppendUnquote(nil, value) // the only error left is for invalid UTF-8, which it replaces
	return unquoted, nil
}

// readArrayAsLines reads a JSON array, and returns its items with one on each line.
func (d *Decoder) readArrayAsLines() ([]byte, error) {
	if _, err := d.tokens.ReadToken(); err != nil {
		return nil, err
	}
	var lines []byte
	for d.tokens.PeekKind() != ']' {
		item, err := d.readText()
		if err != nil {
			return nil, err
		}
		lines = append(lines, item...)
		lines = append(lines, '\n')
	}
	_, err := d.tokens.ReadToken()
	return bytes.TrimSpace(lines), err
}

const (
	maxTextBytes     = 8 << 10
	maxInternedBytes = 255
	maxInternedTexts = 1 << 16
)

// intern returns value as a string of valid UTF-8, shortened to maxTextBytes.
func (d *Decoder) intern(value []byte) string {
	if text, ok := d.interned[string(value)]; ok {
		return text
	}
	shortened := value[:min(len(value), maxTextBytes)]
	text := strings.ToValidUTF8(string(shortened), "\uFFFD")
	if d.interned == nil || len(d.interned) == maxInternedTexts {
		d.interned = map[string]string{}
	}
	if len(value) <= maxInternedBytes {
		d.interned[string(value)] = text
	}
	return text
}

// setMember stores the value of one key in l. It ignores a key that it does not know.
func (d *Decoder) setMember(l *Line, key string, value []byte) error {
	if field, ok := fieldsByKey[key]; ok {
		return d.setField(l, field, value)
	}
	switch key {
	case "run":
		l.Run = d.intern(bytes.TrimSpace(value))
		return nil
	case "rank":
		return parseWhole(value, &l.Rank)
	case "step":
		return parseWhole(value, &l.Step)
	case "attempt":
		return parseWhole(value, &l.Attempt)
	case "world", "world_size":
		return parseWhole(value, &l.World)
	case "stage":
		return parseWhole(value, &l.Stage)
	case "last_collective", "collective_seq":
		return d.setField(l, CollectivesEntered, value)
	case "ts_ms":
		return parseTime(value, &l.Time)
	case "kind":
		return parseKind(value, &l.Kind)
	}
	for _, member := range l.Texts() {
		if member.Key == key {
			*member.Value = d.intern(value)
		}
	}
	return nil
}

func (d *Decoder) setField(l *Line, field Field, value []byte) error {
	number, err := parseNumber(value)
	switch {
	case err == nil:
		l.Set(field, number)
	case field == CollectivesEntered:
		// Some scripts give the name of the last collective in place of its number.
		l.LastCollective = d.intern(value)
	default:
		return err
	}
	return nil
}

// maxMagnitude bounds numbers to the range in which a float64 holds every integer.
const maxMagnitude = 1 << 53

func parseNumber(text []byte) (float64, error) {
	number, err := strconv.ParseFloat(string(bytes.TrimSpace(text)), 64)
	if err != nil || math.IsNaN(number) || math.Abs(number) > maxMagnitude {
		return 0, fmt.Errorf("%.40q is not a number", text)
	}
	return number, nil
}

// parseWhole parses a whole number of zero or more, which may be written as 3.0 or 1e3.
func parseWhole[T int | int64](text []byte, into *T) error {
	number, err := parseNumber(text)
	if err != nil {
		return err
	}
	if number < 0 || number != math.Trunc(number) {
		return fmt.Errorf("%.40q is not a whole number of zero or more", text)
	}
	*into = T(number)
	return nil
}

// parseTime parses either Unix milliseconds or an RFC 3339 time, into Unix milliseconds.
func parseTime(text []byte, into *int64) error {
	number, numberErr := parseNumber(text)
	if numberErr == nil {
		*into = int64(number)
		return nil
	}
	t, err := time.Parse(time.RFC3339Nano, string(text))
	if err != nil {
		return numberErr // a number is what the key asks for
	}
	*into = t.UnixMilli()
	return nil
}

func parseKind(text []byte, into *Kind) error {
	for kind, name := range kindNames {
		if strings.EqualFold(string(text), name) {
			*into = Kind(kind)
			return nil
		}
	}
	return fmt.Errorf("use step, beat or exit, not %.40q", text)
}
