package table

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

// Sample yields the well-formed rows in the head of the file.
func (l *Layout) Sample(yield func(*Row) bool) {
	framer, text := l.newFramer(), l.text.Head[l.offset:]
	var row Row
	var records []record
	for size := 16 << 10; len(text) > 0; size *= 2 {
		last := size >= len(text)
		b := block{text[:min(size, len(text))], last && l.text.Whole}
		var used int
		records, used = framer.frame(records[:0], b)
		for _, rec := range records {
			line := b.text[rec.start:rec.end]
			if !isDecoration(line) && l.load(&row, rec, line) == nil && !l.isTotal(&row) && !yield(&row) {
				return
			}
		}
		if text = text[used:]; last {
			return
		}
	}
}

// values yields what the head of the file has in columns.
func (l *Layout) values(columns []int) func(func(string) bool) {
	return func(yield func(string) bool) {
		for row := range l.Sample {
			for _, column := range columns {
				if cell := row.Cell(column); !literal.Absent(cell) && !yield(literal.Keyword(cell)) {
					return
				}
			}
		}
	}
}

// Numeric reports whether column starts with numbers and nothing else.
func (l *Layout) Numeric(column int) bool {
	seen := 0
	for value := range l.values([]int{column}) {
		if strings.Trim(value, "0123456789.") != "" {
			return false
		}
		if seen++; seen == 100 {
			break
		}
	}
	return seen > 0
}

// UnitOf returns the unit of time that a row of units gives column, or 0.
func (l *Layout) UnitOf(column int) fleet.Millis {
	for row := range l.Sample {
		if row.Line != l.firstLine || !isUnits(row) {
			break
		}
		unit, _ := literal.Unit(literal.Key(string(row.Cell(column))))
		return unit
	}
	return 0
}

// Contains reports whether the head of the file has text in it.
func (l *Layout) Contains(text string) bool { return bytes.Contains(l.text.Head, []byte(text)) }

// Habits works out how a table spells dates and numbers, from the values that
// can be read in one way only. It looks only once a value needs it.
type Habits struct {
	options      *source.Options
	style        func() literal.DateStyle
	mark         func(literal.Mark) literal.Mark
	assumedPoint atomic.Bool
	maybeSerial  bool
	zone         *time.Location
	clocks       []*literal.Clock
}

// NewHabits studies the given columns of times and of other numbers.
func (l *Layout) NewHabits(options *source.Options, times, numbers []int) *Habits {
	h := &Habits{options: options, zone: options.Zone}
	if slices.ContainsFunc(times, func(at int) bool { return at >= 0 && strings.HasSuffix(l.Keys[at], "utc") }) {
		h.zone = time.UTC
	}
	h.style = sync.OnceValue(func() literal.DateStyle {
		if options.Dates != literal.UnknownDates {
			return options.Dates
		}
		return h.findStyle(l.values(times))
	})
	proven := sync.OnceValue(func() literal.Mark {
		if options.Decimal != literal.UnknownMark {
			return options.Decimal
		}
		return findMark(l.values(slices.Concat(times, numbers)))
	})
	h.mark = func(seen literal.Mark) literal.Mark {
		// Semicolons are the sign of a spreadsheet that groups thousands with points.
		if proven() == literal.UnknownMark && seen == literal.Point && l.Separator() != ";" {
			h.assumedPoint.Store(true)
			return literal.Point
		}
		return proven()
	}
	return h
}

func (h *Habits) findStyle(values func(func(string) bool)) literal.DateStyle {
	numbers, serials, likely := 0, 0, false
	for value := range values {
		if style := literal.StyleOf(value); style != literal.UnknownDates {
			return style
		}
		if strings.Trim(value, "0123456789., ") != "" {
			continue
		}
		numbers++
		possible, fine := literal.SerialEvidence(value)
		if possible {
			serials, likely = serials+1, likely || fine
		}
		if serials < numbers || numbers == 1000 {
			break
		}
	}
	if numbers == 0 || serials < numbers || h.options.Origin.Known() {
		return literal.UnknownDates
	}
	if h.maybeSerial = !likely; likely {
		return literal.Serial
	}
	return literal.UnknownDates
}

func findMark(values func(func(string) bool)) literal.Mark {
	found, proofs := literal.UnknownMark, 0
	for value := range values {
		mark := literal.MarkOf(value)
		if mark == literal.UnknownMark {
			continue
		}
		if found != literal.UnknownMark && mark != found {
			return literal.UnknownMark
		}
		if found, proofs = mark, proofs+1; proofs == 100 {
			break
		}
	}
	return found
}

// Clock returns a reader of times and numbers for one parser.
func (h *Habits) Clock() *literal.Clock {
	clock := h.options.Clock()
	clock.Zone, clock.Style, clock.Numbers.Mark = h.zone, h.style, h.mark
	h.clocks = append(h.clocks, clock)
	return clock
}

// Report warns of what had to be assumed. Call it when all rows are read.
func (h *Habits) Report(out *source.Result) {
	if h.assumedPoint.Load() {
		out.Warn("numbers such as 1.500 were read with a decimal point. If that is a thousands separator, add --decimal comma.")
	}
	if h.options.Origin.Known() || !slices.ContainsFunc(h.clocks, func(c *literal.Clock) bool { return c.Offsets }) {
		return
	}
	out.Warn("times are plain numbers, read as offsets from 1970-01-01T00:00:00Z. Use --origin to put them on the calendar.")
	if h.maybeSerial {
		out.Warn("these times could also be spreadsheet day numbers. If so, add --dates serial.")
	}
}
