package part

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/gputally/gputally/internal/model/sample"
)

// Merge reads files, oldest first, as one. Of rows with one key it makes one,
// with the newest value of each field.
func Merge(ctx context.Context, shape *Shape, paths ...string) Rows {
	return mergeBy(ctx, shape, paths, func(rows [][]sample.Value) []sample.Value {
		for _, later := range rows[1:] {
			for column, value := range later {
				if value.Kind != sample.Null {
					rows[0][column] = value
				}
			}
		}
		return rows[0]
	}, nil)
}

// A joiner makes one row of several with one key, oldest first. It may change them.
type joiner func(rows [][]sample.Value) []sample.Value

func mergeBy(ctx context.Context, shape *Shape, paths []string, join joiner, groups func(int) bool) Rows {
	return func(visit func(Run) error) (err error) {
		m := merger{join: join, joined: shape.newBlock()}
		for age, path := range paths {
			r, errOpen := open(path, shape, groups)
			if errOpen != nil {
				return errOpen
			}
			defer func() { err = errors.Join(err, r.close()) }()
			m.inputs = slices.Insert(m.inputs, 0, input{r, age})
			if err := m.advance(0); err != nil {
				return err
			}
		}
		for count := 0; len(m.inputs) > 0; count++ {
			if count%256 == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			if err := m.step(visit); err != nil {
				return err
			}
		}
		return nil
	}
}

// merger keeps its inputs sorted by the rows that they are at.
type merger struct {
	inputs []input
	join   joiner
	tied   [][]sample.Value
	joined *block
}

type input struct {
	*reader
	age int
}

// step visits as much of the first input's run as comes before the second's.
func (m *merger) step(visit func(Run) error) error {
	run := m.inputs[0].Run
	if len(m.inputs) > 1 && compareSeries(run, m.inputs[1].Run) == 0 {
		run.to = run.from + sort.Search(run.to-run.from, func(i int) bool {
			return compareWithin(Run{run.block, run.from + i, run.to}, m.inputs[1].Run) >= 0
		})
	}
	if run.from == run.to {
		return m.stepTied(visit)
	} else if err := visit(run); err != nil {
		return err
	}
	return m.advance(run.to - run.from)
}

func (m *merger) stepTied(visit func(Run) error) error {
	first, count := m.inputs[0].Run, 0
	for ; count < len(m.inputs) && compareKeys(first, m.inputs[count].Run) == 0; count++ {
		if count == len(m.tied) {
			m.tied = append(m.tied, make([]sample.Value, len(first.Columns)))
		}
		m.inputs[count].values(0, m.tied[count])
	}
	err := visit(m.joined.single(first.Times()[0], m.join(m.tied[:count])))
	for ; count > 0 && err == nil; count-- {
		err = m.advance(1)
	}
	return err
}

// advance moves the first input on by some rows, and back to its place.
func (m *merger) advance(rows int) error {
	moved, rest := m.inputs[0], m.inputs[1:]
	if more, err := moved.skip(rows); !more {
		m.inputs = rest
		return err
	}
	place, _ := slices.BinarySearchFunc(rest, moved, func(a, b input) int { return cmp.Or(compareKeys(a.Run, b.Run), cmp.Compare(a.age, b.age)) })
	copy(m.inputs, rest[:place])
	m.inputs[place] = moved
	return nil
}
