package clickhouse

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Scan implements store.Samples. Each key comes once.
func (s *Store) Scan(ctx context.Context, scope fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	held := s.holdNamed(scan.Table)
	if held == nil {
		return nil
	}
	defer s.release(held)
	t, times := *held, spans{span{scan.From, scan.To}.clip(always)}
	if scan.Series != nil {
		chosen, all, err := s.chooseSeries(ctx, &t, times, scan.Series)
		if err != nil || len(chosen) == 0 {
			return err
		} else if len(chosen) < all && len(chosen) <= maxListedSeries {
			t.only = " AND series IN (" + strings.Join(chosen, ", ") + ")"
		}
	}
	columns := columnsWhere(t.Table, func(c sample.Column) bool { return slices.Contains(scan.Fields, c.Name) })
	return s.eachRow(ctx, &t, columns, "time", t.merged(columns, times), func(row *sample.Row) error {
		if scan.Series != nil && !scan.Series(row.Tags) {
			return nil
		}
		return visit(row)
	})
}

// maxListedSeries keeps a statement under its limits.
const maxListedSeries = 50_000

// chooseSeries returns the digests of those that are wanted, by which the shards' rows are sorted.
func (s *Store) chooseSeries(ctx context.Context, t *snapshot, times spans, wanted func([]sample.Tag) bool) (chosen []string, all int, _ error) {
	tags := columnsWhere(t.Table, func(sample.Column) bool { return false })
	err := s.eachRow(ctx, t, tags, "toInt64(series)", t.seriesIn(tags, times), func(row *sample.Row) error {
		if all++; wanted(row.Tags) {
			chosen = append(chosen, strconv.FormatUint(uint64(row.Time), 10))
		}
		return nil
	})
	return chosen, all, err
}

// eachRow reads columns from a SELECT that names them as merged does, and an expression as the row's time.
func (s *Store) eachRow(ctx context.Context, t *snapshot, columns []int, list, from string, visit func(*sample.Row) error) error {
	row := sample.Row{Table: t.Name}
	targets := []any{&row.Time}
	for _, place := range columns {
		list, targets = list+", "+t.value(place), append(targets, newTarget(t.Columns[place].Kind))
	}
	return s.gather(ctx, statement{sql: "SELECT " + list + " FROM (" + from + ")", limit: longTime}, func(rows driver.Rows) error {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		row.Tags, row.Fields = row.Tags[:0], row.Fields[:0]
		for i, place := range columns {
			if c, value := t.Columns[place], valueIn(targets[i+1]); value.Kind != sample.Null && c.Tag {
				row.Tags = append(row.Tags, sample.Tag{Key: c.Name, Value: value.Text})
			} else if value.Kind != sample.Null {
				row.Fields = append(row.Fields, sample.Field{Key: c.Name, Value: value})
			}
		}
		return visit(&row)
	})
}

func newTarget(kind sample.Kind) any {
	return [...]any{sample.Float: new(*float64), sample.Int: new(*int64), sample.Uint: new(*uint64), sample.Bool: new(*uint8), sample.Text: new(*string)}[kind]
}

func valueIn(target any) sample.Value {
	switch target := target.(type) {
	case **float64:
		return unlessNull(target, sample.FloatValue)
	case **int64:
		return unlessNull(target, sample.IntValue)
	case **uint64:
		return unlessNull(target, sample.UintValue)
	case **uint8:
		return unlessNull(target, func(v uint8) sample.Value { return sample.BoolValue(v == 1) })
	}
	return unlessNull(target.(**string), sample.TextValue)
}

func unlessNull[T any](target **T, value func(T) sample.Value) (v sample.Value) {
	if *target != nil {
		v, *target = value(**target), nil
	}
	return v
}
