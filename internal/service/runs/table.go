package runs

import (
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
)

// FillRow makes a row of the table of steps of a step or an exit. It uses the row's slices again.
func FillRow(row *sample.Row, l *step.Line, origin string) {
	row.Table = sample.StepsTable
	// The step's number, in the nanoseconds, keeps two of one millisecond apart.
	row.Time = l.Time*sample.Millisecond + max(l.Step, 0)%sample.Millisecond
	row.Tags = append(row.Tags[:0],
		sample.Tag{Key: "run", Value: l.Run},
		sample.Tag{Key: "origin", Value: origin},
		sample.Tag{Key: "attempt", Value: strconv.FormatInt(l.Attempt, 10)},
		sample.Tag{Key: "rank", Value: strconv.Itoa(l.Rank)},
		sample.Tag{Key: "kind", Value: l.Kind.String()},
	)

	row.Fields = row.Fields[:0]
	add := func(key string, value sample.Value) {
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
	}
	add("stage", sample.IntValue(int64(l.Stage)))
	if l.Step >= 0 {
		add("step", sample.IntValue(l.Step))
	}
	for _, member := range l.Texts() {
		if *member.Value != "" {
			add(member.Key, sample.TextValue(*member.Value))
		}
	}
	for f, value := range l.All {
		add(f.Names().Key, sample.FloatValue(value))
	}
	for _, custom := range l.Custom {
		add(sample.CustomPrefix+strings.ToLower(custom.Name), sample.FloatValue(custom.Value))
	}
}

// fieldsByKey has the numbers of a line, by their columns.
var fieldsByKey = func() map[string]step.Field {
	fields := map[string]step.Field{}
	for f := range step.FieldCount {
		fields[f.Names().Key] = f
	}
	return fields
}()

// lineColumns are those that lineOf reads.
func lineColumns() []string {
	columns := []string{"stage", "step"}
	for _, member := range new(step.Line).Texts() {
		columns = append(columns, member.Key)
	}
	for key := range fieldsByKey {
		columns = append(columns, key)
	}
	return columns
}

// lineOf is the reverse of FillRow, but for a run's own numbers, on which no verdict depends.
func lineOf(row *sample.Row) (*step.Line, error) {
	l := &step.Line{Step: -1, Time: row.Time / sample.Millisecond}
	l.Run = strings.Clone(sample.TagOf(row.Tags, "run"))
	if sample.TagOf(row.Tags, "kind") == step.Exit.String() {
		l.Kind = step.Exit
	}
	var err error
	if l.Attempt, err = strconv.ParseInt(sample.TagOf(row.Tags, "attempt"), 10, 64); err != nil {
		return nil, err
	}
	if l.Rank, err = strconv.Atoi(sample.TagOf(row.Tags, "rank")); err != nil {
		return nil, err
	}

	texts := l.Texts()
	for _, field := range row.Fields {
		number, isNumber := fieldsByKey[field.Key]
		switch {
		case isNumber:
			l.Set(number, field.Float())
		case field.Key == "stage":
			l.Stage = int(field.Float())
		case field.Key == "step":
			l.Step = int64(field.Float())
		default:
			for _, member := range texts {
				if member.Key == field.Key {
					*member.Value = strings.Clone(field.Text)
				}
			}
		}
	}
	return l, l.Check()
}
