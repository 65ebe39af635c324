package table

import (
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

// Times reads the submit, start and end times of rows.
type Times struct {
	*Columns
	Clock *literal.Clock
	// These are the columns of the times, or -1 for one that the table lacks.
	Submit, Start, End int
}

// Read sets the times of an attempt.
//
// A time in the hour that is repeated when the clocks go back has two readings. Read takes those that keep the times in
// order and are wall apart. The wall time is NoMillis if the row does not say how long the job lasted.
func (t *Times) Read(row *Row, a *fleet.Attempt, wall fleet.Millis, out *source.Result) error {
	submit, err := t.parse(row, t.Submit)
	if err != nil {
		return err
	}
	start, err := t.parse(row, t.Start)
	if err != nil {
		return err
	}
	end, err := t.parse(row, t.End)
	if err != nil {
		return err
	}
	a.Submit = submit.Early
	a.Start = start.NotBefore(a.Submit)
	a.End = end.NotBefore(a.Start)

	hasTwoReadings := start.Known() && (start.Repeated() || end.Repeated())
	if !hasTwoReadings {
		return nil
	}
	if wall == fleet.NoMillis {
		out.Remark(row.Line, "a time falls in the hour that came twice when the clocks went back, "+
			"and was read as the first that fits")
		return nil
	}
	for _, from := range [...]fleet.Time{a.Start, start.Late} {
		to := from.Add(wall)
		if to == end.Early || to == end.Late {
			a.Start = from
			a.End = to
			break
		}
	}
	return nil
}

func (t *Times) parse(row *Row, column int) (literal.Moment, error) {
	moment, err := t.Clock.Parse(row.Cell(column))
	if column >= 0 && row.MayBeCut(column) && (err != nil || t.isShorterThanOthers(row, column)) {
		return literal.NoMoment, ErrCutOff
	}
	if err != nil {
		return literal.NoMoment, t.ErrorIn(column, err)
	}
	return moment, nil
}

// isShorterThanOthers reports whether a time is shorter than an ISO time in the same row. A time that has lost its
// seconds still parses, so this is the only sign that the file stops in it.
func (t *Times) isShorterThanOthers(row *Row, column int) bool {
	cell := row.Cell(column)
	if literal.Absent(cell) {
		return false
	}
	for _, otherColumn := range [...]int{t.Submit, t.Start, t.End} {
		other := row.Cell(otherColumn)
		isISO := len(other) > len("2026") && other[len("2026")] == '-'
		if isISO && len(other) > len(cell) {
			return true
		}
	}
	return false
}
