package views

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// SampleReader is the part of a sample store that Samples needs.
type SampleReader interface {
	Tables(ctx context.Context, scope fleet.Scope) (*store.Catalog, error)
	Query(ctx context.Context, scope fleet.Scope, query store.Query) (*store.Result, error)
}

// Samples queries a sample store for one request. It reads the samples of all accounts, so its
// caller must have checked who may see the answer.
type Samples struct {
	ctx     context.Context
	store   SampleReader
	columns map[string][]string // by table
	dialect
}

// ReadSamples looks up which tables and columns exist. A column appears only with its first value,
// and a query that named a missing one would fail.
func ReadSamples(ctx context.Context, from SampleReader) (*Samples, error) {
	catalog, err := from.Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return nil, err
	}
	s := &Samples{
		ctx:     ctx,
		store:   from,
		columns: map[string][]string{},
		dialect: dialects[catalog.Dialect],
	}
	for _, table := range catalog.Tables {
		for _, column := range table.Columns {
			s.columns[table.Name] = append(s.columns[table.Name], column.Name)
		}
	}
	return s, nil
}

func (s *Samples) has(table, column string) bool { return slices.Contains(s.columns[table], column) }

// queryRows runs a query and decodes each row into a struct. A column goes to the field with its
// JSON name, without a leading _.
func queryRows[Row any](s *Samples, query store.Query) ([]Row, error) {
	result, err := s.store.Query(s.ctx, fleet.AllAccounts(), query)
	if err != nil {
		return nil, err
	}
	var table [][]json.RawMessage
	if err := json.Unmarshal(result.Rows, &table); err != nil {
		return nil, err
	}
	rows := make([]Row, len(table))
	for i, values := range table {
		if err := json.Unmarshal(jsonObject(result.Columns, values), &rows[i]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// jsonObject pairs values with the names of their columns, which are our own and need no escaping.
func jsonObject(columns []string, values []json.RawMessage) []byte {
	object := []byte{'{'}
	for i, value := range values {
		if i > 0 {
			object = append(object, ',')
		}
		object = append(object, '"')
		object = append(object, strings.TrimPrefix(columns[i], "_")...)
		object = append(object, `":`...)
		object = append(object, value...)
	}
	return append(object, '}')
}
