package clickhouse

import (
	"context"
	"slices"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// maxListedSeries is the most series that a statement lists, which keeps it under ClickHouse's limits.
const maxListedSeries = 50_000

// Scan implements store.Samples. It visits each key once.
func (s *Store) Scan(ctx context.Context, scope fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	held := s.holdNamed(scan.Table)
	if held == nil {
		return nil
	}
	defer s.release(held)

	t := *held // The sweep reads held, so only a copy may be changed.
	times := spans{span{scan.From, scan.To}.intersect(allTime)}
	if scan.Series != nil {
		chosen, total, err := s.chooseSeries(ctx, &t, times, scan.Series)
		if err != nil || len(chosen) == 0 {
			return err
		}
		// Rows are sorted by the digest of their series, so this lets ClickHouse skip most of the others.
		if len(chosen) < total && len(chosen) <= maxListedSeries {
			t.seriesFilter = "series IN (" + commaList(chosen) + ")"
		}
	}

	columns := tagsAndFields(t.Table, func(c sample.Column) bool { return slices.Contains(scan.Fields, c.Name) })
	reader := newRowReader(&t, columns)
	query := reader.query("time", t.mergedRows(columns, times))
	return s.queryCluster(ctx, query, func(rows driver.Rows) error {
		if err := reader.read(rows, &reader.row.Time); err != nil {
			return err
		}
		if scan.Series != nil && !scan.Series(reader.row.Tags) {
			return nil
		}
		return visit(&reader.row)
	})
}

// chooseSeries returns the digests of the series that are wanted, and how many series there are in all.
func (s *Store) chooseSeries(
	ctx context.Context, t *snapshot, times spans, wanted func([]sample.Tag) bool,
) (chosen []string, total int, _ error) {
	reader := newRowReader(t, tagColumns(t.Table))
	var digest uint64
	err := s.queryCluster(ctx, reader.query("series", t.seriesIn(times)), func(rows driver.Rows) error {
		if err := reader.read(rows, &digest); err != nil {
			return err
		}
		total++
		if wanted(reader.row.Tags) {
			chosen = append(chosen, strconv.FormatUint(digest, 10))
		}
		return nil
	})
	return chosen, total, err
}

// rowReader reads some columns of a table into one sample.Row, which it reuses. Its query has one more column
// before those, such as the time.
type rowReader struct {
	table   *snapshot
	columns []int
	// targets has the destination for that first column, and then one for each of the others.
	targets []any
	row     sample.Row
}

func newRowReader(t *snapshot, columns []int) *rowReader {
	r := &rowReader{
		table:   t,
		columns: columns,
		targets: []any{nil},
		row:     sample.Row{Table: t.Name},
	}
	for _, index := range columns {
		r.targets = append(r.targets, newTarget(t.Columns[index].Kind))
	}
	return r
}

// query selects a first column and the reader's own from a SELECT that calls those by their mergedName.
func (r *rowReader) query(first, from string) statement {
	list := []string{first}
	for _, index := range r.columns {
		list = append(list, r.table.visibleValue(index))
	}
	return longQuery("SELECT " + commaList(list) + " FROM (" + from + ")")
}

// read scans the first column into first, and the others into the row's tags and fields.
func (r *rowReader) read(rows driver.Rows, first any) error {
	r.targets[0] = first
	if err := rows.Scan(r.targets...); err != nil {
		return err
	}
	r.row.Tags = r.row.Tags[:0]
	r.row.Fields = r.row.Fields[:0]
	for i, index := range r.columns {
		value := takeValue(r.targets[i+1])
		if value.Kind == sample.Null {
			continue
		}
		column := &r.table.Columns[index]
		if column.Tag {
			r.row.Tags = append(r.row.Tags, sample.Tag{Key: column.Name, Value: value.Text})
		} else {
			r.row.Fields = append(r.row.Fields, sample.Field{Key: column.Name, Value: value})
		}
	}
	return nil
}

// newTarget returns what the driver scans a nullable column into.
func newTarget(kind sample.Kind) any {
	switch kind {
	case sample.Float:
		return new(*float64)
	case sample.Int:
		return new(*int64)
	case sample.Uint:
		return new(*uint64)
	case sample.Bool:
		return new(*uint8)
	}
	return new(*string)
}

// takeValue returns the value in a target, and resets the target to null for the next row.
func takeValue(target any) sample.Value {
	switch target := target.(type) {
	case **float64:
		return take(target, sample.FloatValue)
	case **int64:
		return take(target, sample.IntValue)
	case **uint64:
		return take(target, sample.UintValue)
	case **uint8:
		return take(target, func(v uint8) sample.Value { return sample.BoolValue(v == 1) })
	}
	return take(target.(**string), sample.TextValue)
}

func take[T any](target **T, convert func(T) sample.Value) sample.Value {
	if *target == nil {
		return sample.Value{}
	}
	value := convert(**target)
	*target = nil
	return value
}
