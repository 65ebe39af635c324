package views

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Samples reads a sample store for all accounts. Its caller has decided who may see the answer.
type Samples struct {
	ctx     context.Context // of the one request that it serves
	store   store.Samples
	columns map[string][]string // by table
	dialect
}

// ReadSamples looks up which tables and columns there are, since each appears only with its first value.
func ReadSamples(ctx context.Context, from store.Samples) (*Samples, error) {
	catalog, err := from.Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return nil, err
	}
	s := &Samples{ctx, from, map[string][]string{}, dialects[catalog.Dialect]}
	for _, table := range catalog.Tables {
		for _, column := range table.Columns {
			s.columns[table.Name] = append(s.columns[table.Name], column.Name)
		}
	}
	return s, nil
}

func (s *Samples) has(table, column string) bool { return slices.Contains(s.columns[table], column) }

// rowsOf runs a query, and gives each column to the field of its name, less any _ before it.
func rowsOf[Row any](s *Samples, query store.Query) ([]Row, error) {
	result, err := s.store.Query(s.ctx, fleet.AllAccounts(), query)
	if err != nil {
		return nil, err
	}
	var cells [][]json.RawMessage
	if err := json.Unmarshal(result.Rows, &cells); err != nil {
		return nil, err
	}
	rows := make([]Row, len(cells))
	for i, values := range cells {
		object := []byte{'{'}
		for j, value := range values {
			object = append(append(append(append(append(object, '"'), strings.TrimPrefix(result.Columns[j], "_")...), `":`...), value...), ',')
		}
		object[len(object)-1] = '}'
		if err := json.Unmarshal(object, &rows[i]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
