package columnar

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"unsafe"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// A table's journal is moved to files when it weighs flushWeight or is flushAge
// old. Past crowdedJournal in all, the heaviest are moved sooner.
const (
	flushWeight      = 48 << 20
	leastFlushWeight = 1 << 20
	flushAge         = sample.Hour
	crowdedJournal   = 256 << 20
)

func (s *Store) flushDue(ctx context.Context) error {
	tables := s.all()
	s.mutex.Lock()
	slices.SortFunc(tables, func(a, b *table) int { return cmp.Compare(b.weight, a.weight) })
	crowded, now := s.journal >= crowdedJournal, s.Now().UnixNano()
	s.mutex.Unlock()
	var errs []error
	for _, t := range tables {
		t.flushing.Lock()
		errs = append(errs, s.flushWhile(ctx, t, func() bool {
			return t.weight >= flushWeight || now-t.records[0].arrived >= flushAge || crowded && s.journal >= crowdedJournal*3/4
		}))
		t.flushing.Unlock()
	}
	return cmp.Or(errs...)
}

// flushAll moves all that was written to a table before the call.
func (s *Store) flushAll(ctx context.Context, t *table) error {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	return s.flushPresent(ctx, t)
}

// flushPresent is flushAll for a caller that holds t.flushing.
func (s *Store) flushPresent(ctx context.Context, t *table) error {
	var last int64
	return s.flushWhile(ctx, t, func() bool {
		last = cmp.Or(last, t.records[len(t.records)-1].position)
		return t.records[0].position <= last
	})
}

// flushWhile moves records to parts while there are any and due, which is called
// under the mutex, says so. The caller holds t.flushing.
func (s *Store) flushWhile(ctx context.Context, t *table, due func() bool) error {
	for {
		s.mutex.Lock()
		finished := len(t.records) == 0 || !due()
		s.mutex.Unlock()
		if finished {
			return nil
		}
		weight := s.roomToFlush(ctx)
		s.mutex.Lock()
		records, retention := firstRecords(t.records, weight), s.retentionOf(t).Raw
		definition, _ := s.schema.Table(t.name)
		s.mutex.Unlock()

		parts, err := s.writeRecords(ctx, definition, records, func(position int64) (*stored, error) { return s.newPart(t, position) }, func(series iter.Seq[part.Extent]) bool {
			defer s.frontierOf(t).advance(series)
			return s.frontierOf(t).isBehind(series)
		})
		if err == nil {
			s.holdBackfill(parts, records, retention)
			err = s.replace(ctx, t, parts, nil, records)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, explain(err))
		}
	}
}

// frontierOf needs t.flushing.
func (s *Store) frontierOf(t *table) *frontier {
	if t.frontier == nil {
		t.frontier = newFrontier(s.rawParts(t))
	}
	return t.frontier
}

// firstRecords returns as many as it takes to reach a weight.
func firstRecords(records []record, most int64) []record {
	n := 0
	for weight := int64(0); n < len(records) && weight < most; n++ {
		weight += int64(records[n].weight)
	}
	return slices.Clone(records[:n])
}

// writeRecords writes the rows of records as parts, which are not yet listed.
func (s *Store) writeRecords(ctx context.Context, definition sample.Table, records []record, name func(position int64) (*stored, error), isFresh func(iter.Seq[part.Extent]) bool) ([]*stored, error) {
	sorter, err := s.readRecords(ctx, definition, records)
	if err != nil {
		return nil, err
	}
	var parts []*stored
	fresh := isFresh(sorter.Extents())
	for i, period := range sorter.Periods() {
		p, err := name(records[len(records)-1].position<<orderBits + int64(i))
		if err = cmp.Or(err, ctx.Err()); err == nil {
			p.rawBytes, err = part.Write(s.path(p.rawPath()), part.ShapeOf(definition), period.Layout, period.Rows)
		}
		if err != nil {
			s.discard(parts)
			return nil, err
		}
		p.rows, p.first, p.last, p.fresh = period.Layout.Rows, period.Layout.From, period.Layout.To, fresh
		parts = append(parts, p)
	}
	return parts, nil
}

func (s *Store) readRecords(ctx context.Context, definition sample.Table, records []record) (*part.Sorter, error) {
	sorter, read := part.NewSorter(definition, int(rowsIn(records))), 0
	err := s.db.Each(ctx, func(rows *sql.Rows) error {
		var position int64
		var compressed sql.RawBytes
		if err := rows.Scan(&position, &compressed); err != nil {
			return err
		}
		packed, err := s2.Decode(nil, compressed)
		if read++; err != nil {
			return err
		}
		return sorter.Add(unsafe.String(unsafe.SliceData(packed), len(packed)), position<<orderBits) // nothing else has packed
	}, `SELECT position, packed FROM journal WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position`, positions(records))
	if err == nil && read != len(records) {
		err = errors.New("rows are missing from the journal")
	}
	return sorter, err
}

func positions(records []record) string {
	list := make([]int64, len(records))
	for i, r := range records {
		list[i] = r.position
	}
	return asJSON(list)
}
