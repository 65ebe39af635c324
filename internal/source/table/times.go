package table

import (
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

// Times reads the submit, start and end of rows. A column of -1 is not there.
type Times struct {
	*Columns
	Clock              *literal.Clock
	Submit, Start, End int
}

// Read sets the times of a. Where the clocks went back, it takes the readings
// that are in order and, if wall is not NoMillis, that are wall apart.
func (t *Times) Read(row *Row, a *fleet.Attempt, wall fleet.Millis, out *source.Result) error {
	var moments [3]literal.Moment
	for i, column := range [...]int{t.Submit, t.Start, t.End} {
		var err error
		if moments[i], err = t.Clock.Parse(row.Cell(column)); row.unterminated && t.cutShort(row, column, err) {
			return ErrCutOff
		} else if err != nil {
			return t.Blame(column, err)
		}
	}
	submit, start, end := moments[0], moments[1], moments[2]
	a.Submit = submit.Early
	a.Start = start.NotBefore(a.Submit)
	a.End = end.NotBefore(a.Start)
	if !start.Repeated() && !end.Repeated() || !start.Known() {
		return nil
	}
	for _, from := range [...]fleet.Time{a.Start, start.Late} {
		for _, to := range [...]fleet.Time{end.Early, end.Late} {
			if wall != fleet.NoMillis && to == from.Add(wall) {
				a.Start, a.End = from, to
				return nil
			}
		}
	}
	if wall == fleet.NoMillis {
		out.Remark(row.Line, "a time falls in the hour that came twice when the clocks went back, and was read as the first that fits")
	}
	return nil
}

// cutShort reports whether the file stops in a time: one that does not parse,
// or is shorter than the row's other times though spelled like them.
func (t *Times) cutShort(row *Row, column int, err error) bool {
	if column < 0 || !row.MayBeCut(column) {
		return false
	}
	cell := row.Cell(column)
	for _, other := range [...]int{t.Submit, t.Start, t.End} {
		if model := row.Cell(other); len(model) > len(cell) && len(cell) > 0 && !literal.Absent(cell) && len(model) > 4 && model[4] == '-' {
			return true
		}
	}
	return err != nil
}
