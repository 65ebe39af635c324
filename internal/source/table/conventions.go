package table

import (
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

// Conventions works out how a table spells dates and numbers, from the values that have only one reading. For example,
// 31/01/2026 in one row settles 01/02/2026 in another. It searches the head of the file only when a value needs that.
type Conventions struct {
	options *source.Options
	zone    *time.Location
	// commasAreLikely is set for a table with semicolons, which spreadsheets use where the decimal mark is a comma.
	commasAreLikely bool

	// dateStyle and provenMark do their search once, and are safe for concurrent use.
	dateStyle  func() literal.DateStyle
	provenMark func() literal.Mark

	// These record the assumptions that Report warns about.
	assumedPoint atomic.Bool
	mayBeSerial  bool
	clocks       []*literal.Clock
}

// NewConventions returns the conventions of the given columns of times and of other numbers.
func (l *Layout) NewConventions(options *source.Options, times, numbers []int) *Conventions {
	c := &Conventions{options: options, zone: options.Zone, commasAreLikely: l.Separator() == ";"}
	if slices.ContainsFunc(times, func(at int) bool { return at >= 0 && strings.HasSuffix(l.Keys[at], "utc") }) {
		c.zone = time.UTC
	}
	c.dateStyle = sync.OnceValue(func() literal.DateStyle {
		if options.Dates != literal.UnknownDates {
			return options.Dates
		}
		return c.findDateStyle(l.values(times...))
	})
	c.provenMark = sync.OnceValue(func() literal.Mark {
		if options.Decimal != literal.UnknownMark {
			return options.Decimal
		}
		return findMark(l.values(slices.Concat(times, numbers)...))
	})
	return c
}

// decimalMark decides a number such as 1.500, whose sign is seen. Without proof, a point is taken as a decimal point,
// unless the table comes from a spreadsheet that likely groups thousands with points.
func (c *Conventions) decimalMark(seen literal.Mark) literal.Mark {
	proven := c.provenMark()
	if proven == literal.UnknownMark && seen == literal.Point && !c.commasAreLikely {
		c.assumedPoint.Store(true)
		return literal.Point
	}
	return proven
}

// findDateStyle returns the order of day and month that a date proves, or Serial if all plain numbers are the size of a
// spreadsheet's dates and some have the many decimals of one.
func (c *Conventions) findDateStyle(values iter.Seq[string]) literal.DateStyle {
	const enoughNumbers = 1000
	numbers := 0
	anyIsLikely := false
	for value := range values {
		if style := literal.StyleOf(value); style != literal.UnknownDates {
			return style
		}
		if strings.Trim(value, "0123456789., ") != "" {
			continue
		}
		possible, likely := literal.SerialEvidence(value)
		if !possible {
			return literal.UnknownDates
		}
		anyIsLikely = anyIsLikely || likely
		numbers++
		if numbers == enoughNumbers {
			break
		}
	}
	// With --origin, the user says that the numbers are offsets.
	if numbers == 0 || c.options.Origin.Known() {
		return literal.UnknownDates
	}
	if anyIsLikely {
		return literal.Serial
	}
	c.mayBeSerial = true
	return literal.UnknownDates
}

// findMark returns the decimal mark that the values prove, or UnknownMark if they prove none or disagree.
func findMark(values iter.Seq[string]) literal.Mark {
	const enoughProofs = 100
	found := literal.UnknownMark
	proofs := 0
	for value := range values {
		mark := literal.MarkOf(value)
		if mark == literal.UnknownMark {
			continue
		}
		if found != literal.UnknownMark && mark != found {
			return literal.UnknownMark
		}
		found = mark
		proofs++
		if proofs == enoughProofs {
			break
		}
	}
	return found
}

// Clock returns a reader of times and numbers for one parser.
func (c *Conventions) Clock() *literal.Clock {
	clock := c.options.Clock()
	clock.Zone = c.zone
	clock.Style = c.dateStyle
	clock.Numbers.Mark = c.decimalMark
	c.clocks = append(c.clocks, clock)
	return clock
}

// Report warns about what had to be assumed. Call it when all rows have been read.
func (c *Conventions) Report(out *source.Result) {
	if c.assumedPoint.Load() {
		out.Warn("numbers such as 1.500 were read with a decimal point. " +
			"If that is a thousands separator, add --decimal comma.")
	}
	readOffsets := slices.ContainsFunc(c.clocks, func(clock *literal.Clock) bool { return clock.Offsets })
	if !readOffsets || c.options.Origin.Known() {
		return
	}
	out.Warn("times are plain numbers, read as offsets from 1970-01-01T00:00:00Z. " +
		"Use --origin to put them on the calendar.")
	if c.mayBeSerial {
		out.Warn("these times could also be spreadsheet day numbers. If so, add --dates serial.")
	}
}
