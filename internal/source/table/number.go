package table

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/gputally/gputally/internal/text/literal"
)

// maxExactFloat is the size up to which a float64 holds every whole number.
const maxExactFloat = 1 << 53

// Number reads a measurement of zero or more, or a count if whole is set. The cell may end with the given unit. Number
// returns -1 if the cell is empty or the table has no such column.
func Number(r *Row, column int, numbers literal.Numbers, whole bool, unit string) (float64, error) {
	cell := r.Cell(column)
	if unit != "" {
		cell = bytes.TrimSpace(bytes.TrimSuffix(cell, []byte(unit)))
	}
	if literal.Absent(cell) {
		return -1, nil
	}
	if n, ok := literal.Digits(cell); ok && n < maxExactFloat {
		return float64(n), nil
	}
	if whole {
		numbers = literal.Counts
	} else if value, ok := plainDecimal(cell); ok {
		return value, nil
	}

	exact, err := numbers.Rat(cell)
	if err != nil {
		return 0, err
	}
	value, _ := exact.Float64()
	if (whole && !exact.IsInt()) || value >= maxExactFloat {
		return 0, errors.New("this is not a whole number, or is too large")
	}
	return value, nil
}

// plainDecimal is the fast path for a number whose point can only be a decimal point, because it is not followed by
// exactly three digits.
func plainDecimal(cell []byte) (float64, bool) {
	point := bytes.IndexByte(cell, '.')
	if point < 0 || len(cell)-point == len(".000") {
		return 0, false
	}
	value, err := strconv.ParseFloat(string(cell), 64)
	return value, err == nil && value >= 0 && value < maxExactFloat
}
