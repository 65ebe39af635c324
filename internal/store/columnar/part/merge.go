package part

import (
	"context"
	"errors"
	"slices"

	"github.com/gputally/gputally/internal/sample"
)

// Merge reads files, oldest first, as one. Of rows with one key it makes one,
// with the newest value of each field.
func Merge(ctx context.Context, shape *Shape, paths ...string) Rows {
	return func(visit func(*Row) error) (err error) {
		m := merger{shape: shape, merged: shape.NewRow()}
		for age, path := range paths {
			r, errOpen := open(path, shape)
			if errOpen != nil {
				return errOpen
			}
			defer func() { err = errors.Join(err, r.close()) }()
			m.inputs = slices.Insert(m.inputs, 0, input{r, age})
			if err := m.advance(); err != nil {
				return err
			}
		}
		for count := 0; len(m.inputs) > 0; count++ {
			if count%4096 == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			if err := m.step(visit); err != nil {
				return err
			}
		}
		return nil
	}
}

// merger keeps its inputs sorted. One input stays first for a whole run of a
// series, so this takes fewer comparisons than a heap.
type merger struct {
	shape  *Shape
	inputs []input
	merged *Row
	tied   bool // the first two inputs are at one key
}

type input struct {
	*reader
	age int
}

func (m *merger) step(visit func(*Row) error) error {
	if len(m.inputs) == 1 || !m.tied {
		if err := visit(m.inputs[0].row); err != nil {
			return err
		}
		return m.advance()
	}
	m.merged.Time = m.inputs[0].row.Time
	clear(m.merged.Values)
	for first := true; first || len(m.inputs) > 0 && m.shape.compare(m.merged, m.inputs[0].row) == 0; first = false {
		for i, v := range m.inputs[0].row.Values {
			if v.Kind != sample.Null {
				m.merged.Values[i] = v
			}
		}
		if err := m.advance(); err != nil {
			return err
		}
	}
	return visit(m.merged)
}

// advance moves the first input on by a row, and back to its place.
func (m *merger) advance() error {
	more, err := m.inputs[0].next()
	if !more {
		m.inputs = m.inputs[1:]
	}
	for i := 0; more && i+1 < len(m.inputs); i++ {
		order := m.shape.compare(m.inputs[i].row, m.inputs[i+1].row)
		if order < 0 || order == 0 && m.inputs[i].age < m.inputs[i+1].age {
			if i == 0 {
				m.tied = order == 0
				return nil
			}
			break
		}
		m.inputs[i], m.inputs[i+1] = m.inputs[i+1], m.inputs[i]
	}
	m.tied = len(m.inputs) > 1 && m.shape.compare(m.inputs[0].row, m.inputs[1].row) == 0
	return err
}
