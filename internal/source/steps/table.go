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

// normalisedTimeKey is that of a published data set whose step times have no unit.
const normalisedTimeKey = "batchtimenorm"

// These are the keys that the main columns may have.
var (
	rankKeys     = []string{"rank", "worker", "workerid", "globalrank"}
	stepKeys     = []string{"step", "batch", "iteration"}
	stepTimeKeys = []string{"stepms", "steptimems", "batchtimems", normalisedTimeKey}
)

// IsColumn reports whether a key is that of a main column of a table of steps.
func IsColumn(key string) bool {
	return slices.Contains(rankKeys, key) || slices.Contains(stepTimeKeys, key) || slices.Contains(stepKeys, key)
}

// IsTable reports whether a header names ranks and their step times.
func IsTable(layout *table.Layout) bool {
	return layout.Column(rankKeys...) >= 0 && layout.Column(stepTimeKeys...) >= 0
}

const maxRows = 5_000_000

// row is kept until the whole table is read. It has only the numbers that its table has, since a step.Line for each
// of millions of rows would take far more memory.
type row struct {
	line           int
	run, host, job string
	// numbers has -1 for those that are missing.
	numbers []float64
}

// The numbers of a row start with these whole numbers, and go on with the table's fields, of which step_ms is first.
const (
	rankIndex = iota
	stepIndex
	stageIndex
	worldIndex
	attemptIndex
	timeIndex
	firstFieldIndex

	stepTimeIndex = firstFieldIndex
)

// ReadTable reads a table of steps. If it has no column of step numbers, each rank's rows are its steps in order.
func ReadTable(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindTable
	out.Training = &source.Training{}
	out.Layout = append(out.Layout, layout.String())

	columns, err := layout.NewColumns(options)
	if err != nil {
		return err
	}
	reader := newTableReader(columns)
	habits := layout.NewConventions(options, nil, reader.fieldColumns())

	// Parts of the table are parsed side by side, so the rows are put back in order afterwards.
	var mutex sync.Mutex
	var rows []row
	err = layout.Read(out, maxRows, func(part *source.Result) table.Parser {
		style := habits.Clock().Numbers
		return func(cells *table.Row) error {
			parsed, err := reader.parse(cells, style, part)
			if err != nil {
				return err
			}
			mutex.Lock()
			defer mutex.Unlock()
			rows = append(rows, parsed)
			return nil
		}
	})
	columns.Report(out)
	if err != nil {
		return err
	}
	habits.Report(out)
	if layout.Keys[reader.numbersAt[stepTimeIndex]] == normalisedTimeKey {
		out.Warn("its times have no unit, and are taken for milliseconds.")
	}

	slices.SortFunc(rows, func(a, b row) int { return a.line - b.line })
	return reader.addSteps(rows, options, out)
}

// tableReader knows which column has each part of a row. A column that the table lacks is -1.
type tableReader struct {
	columns              *table.Columns
	runAt, hostAt, jobAt int
	// numbersAt and units are indexed as row.numbers is. A cell may end with its unit, as in "12 ms".
	numbersAt []int
	units     []string
	// fields are those of the numbers from firstFieldIndex on.
	fields []step.Field
}

func newTableReader(columns *table.Columns) *tableReader {
	r := &tableReader{
		columns: columns,
		numbersAt: []int{
			rankIndex:    columns.Find("rank", rankKeys...),
			stepIndex:    columns.Find("step", stepKeys...),
			stageIndex:   columns.Find("stage", "stage"),
			worldIndex:   columns.Find("world", "world", "worldsize"),
			attemptIndex: columns.Find("attempt", "attempt"),
			timeIndex:    columns.Find("ts_ms", "tsms"),
		},
		units: make([]string, firstFieldIndex),
	}
	r.addField(step.StepMS, columns.Find("step_ms", stepTimeKeys...))
	for field := step.StepMS + 1; field < step.FieldCount; field++ {
		name := field.Names().Key
		if column := columns.Find(name, literal.Key(name)); column >= 0 {
			r.addField(field, column)
		}
	}
	r.runAt = columns.Find("run", "run")
	r.hostAt = columns.Find("host", "host", "node")
	r.jobAt = columns.Find("job", "job")
	return r
}

func (r *tableReader) addField(field step.Field, column int) {
	unit := ""
	if strings.HasSuffix(field.Names().Key, "_ms") {
		unit = "ms"
	}
	r.fields = append(r.fields, field)
	r.numbersAt = append(r.numbersAt, column)
	r.units = append(r.units, unit)
}

// fieldColumns returns the columns whose numbers may have decimals.
func (r *tableReader) fieldColumns() []int {
	columns := slices.Clone(r.numbersAt[firstFieldIndex:])
	return slices.DeleteFunc(columns, func(column int) bool { return column < 0 })
}

func (r *tableReader) parse(cells *table.Row, style literal.Numbers, part *source.Result) (row, error) {
	numbers := make([]float64, len(r.numbersAt))
	for i, column := range r.numbersAt {
		isWhole := i < firstFieldIndex
		number, err := table.Number(cells, column, style, isWhole, r.units[i])
		if err != nil {
			return row{}, r.columns.ErrorIn(column, err)
		}
		numbers[i] = number
	}
	lacksStep := r.numbersAt[stepIndex] >= 0 && numbers[stepIndex] < 0
	if numbers[rankIndex] < 0 || numbers[stepTimeIndex] < 0 || lacksStep {
		return row{}, errors.New("the rank, the step or its time is missing")
	}
	return row{
		line:    cells.Line,
		run:     part.Text(cells.Cell(r.runAt)),
		host:    part.Text(cells.Cell(r.hostAt)),
		job:     part.Text(cells.Cell(r.jobAt)),
		numbers: numbers,
	}, nil
}

// addSteps passes the rows, which are in the order of the file, to out.
func (r *tableReader) addSteps(rows []row, options *source.Options, out *source.Result) error {
	type rankID struct {
		run           string
		attempt, rank float64
	}
	nextStep := map[rankID]int64{}

	for _, parsed := range rows {
		line := r.lineOf(parsed)
		if line.Step < 0 {
			key := rankID{run: parsed.run, attempt: parsed.numbers[attemptIndex], rank: parsed.numbers[rankIndex]}
			line.Step = nextStep[key]
			nextStep[key]++
		}

		// The row was counted when it was parsed, and Done counts it again if it is a valid step.
		out.Report.Records--
		problem := line.Check()
		if problem == nil {
			problem = out.AddStep(options, parsed.line, &line)
		}
		if err := out.CountRecord(parsed.line, problem); err != nil {
			return err
		}
	}
	return nil
}

func (r *tableReader) lineOf(parsed row) step.Line {
	numbers := parsed.numbers
	orZero := func(index int) int64 { return int64(max(numbers[index], 0)) }
	line := step.Line{
		Identity: step.Identity{
			Run:     cmp.Or(parsed.run, source.UnnamedRun),
			Attempt: orZero(attemptIndex),
			World:   int(orZero(worldIndex)),
			Stage:   int(orZero(stageIndex)),
			Host:    parsed.host,
			Job:     parsed.job,
		},
		Rank: int(numbers[rankIndex]),
		Step: int64(numbers[stepIndex]),
		Time: orZero(timeIndex),
	}
	for i, field := range r.fields {
		if value := numbers[firstFieldIndex+i]; value >= 0 {
			line.Set(field, value)
		}
	}
	return line
}
