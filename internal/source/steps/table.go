package steps

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	rankColumns = []string{"rank", "worker", "workerid", "globalrank"}
	timeColumns = []string{"stepms", "steptimems", "batchtimems", "batchtimenorm"}
	stepColumns = []string{"step", "batch", "iteration"}
)

// IsColumn reports whether a table of steps may have it.
func IsColumn(key string) bool {
	return slices.Contains(rankColumns, key) || slices.Contains(timeColumns, key) || slices.Contains(stepColumns, key)
}

// IsTable reports whether a header names ranks and their times.
func IsTable(layout *table.Layout) bool {
	return layout.Column(rankColumns...) >= 0 && layout.Column(timeColumns...) >= 0
}

const maxRows = 5_000_000

// row keeps only the numbers that its table has.
type row struct {
	line           int
	run, host, job string
	numbers        []float64 // -1 is missing
}

// The numbers of a row start with these, and go on with fields.
const (
	rankAt = iota
	stepAt
	stageAt
	worldAt
	attemptAt
	timeAt
	fieldsAt
)

// ReadTable reads one. With no column of steps, each rank's rows are its steps in order.
func ReadTable(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind, out.Training, out.Layout = KindTable, &source.Training{}, append(out.Layout, layout.String())
	columns, err := layout.NewColumns(options)
	if err != nil {
		return err
	}
	at := []int{
		columns.Find("rank", rankColumns...), columns.Find("step", stepColumns...), columns.Find("stage", "stage"),
		columns.Find("world", "world", "worldsize"), columns.Find("attempt", "attempt"), columns.Find("ts_ms", "tsms"), columns.Find("step_ms", timeColumns...),
	}
	fields := []step.Field{step.StepMS}
	for f := step.StepMS + 1; f < step.FieldCount; f++ {
		if column := columns.Find(f.Names().Key, literal.Key(f.Names().Key)); column >= 0 {
			at, fields = append(at, column), append(fields, f)
		}
	}
	units := make([]string, len(at))
	for i, f := range fields {
		if strings.HasSuffix(f.Names().Key, "_ms") {
			units[fieldsAt+i] = "ms"
		}
	}
	run, host, job := columns.Find("run", "run"), columns.Find("host", "host", "node"), columns.Find("job", "job")
	habits := layout.NewHabits(options, nil, slices.DeleteFunc(slices.Clone(at[fieldsAt:]), func(i int) bool { return i < 0 }))
	var mutex sync.Mutex
	var rows []row
	err = layout.Read(out, maxRows, func(part *source.Result) table.Parser {
		numbers := habits.Clock().Numbers
		return func(r *table.Row) error {
			kept := row{r.Line, part.Text(r.Cell(run)), part.Text(r.Cell(host)), part.Text(r.Cell(job)), make([]float64, len(at))}
			for i, column := range at {
				var err error
				if kept.numbers[i], err = table.Number(r, column, numbers, i < fieldsAt, units[i]); err != nil {
					return columns.Blame(column, err)
				}
			}
			if kept.numbers[rankAt] < 0 || kept.numbers[fieldsAt] < 0 || at[stepAt] >= 0 && kept.numbers[stepAt] < 0 {
				return errors.New("the rank, the step or its time is missing")
			}
			mutex.Lock()
			defer mutex.Unlock()
			rows = append(rows, kept)
			return nil
		}
	})
	if columns.Report(out); err != nil {
		return err
	}
	if habits.Report(out); layout.Keys[at[fieldsAt]] == "batchtimenorm" {
		out.Warn("its times have no unit, and are taken for milliseconds.")
	}
	return addRows(rows, fields, options, out)
}

func addRows(rows []row, fields []step.Field, options *source.Options, out *source.Result) error {
	type owner struct {
		run           string
		attempt, rank float64
	}
	slices.SortFunc(rows, func(a, b row) int { return a.line - b.line })
	counts := map[owner]int64{}
	for _, r := range rows {
		n, key := r.numbers, owner{r.run, r.numbers[attemptAt], r.numbers[rankAt]}
		l := step.Line{Rank: int(n[rankAt]), Step: int64(n[stepAt]), Time: int64(max(n[timeAt], 0)), Identity: step.Identity{
			Run: cmp.Or(r.run, source.UnnamedRun), Attempt: int64(max(n[attemptAt], 0)), World: int(max(n[worldAt], 0)), Stage: int(max(n[stageAt], 0)), Host: r.host, Job: r.job,
		}}
		if l.Step < 0 {
			l.Step = counts[key]
			counts[key]++
		}
		for i, f := range fields {
			if n[fieldsAt+i] >= 0 {
				l.Set(f, n[fieldsAt+i])
			}
		}
		err := l.Check()
		if err == nil {
			err = out.AddStep(options, r.line, &l)
		}
		out.Report.Records-- // it was counted as a row
		if err := out.Done(r.line, err); err != nil {
			return err
		}
	}
	return nil
}
