package part

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// HourlyShape returns the shape of a table's roll-ups. It starts with the count
// of rows and their first and last times. Averages are worked out when read.
func HourlyShape(timeColumn string, hourly []sample.HourlyColumn) *Shape {
	columns := []sample.Column{{SQL: sample.RowsColumn, Kind: sample.Int}, {SQL: sample.FirstColumn, Kind: sample.Int}, {SQL: sample.LastColumn, Kind: sample.Int}}
	for _, c := range hourly {
		switch c.Stat {
		case "":
			columns = append(columns, sample.Column{SQL: c.SQL, Kind: sample.Text, Tag: true})
		case "count":
			columns = append(columns, sample.Column{SQL: c.SQL, Kind: sample.Int})
		case "min", "max", "last", "sum":
			columns = append(columns, sample.Column{SQL: c.SQL, Kind: sample.Float})
		}
	}
	return NewShape(timeColumn, columns)
}

// Roller writes the roll-up of the raw rows that it is given in order.
type Roller struct {
	path       string
	raw, shape *Shape
	draft      *Writer

	// Of the series and hour that is being summed.
	tags              []sample.Value // by raw column, as stats are
	stats             []stats
	rows, first, last int64

	values []sample.Value
}

type stats struct {
	least, most, last, sum float64
	count                  int64
}

// NewRoller starts a roll-up. It goes by way of a draft, since the best layout
// is known only once every row is.
func NewRoller(path string, t sample.Table) (*Roller, error) {
	r := &Roller{path: path, raw: ShapeOf(t), shape: HourlyShape(t.TimeColumn, t.Hourly()), stats: make([]stats, len(t.Columns))}
	r.tags = make([]sample.Value, len(t.Columns))
	var err error
	if r.draft, err = Create(path+".draft", r.shape, PlainLayout(r.shape)); err != nil {
		return nil, err
	}
	return r, nil
}

// Add takes raw rows.
func (r *Roller) Add(run Run) error {
	sameSeries := !slices.ContainsFunc(r.raw.tags, func(column int) bool { return r.tags[column].Text != run.tag(column, run.from) })
	for run.from < run.to {
		times := run.Times()
		if r.rows > 0 && (!sameSeries || times[0] >= sample.Floor(r.first, sample.Hour)+sample.Hour) {
			if err := r.endHour(); err != nil {
				return err
			}
		}
		if r.rows == 0 {
			r.first, sameSeries = times[0], true
			run.values(0, r.tags)
		}
		rows, _ := slices.BinarySearch(times, sample.Floor(r.first, sample.Hour)+sample.Hour)
		r.rows, r.last = r.rows+int64(rows), times[rows-1]
		for i := range r.stats {
			v, kind := &run.vectors[i], r.raw.Columns[i].Kind
			for row := run.from; row < run.from+rows && v.bits != nil; row++ {
				if v.present[row] {
					r.stats[i].add(sample.Value{Kind: kind, Bits: v.bits[row]}.Float())
				}
			}
		}
		run.from += rows
	}
	return nil
}

func (s *stats) add(v float64) {
	if s.count == 0 || v < s.least {
		s.least = v
	}
	if s.count == 0 || v > s.most {
		s.most = v
	}
	s.last, s.sum, s.count = v, s.sum+v, s.count+1
}

// join adds the stats of later rows.
func (s *stats) join(later stats) {
	if s.count == 0 {
		*s = later
	} else if later.count > 0 {
		*s = stats{min(s.least, later.least), max(s.most, later.most), later.last, s.sum + later.sum, s.count + later.count}
	}
}

const statPlaces = 5

func statsIn(v []sample.Value) stats {
	return stats{v[0].Float(), v[1].Float(), v[2].Float(), v[3].Float(), int64(v[4].Bits)}
}

func (s *stats) appendTo(values []sample.Value) []sample.Value {
	if s.count == 0 {
		return append(values, make([]sample.Value, statPlaces)...)
	}
	return append(values, sample.FloatValue(s.least), sample.FloatValue(s.most), sample.FloatValue(s.last), sample.FloatValue(s.sum), sample.IntValue(s.count))
}

func (r *Roller) endHour() error {
	values := r.values[:0]
	values = append(values, sample.IntValue(r.rows), sample.IntValue(r.first), sample.IntValue(r.last))
	for i, s := range r.stats {
		if c := r.raw.Columns[i]; c.Tag {
			values = append(values, r.tags[i])
		} else if c.Kind != sample.Text {
			values = s.appendTo(values)
		}
	}
	r.values, r.rows = values, 0
	clear(r.stats)
	return r.draft.AddRow(sample.Floor(r.first, sample.Hour), values)
}

// Finish is like Writer's.
func (r *Roller) Finish(ctx context.Context, failed error) (size int64, _ error) {
	if failed == nil && r.rows > 0 {
		failed = r.endHour()
	}
	if _, err := r.draft.Finish(failed); err != nil {
		return 0, err
	}
	draft := r.path + ".draft"
	size, err := Write(r.path, r.shape, nil, Merge(ctx, r.shape, draft))
	return size, errors.Join(err, os.Remove(draft))
}
