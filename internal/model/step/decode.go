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

// Decoder reads lines of JSON. Keys may have any letter case, numbers may be quoted, and
// keys that it does not know are passed over.
type Decoder struct {
	in    bytes.Buffer
	json  jsontext.Decoder
	texts map[string]string // those that repeat from line to line
}

// Decode fills l, whose memory it reuses.
func (d *Decoder) Decode(text []byte, l *Line) error {
	err := d.decode(text, l)
	if errors.Is(err, errSyntax) {
		if mended := lastComma.ReplaceAll(notFinite.ReplaceAll(text, []byte(`":null`)), []byte("}")); d.decode(mended, l) == nil {
			return nil
		}
	}
	return err
}

var (
	errSyntax = errors.New("not valid JSON")
	// Python writes these for a loss that has diverged, which is no reason to lose the step.
	notFinite = regexp.MustCompile(`":\s*(NaN|-?Infinity)`)
	lastComma = regexp.MustCompile(`,\s*\}\s*$`)
)

func (d *Decoder) decode(text []byte, l *Line) error {
	d.in = *bytes.NewBuffer(text)
	d.json.Reset(&d.in, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	*l = Line{Custom: l.Custom[:0], Rank: -1, Step: -1}
	err := d.members(func(key string) error {
		if key = strings.ToLower(key); key == "custom" && d.json.PeekKind() == '{' {
			return d.members(func(name string) error { return d.custom(name, l) })
		}
		value, err := d.scalar(key == "stack")
		if err == nil && value != nil {
			if err = d.set(l, key, value); err != nil {
				err = fmt.Errorf("%s: %w", key, err)
			}
		}
		return err
	})
	if syntax := new(jsontext.SyntacticError); errors.As(err, &syntax) {
		return fmt.Errorf("%w at column %d: %w", errSyntax, syntax.ByteOffset+1, syntax.Err)
	} else if err != nil {
		return err
	} else if len(bytes.Trim(text[d.json.InputOffset():], ", \t\r\n]")) > 0 {
		return errors.New("there is more after the object; give each a line of its own")
	}
	return l.Check()
}

func (d *Decoder) members(visit func(key string) error) error {
	if token, err := d.json.ReadToken(); err != nil || token.Kind() != '{' {
		return errors.New("expected a JSON object")
	}
	for d.json.PeekKind() != '}' {
		key, err := d.scalar(false)
		if err == nil {
			err = visit(d.text(key))
		}
		if err != nil {
			return err
		}
	}
	_, err := d.json.ReadToken()
	return err
}

// scalar returns a value's text, or nil for null. It may join a list's items as lines.
func (d *Decoder) scalar(list bool) (text []byte, err error) {
	if list && d.json.PeekKind() == '[' {
		for _, err = d.json.ReadToken(); err == nil && d.json.PeekKind() != ']'; {
			var item []byte
			item, err = d.scalar(false)
			text = append(append(text, item...), '\n')
		}
		if err == nil {
			_, err = d.json.ReadToken()
		}
		return bytes.TrimSpace(text), err
	}
	switch text, err = d.json.ReadValue(); {
	case err != nil || text[0] == 'n':
		return nil, err
	case text[0] != '"':
		return text, nil
	case bytes.IndexByte(text, '\\') < 0:
		return text[1 : len(text)-1], nil
	}
	text, _ = jsontext.AppendUnquote(nil, text) // it was checked, and what is not UTF-8 is replaced
	return text, nil
}

func (d *Decoder) text(value []byte) string {
	const longest, most = 8 << 10, 1 << 16
	text, known := d.texts[string(value)]
	if !known {
		if text = strings.ToValidUTF8(string(value[:min(len(value), longest)]), "\uFFFD"); d.texts == nil || len(d.texts) == most {
			d.texts = map[string]string{}
		}
		if len(value) < 256 {
			d.texts[string(value)] = text
		}
	}
	return text
}

func (d *Decoder) custom(name string, l *Line) error {
	value, err := d.scalar(false)
	if number, bad := parseNumber(value); bad == nil {
		l.SetCustom(name, number)
	}
	return err
}

// SetCustom ignores what is not a finite number, and names beyond MaxCustom.
func (l *Line) SetCustom(name string, value float64) {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return
	}
	for i := range l.Custom {
		if l.Custom[i].Name == name {
			l.Custom[i].Value = value
			return
		}
	}
	if len(l.Custom) < MaxCustom {
		l.Custom = append(l.Custom, Named{name, value})
	}
}

