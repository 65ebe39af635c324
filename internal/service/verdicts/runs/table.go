package runs

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
)

// These are the columns of the table of steps that are not named by the package step.
const (
	runTag     = "run"
	originTag  = "origin"
	attemptTag = "attempt"
	rankTag    = "rank"
	kindTag    = "kind"
	stageField = "stage"
	stepField  = "step"
)

// FillRow turns a step or an exit into a row of the table of steps. It reuses the row's slices.
func FillRow(row *sample.Row, line *step.Line, origin string) {
	row.Table = sample.StepsTable
	// The step's number goes in the nanoseconds, which keeps apart two steps that end in one millisecond.
	row.Time = line.Time*sample.Millisecond + max(line.Step, 0)%sample.Millisecond
	row.Tags = append(row.Tags[:0],
		sample.Tag{Key: runTag, Value: line.Run},
		sample.Tag{Key: originTag, Value: origin},
		sample.Tag{Key: attemptTag, Value: strconv.FormatInt(line.Attempt, 10)},
		sample.Tag{Key: rankTag, Value: strconv.Itoa(line.Rank)},
		sample.Tag{Key: kindTag, Value: line.Kind.String()},
	)

	row.Fields = row.Fields[:0]
	add := func(key string, value sample.Value) {
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
	}
	add(stageField, sample.IntValue(int64(line.Stage)))
	if line.Step >= 0 {
		add(stepField, sample.IntValue(line.Step))
	}
	for _, text := range line.Texts() {
		if *text.Value != "" {
			add(text.Key, sample.TextValue(*text.Value))
		}
	}
	for field, value := range line.All {
		add(field.Names().Key, sample.FloatValue(value))
	}
	for _, custom := range line.Custom {
		add(sample.CustomPrefix+strings.ToLower(custom.Name), sample.FloatValue(custom.Value))
	}
}

// fieldOfColumn has the numbers of a line, by the names of their columns.
var fieldOfColumn = func() map[string]step.Field {
	fields := map[string]step.Field{}
	for field := range step.FieldCount {
		fields[field.Names().Key] = field
	}
	return fields
}()

// lineColumns returns the columns that lineOf reads.
func lineColumns() []string {
	columns := []string{stageField, stepField}
	for _, text := range new(step.Line).Texts() {
		columns = append(columns, text.Key)
	}
	return slices.AppendSeq(columns, maps.Keys(fieldOfColumn))
}

// lineOf is the reverse of FillRow. It leaves out a run's custom numbers, on which no verdict depends.
// It copies the row's strings, which are valid only during a scan.
func lineOf(row *sample.Row) (*step.Line, error) {
	attempt, err := strconv.ParseInt(sample.TagOf(row.Tags, attemptTag), 10, 64)
	if err != nil {
		return nil, err
	}
	rank, err := strconv.Atoi(sample.TagOf(row.Tags, rankTag))
	if err != nil {
		return nil, err
	}
	line := &step.Line{
		Identity: step.Identity{Run: strings.Clone(sample.TagOf(row.Tags, runTag)), Attempt: attempt},
		Rank:     rank,
		Step:     -1,
		Time:     row.Time / sample.Millisecond,
	}
	if sample.TagOf(row.Tags, kindTag) == step.Exit.String() {
		line.Kind = step.Exit
	}

	texts := line.Texts()
	for _, column := range row.Fields {
		field, isNumber := fieldOfColumn[column.Key]
		switch {
		case isNumber:
			line.Set(field, column.Float())
		case column.Key == stageField:
			line.Stage = int(column.Float())
		case column.Key == stepField:
			line.Step = int64(column.Float())
		default:
			for _, text := range texts {
				if text.Key == column.Key {
					*text.Value = strings.Clone(column.Text)
				}
			}
		}
	}
	return line, line.Check()
}
