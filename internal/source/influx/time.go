package influx

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

type timeError struct{ error }

// AmbiguousTime ends the reading of a file whose unit cannot be told.
type AmbiguousTime struct {
	Line int
	Text string
}

func (e *AmbiguousTime) Error() string {
	return fmt.Sprintf("the unit of the timestamp %s cannot be told from its size; name it with --precision ns, us, ms or s", e.Text)
}

func (p *Parser) timestamp() error {
	if c := p.peek(); c != ' ' && c != '\r' && c != '\n' {
		return fmt.Errorf("expected a space or a comma after a field, not %s", p.found())
	}
	if p.skipBlanks(); p.peek() == '\n' {
		p.row.Time, p.Untimed = p.DefaultTime, p.Untimed+1
		return nil
	}
	word := p.word()
	ticks, err := strconv.ParseInt(word, 10, 64)
	if p.skipBlanks(); errors.Is(err, strconv.ErrSyntax) || word[0] == '+' {
		return timeError{fmt.Errorf("the timestamp %.40q is not an integer", word)}
	} else if p.peek() != '\n' {
		return fmt.Errorf("expected the end of the line after the timestamp, not %s", p.found())
	}
	unit := p.Unit
	if unit == 0 {
		if unit = UnitOf(ticks); unit == 0 && err == nil && p.timed == 0 {
			return &AmbiguousTime{Text: word}
		} else if unit == 0 {
			return timeError{fmt.Errorf("the timestamp %.40s is no time from 2001 to 2199 in any unit", word)}
		}
	}
	if err != nil || ticks < sample.MinTime/unit || ticks > sample.MaxTime/unit {
		return timeError{fmt.Errorf("the timestamp %.40s, in units of %v, is not between 1970 and 2199; check the precision", word, time.Duration(unit))}
	}
	p.row.Time, p.timed = ticks*unit, p.timed+1
	return nil
}

// UnitOf returns the one unit, of seconds and their thousandths, in which ticks
// is a time from 2001 on; or 0.
func UnitOf(ticks int64) int64 {
	const earliest = 1e18
	for unit := int64(time.Second); unit > 0; unit /= 1000 {
		if ticks >= earliest/unit && ticks <= sample.MaxTime/unit {
			return unit
		}
	}
	return 0
}
