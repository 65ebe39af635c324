package influx

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

// timeError marks a line whose only fault is its timestamp.
type timeError struct{ error }

func timeErrorf(format string, args ...any) error { return timeError{fmt.Errorf(format, args...)} }

func isTimeError(err error) bool {
	_, ok := errors.AsType[timeError](err)
	return ok
}

// AmbiguousTime stops the reading of a file when the unit of its first timestamp cannot be told.
type AmbiguousTime struct {
	Line int
	Text string
}

func (e *AmbiguousTime) Error() string {
	return fmt.Sprintf(
		"the unit of the timestamp %s cannot be told from its size; name it with --precision ns, us, ms or s", e.Text)
}

// parseTimestamp reads what follows the last field of a line.
func (p *Parser) parseTimestamp() error {
	if c := p.peek(); c != ' ' && c != '\r' && c != '\n' {
		return fmt.Errorf("expected a space or a comma after a field, not %s", p.describeNext())
	}
	p.skipBlanks()
	if p.peek() == '\n' {
		p.row.Time = p.DefaultTime
		p.Untimed++
		return nil
	}

	word := p.word()
	p.skipBlanks()
	ticks, err := strconv.ParseInt(word, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) || word[0] == '+' {
		return timeErrorf("the timestamp %.40q is not an integer", word)
	}
	if p.peek() != '\n' {
		return fmt.Errorf("expected the end of the line after the timestamp, not %s", p.describeNext())
	}
	overflows := err != nil

	unit := p.Unit
	if unit == 0 {
		unit = UnitOf(ticks)
	}
	switch {
	case unit == 0 && !overflows && !p.sawTimestamp:
		return &AmbiguousTime{Text: word}
	case unit == 0:
		return timeErrorf("the timestamp %.40s is not between 2001 and 2199 in any unit", word)
	case overflows || ticks < sample.MinTime/unit || ticks > sample.MaxTime/unit:
		return timeErrorf("the timestamp %.40s, in units of %v, is not between 1970 and 2199; check the precision",
			word, time.Duration(unit))
	}
	p.row.Time = ticks * unit
	p.sawTimestamp = true
	return nil
}

// UnitOf returns the unit in which ticks is a time between 2001 and 2199, or 0 if there is none. The unit is a second,
// a millisecond, a microsecond or a nanosecond, and at most one of them fits.
func UnitOf(ticks int64) int64 {
	const earliestNanos = 1e18 // September 2001
	for unit := int64(time.Second); unit > 0; unit /= 1000 {
		if ticks >= earliestNanos/unit && ticks <= sample.MaxTime/unit {
			return unit
		}
	}
	return 0
}