const largest = 1 << 53

func parseNumber(text []byte) (float64, error) {
	number, err := strconv.ParseFloat(string(bytes.TrimSpace(text)), 64)
	if err != nil || !(math.Abs(number) <= largest) {
		return 0, fmt.Errorf("%.40q is not a number", text)
	}
	return number, nil
}

func parseWhole[T int | int64](text []byte, into *T) error {
	number, err := parseNumber(text)
	if *into = T(number); err == nil && (number < 0 || number != math.Trunc(number)) {
		return fmt.Errorf("%.40q is not a whole number of zero or more", text)
	}
	return err
}

func (d *Decoder) set(l *Line, key string, value []byte) error {
	if f, isField := fieldsByKey[key]; isField {
		number, err := parseNumber(value)
		if err != nil && f == Entered {
			l.Waiting = d.text(value)
			return nil
		}
		l.Set(f, number)
		return err
	}
	switch key {
	case "run":
		l.Run = d.text(bytes.TrimSpace(value))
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
		return d.set(l, names[Entered].Key, value)
	case "ts_ms":
		number, err := parseNumber(value)
		if l.Time = int64(number); err != nil {
			if at, bad := time.Parse(time.RFC3339Nano, string(value)); bad == nil {
				l.Time, err = at.UnixMilli(), nil
			}
		}
		return err
	case "kind":
		for kind, name := range kindNames {
			if l.Kind = Kind(kind); strings.EqualFold(string(value), name) {
				return nil
			}
		}
		return fmt.Errorf("use step, beat or exit, not %.40q", value)
	}
	for _, member := range l.Texts() {
		if member.Key == key {
			*member.Value = d.text(value)
		}
	}
	return nil
}

const (
	maxStepMS = 366 * 86400e3
	maxTime   = 7258118400e3 // 2200
	maxName   = 256
)

// Check says why a line cannot be true.
func (l *Line) Check() error {
	switch {
	case l.Run == "" || l.Rank < 0 || l.Kind == Done && (l.Step < 0 || !l.Has(StepMS)):
		return errors.New("a line needs run and rank, and a step also needs step and step_ms")
	case max(len(l.Run), len(l.Host), len(l.GPU), len(l.Model), len(l.Job), len(l.Cluster), len(l.Phase), len(l.Waiting)) > maxName:
		return errors.New("a name is longer than 256 bytes")
	case l.Rank >= MaxRanks || l.World > MaxRanks || l.Stage >= MaxRanks:
		return errors.New("a run may have at most 1,048,576 ranks")
	case l.World > 0 && l.Rank >= l.World:
		return fmt.Errorf("rank %d is not in a world of %d", l.Rank, l.World)
	case l.Time < 0 || l.Time > maxTime:
		return errors.New("ts_ms: use milliseconds since 1970")
	case l.Get(StepMS) > maxStepMS:
		return errors.New("step_ms: a step may last at most a year")
	case l.Kind == Done && l.Get(WaitMS) > 1.02*max(l.Get(StepMS), 0)+1:
		return errors.New("wait_ms is more than step_ms, of which it is a part")
	}
	for f, value := range l.All {
		if value < 0 && f != ExitCode {
			return fmt.Errorf("%s is negative", names[f].Key)
		}
	}
	return nil
}
