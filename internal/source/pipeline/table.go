package pipeline

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// The numbers of a row. Those before startField are whole.
const (
	rankField = iota
	replicaField
	stageField
	stepField
	seqField
	startField
	durationField
	fieldCount
)

var numberColumns = [fieldCount]string{
	rankField:     "rank",
	replicaField:  "dp_rank",
	stageField:    "stage",
	stepField:     "step",
	seqField:      "seq_id",
	startField:    "start_ts",
	durationField: "duration",
}

const nameColumn = "optype"

// keyOf returns the form in which a layout has the name of a column.
func keyOf(column string) string { return strings.ReplaceAll(column, "_", "") }

// IsColumn reports whether a trace has a column with this key.
func IsColumn(key string) bool {
	hasKey := func(column string) bool { return keyOf(column) == key }
	return key == nameColumn || slices.ContainsFunc(numberColumns[:], hasKey)
}

// IsTable reports whether a header is that of a trace.
func IsTable(layout *table.Layout) bool {
	return layout.Column("optype", "seqid") >= 0 && layout.Column("startts", "dprank") >= 0
}

// ReadTable reads a trace that is a table. The operations come out in no particular order.
func ReadTable(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = Kind
	out.Training = &source.Training{}
	out.Layout = append(out.Layout, layout.String())

	columns, err := layout.NewColumns(options)
	if err != nil {
		return err
	}
	reader := &rowReader{columns: columns}
	for field, name := range numberColumns {
		reader.numbersAt[field] = columns.Find(name, keyOf(name))
		if reader.numbersAt[field] < 0 {
			return out.Errorf(layout.Line, "this trace of operations lacks the column %s", name)
		}
	}
	reader.nameAt = columns.Find(nameColumn, nameColumn)
	if reader.nameAt < 0 {
		return out.Errorf(layout.Line, "this trace of operations lacks the column %s", nameColumn)
	}
	habits := layout.NewConventions(options, nil, reader.numbersAt[startField:])

	// Parts of the table are parsed side by side.
	var mutex sync.Mutex
	err = layout.Read(out, maxOps, func(part *source.Result) table.Parser {
		style := habits.Clock().Numbers
		return func(row *table.Row) error {
			op, err := reader.parse(row, style, part)
			if err != nil {
				return err
			}
			mutex.Lock()
			defer mutex.Unlock()
			out.Training.Ops = append(out.Training.Ops, op)
			return nil
		}
	})
	columns.Report(out)
	habits.Report(out)
	return err
}

// rowReader knows which column has each field.
type rowReader struct {
	columns   *table.Columns
	numbersAt [fieldCount]int
	nameAt    int
}

func (r *rowReader) parse(row *table.Row, style literal.Numbers, part *source.Result) (step.Op, error) {
	var numbers [fieldCount]float64
	for field, column := range r.numbersAt {
		isWhole := field < startField
		number, err := table.Number(row, column, style, isWhole, "")
		if err != nil {
			return step.Op{}, r.columns.ErrorIn(column, err)
		}
		isBoundedByRanks := field <= stageField
		if number < 0 || (isBoundedByRanks && number >= step.MaxRanks) {
			return step.Op{}, r.columns.ErrorIn(column, errors.New("it is missing, or too large"))
		}
		numbers[field] = number
	}
	return step.Op{
		Rank:     int(numbers[rankField]),
		Replica:  int(numbers[replicaField]),
		Stage:    int(numbers[stageField]),
		Step:     int64(numbers[stepField]),
		Name:     normalOpName(part.Text(row.Cell(r.nameAt))),
		Seq:      int(numbers[seqField]),
		Start:    numbers[startField],
		Duration: numbers[durationField],
	}, nil
}
