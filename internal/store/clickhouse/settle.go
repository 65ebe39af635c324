package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
)

// settle merges a table's rows from the journal's generations before one into its segments. It also makes one
// segment of each day that is over. The change is saved with the next sweep or write.
func (s *Store) settle(ctx context.Context, t *table, generation int64) error {
	isEarlier := func(p *pendingRows) bool { return p.generation < generation }
	s.mutex.Lock()
	// A generation's number is higher than the sequence number of any row before it.
	before := newSnapshot(t.entry, filter(t.pending, isEarlier), generation, onThisShard)
	retention := s.retentionOf(t).Raw
	s.mutex.Unlock()

	slots, err := s.ensureSlots(ctx, before.entry)
	if err != nil {
		return err
	}
	before.Slots = slots

	segments := slices.Clone(before.Segments)
	for _, times := range before.spansToRewrite(s.Now().UnixNano()) {
		made, err := s.writeSegment(ctx, before, times)
		if err != nil {
			return err
		}
		made.HeldUntil = max(made.HeldUntil, before.endOfGrace(times, retention))
		segments = slices.DeleteFunc(segments, func(seg segment) bool { return seg.hasRawRowsIn(times) })
		if made.Rows > 0 {
			segments = append(segments, made)
		}
	}

	s.mutex.Lock()
	defer s.mutex.Unlock()
	t.Slots = slots
	t.Segments = segments
	t.Settled = max(t.Settled, generation)
	t.pending = slices.DeleteFunc(t.pending, isEarlier)
	s.markTableChanged(t.Name)
	return nil
}

// endOfGrace returns until when the journal's rows in a span are to be kept, if any were already past the
// retention when they arrived. Otherwise it returns zero.
func (s *snapshot) endOfGrace(times span, retention sample.Retention) int64 {
	backfilled := times.before(retention.Cutoff(s.arrived.From))
	if !slices.ContainsFunc(s.unsettled, backfilled.overlaps) {
		return 0
	}
	lastArrival := s.arrived.To - 1
	return lastArrival + retention.Grace()
}

// daysToJoin returns the days that are over and have several raw segments.
func daysToJoin(segments []segment, now int64) []span {
	var days []span
	counts := map[span]int{}
	for _, seg := range segments {
		day := seg.widened(sample.Day)
		if seg.Expired || day.To > now-settleDelay {
			continue
		}
		counts[day]++
		if counts[day] == 2 {
			days = append(days, day)
		}
	}
	return days
}

// spansToRewrite returns the spans of the segments that settling writes, in order. They are hours while
// their day lasts, and whole days otherwise.
func (s *snapshot) spansToRewrite(now int64) []span {
	found := map[span]bool{}
	for _, day := range daysToJoin(s.Segments, now) {
		found[day] = true
	}
	today := span{now - settleDelay, now + 1}.widened(sample.Day)
	for _, times := range s.unsettled {
		unit := sample.Day
		if today.overlaps(times) {
			unit = sample.Hour
		}
		rewritten := times.widened(unit)
		// A segment is always replaced as a whole.
		for _, seg := range s.Segments {
			if seg.hasRawRowsIn(times) {
				rewritten = rewritten.hull(seg.span)
			}
		}
		found[rewritten] = true
	}
	return slices.SortedFunc(maps.Keys(found), byStart)
}

func (s *Store) newSegment(times span) segment {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return segment{span: times, ID: s.nextNumber()}
}

// writeSegment has each shard merge and roll up its rows of a span. The segment is not yet in the catalog.
func (s *Store) writeSegment(ctx context.Context, from *snapshot, times span) (segment, error) {
	made := s.newSegment(times)
	for _, seg := range from.Segments {
		if seg.hasRawRowsIn(times) {
			made.HeldUntil = max(made.HeldUntil, seg.HeldUntil)
		}
	}

	// Whatever is written later wins over a merged row, so only log lines need to keep their sequence number.
	seq := "toInt64(0)"
	if from.IsLog() {
		seq = "written"
	}
	values := []string{fmt.Sprintf("toInt64(%d)", made.ID), "series", "time", "line", seq}
	columns := allColumns(from.Table)
	for _, index := range columns {
		values = append(values, mergedName(index))
	}
	rows := from.mergedRows(columns, spans{times})
	if err := s.insertSelect(ctx, rawTable(from.ID), rawTableColumns(from.Table), values, rows); err != nil {
		return segment{}, err
	}
	if err := s.rollUpSegment(ctx, from.entry, made); err != nil {
		return segment{}, err
	}
	var err error
	made.Rows, err = s.countSegment(ctx, rawTable(from.ID), made)
	return made, err
}

// rollUpSegment writes the roll-up of a segment whose raw rows have been written.
func (s *Store) rollUpSegment(ctx context.Context, e entry, made segment) error {
	source := segmentsOf(e, []segment{made})
	return s.insertPieces(ctx, e, made, source.rollUp(allColumns(e.Table), spans{made.span}, finalPiece))
}

// insertPieces fills a segment's roll-up from a SELECT whose columns have the prefix finalPiece.
func (s *Store) insertPieces(ctx context.Context, e entry, into segment, pieces string) error {
	values := []string{fmt.Sprintf("toInt64(%d)", into.ID)}
	for _, column := range pieceColumns(e.Table, allColumns(e.Table)) {
		values = append(values, finalPiece+column.name)
	}
	return s.insertSelect(ctx, hourlyTable(e.ID), hourlyTableColumns(e.Table), values, pieces)
}

// insertSelect has each shard fill some columns of a table with expressions on the rows of a SELECT.
func (c *cluster) insertSelect(
	ctx context.Context, table string, columns []storedColumn, values []string, from string,
) error {
	sql := fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM (%s)",
		table, commaList(namesOf(columns)), commaList(values), from)
	return c.execOnShards(ctx, sql)
}

func (s *Store) countSegment(ctx context.Context, table string, seg segment) (int64, error) {
	sql := fmt.Sprintf("SELECT toInt64(count()) FROM %s WHERE segment = %d", s.onAllShards(table), seg.ID)
	var count int64
	err := s.queryCluster(ctx, longQuery(sql), func(rows driver.Rows) error { return rows.Scan(&count) })
	return count, err
}
