package table

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/gputally/gputally/internal/text/literal"
)

// Number reads a measurement of zero or more, or with whole a count. It is -1 if the cell
// is empty or the table has no such column. The cell may repeat its column's unit.
func Number(r *Row, column int, numbers literal.Numbers, whole bool, unit string) (float64, error) {
	cell := r.Cell(column)
	if unit != "" {
		cell = bytes.TrimSpace(bytes.TrimSuffix(cell, []byte(unit)))
	}
	if literal.Absent(cell) {
		return -1, nil
	} else if n, plain := literal.Digits(cell); plain && n < 1<<53 {
		return float64(n), nil
	} else if whole {
		numbers = literal.Counts
	} else if point := bytes.IndexByte(cell, '.'); point >= 0 && len(cell)-point != 4 {
		// With other than three digits behind it, a point can only be a decimal one.
		if value, err := strconv.ParseFloat(string(cell), 64); err == nil && value >= 0 && value < 1<<53 {
			return value, nil
		}
	}
	exact, err := numbers.Rat(cell)
	if err != nil {
		return 0, err
	}
	value, _ := exact.Float64()
	if whole && !exact.IsInt() || value >= 1<<53 {
		return 0, errors.New("this is not a whole number, or is too large")
	}
	return value, nil
}
