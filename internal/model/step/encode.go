package step

import (
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// Append adds l as a line of JSON.
func (l *Line) Append(out []byte) []byte {
	out = strconv.AppendInt(append(appendText(append(out, `{"run":`...), l.Run), `,"rank":`...), int64(l.Rank), 10)
	if l.Step >= 0 {
		out = strconv.AppendInt(appendKey(out, "step"), l.Step, 10)
	}
	if l.Kind != Done {
		out = appendText(appendKey(out, "kind"), l.Kind.String())
	}
	for _, member := range l.Numbers() {
		if member.Value != 0 {
			out = strconv.AppendInt(appendKey(out, member.Key), member.Value, 10)
		}
	}
	for _, member := range l.Texts() {
		if *member.Value != "" {
			out = appendText(appendKey(out, member.Key), *member.Value)
		}
	}
	for f, value := range l.All {
		out = strconv.AppendFloat(appendKey(out, names[f].Key), value, 'g', -1, 64)
	}
	before := `,"custom":{`
	for _, custom := range l.Custom {
		out, before = strconv.AppendFloat(append(appendText(append(out, before...), custom.Name), ':'), custom.Value, 'g', -1, 64), ","
	}
	if len(l.Custom) > 0 {
		out = append(out, '}')
	}
	return append(out, "}\n"...)
}

// Member is a key of a line's JSON, with its value.
type Member[T any] struct {
	Key   string
	Value T
}

// Numbers returns the whole numbers that are left out when they are zero.
func (l *Line) Numbers() [4]Member[int64] {
	return [...]Member[int64]{{"attempt", l.Attempt}, {"world", int64(l.World)}, {"stage", int64(l.Stage)}, {"ts_ms", l.Time}}
}

// Texts returns those that are left out when they are empty.
func (l *Line) Texts() [10]Member[*string] {
	return [...]Member[*string]{
		{"host", &l.Host}, {"gpu", &l.GPU}, {"model", &l.Model}, {"cluster", &l.Cluster}, {"job", &l.Job},
		{"phase", &l.Phase}, {"collective_name", &l.Waiting}, {"channels", &l.Channels}, {"error", &l.Error}, {"stack", &l.Stack},
	}
}

func appendKey(out []byte, key string) []byte {
	return append(append(append(out, `,"`...), key...), `":`...)
}

func appendText(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // what is not UTF-8 is replaced
	return out
}
