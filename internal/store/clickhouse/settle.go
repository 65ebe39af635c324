package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	chorePeriod = 30 * time.Second
	// settleDelay after its end, an hour or a day has most of the rows that it will get.
	settleDelay = 5 * 60 * 1000 * sample.Millisecond
	// manyRows of a table in the journal are merged at once, since each query groups them.
	manyRows = 1_000_000
)

func (s *Store) choreLoop() {
	ticker := time.NewTicker(chorePeriod)
	defer ticker.Stop()
	for s.owning.Err() == nil {
		select {
		case <-s.background.Done():
			return
		case <-ticker.C:
		}
		if s.hook.Load() == nil {
			continue // its server is still starting, and nothing may expire unseen
		} else if err := s.tidy(s.background, s.allTables(), whenDue); err != nil && s.background.Err() == nil {
			s.Log.Error("compacting samples", "error", err)
		}
	}
}

// Compact implements store.Samples.
func (s *Store) Compact(ctx context.Context) error { return s.tidy(ctx, s.allTables(), atOnce) }

type urgency int

const (
	whenDue urgency = iota
	atOnce
	withoutGrace // for backfills either
)

// tidy merges tables' rows from the journal, and deletes what has expired.
func (s *Store) tidy(ctx context.Context, tables []*table, how urgency) error {
	var generation int64
	var failed error
	for _, t := range tables {
		err := s.maintain(ctx, t, func() error {
			if s.isDue(t, how) {
				if generation == 0 {
					generation = s.beginGeneration()
				}
				if err := s.settle(ctx, t, generation); err != nil {
					return err
				}
			}
			return s.expire(ctx, t, how)
		})
		if errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		failed = cmp.Or(failed, err) // one table must not hold up the others
	}
	return cmp.Or(failed, s.maintain(ctx, nil, func() error { return s.sweep(ctx) }))
}

// maintain does work while nothing else makes or deletes segments. It skips a table that was dropped.
func (s *Store) maintain(ctx context.Context, t *table, work func() error) error {
	select {
	case s.maintaining <- struct{}{}:
		defer func() { <-s.maintaining }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.owning.Err() != nil {
		return ErrSuperseded
	} else if t == nil {
		return work()
	}
	s.mutex.Lock()
	name, dropped := t.Name, s.tables[t.Name] != t
	s.mutex.Unlock()
	if dropped {
		return nil
	}
	if err := work(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// isDue goes by whole hours, so that quiet tables all settle in one generation.
func (s *Store) isDue(t *table, how urgency) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	clock := s.Now().UnixNano()
	return len(daysToJoin(t.Segments, clock)) > 0 || len(t.pending) > 0 &&
		(how != whenDue || t.pendingRows() >= manyRows || t.pending[0].arrived.From < sample.Floor(clock-settleDelay, sample.Hour) && clock-t.pending[0].arrived.From > 2*settleDelay)
}

// daysToJoin are those that are over and have several raw segments.
func daysToJoin(segments []segment, clock int64) (days []span) {
	counts := map[span]int{}
	for _, seg := range segments {
		if day := seg.widened(sample.Day); !seg.Expired && day.To <= clock-settleDelay {
			if counts[day]++; counts[day] == 2 {
				days = append(days, day)
			}
		}
	}
	return days
}

// stale returns the spans of the segments that are to be written: hours while their
// day lasts, and otherwise days.
func (s *snapshot) stale(clock int64) []span {
	found, today := map[span]bool{}, span{clock - settleDelay, clock + 1}.widened(sample.Day)
	for _, day := range daysToJoin(s.Segments, clock) {
		found[day] = true
	}
	for _, times := range s.unsettled {
		unit := times.widened(sample.Day)
		if today.overlaps(times) {
			unit = times.widened(sample.Hour)
		}
		for _, seg := range s.Segments {
			if !seg.Expired && seg.overlaps(times) {
				unit = unit.hull(seg.span)
			}
		}
		found[unit] = true
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b span) int { return cmp.Compare(a.From, b.From) })
}

// settle merges a table's rows of the generations before one into its segments.
func (s *Store) settle(ctx context.Context, t *table, generation int64) error {
	isEarlier := func(p *pending) bool { return p.generation < generation }
	s.mutex.Lock()
	before, retention := newSnapshot(t.entry, those(t.pending, isEarlier), generation, onThisShard), t.Retention.Or(s.retention).Raw
	s.mutex.Unlock()
	var err error
	if before.Slots, err = s.makeRoom(ctx, before.entry); err != nil {
		return err
	}
	segments := slices.Clone(before.Segments)
	for _, unit := range before.stale(s.Now().UnixNano()) {
		made, err := s.writeSegment(ctx, before, unit)
		if err != nil {
			return err
		}
		backfilled := span{unit.From, min(unit.To, retention.Cutoff(before.arrived.From))}
		if slices.ContainsFunc(before.unsettled, backfilled.overlaps) {
			made.HeldUntil = max(made.HeldUntil, before.arrived.To-1+retention.Grace())
		}
		if segments = slices.DeleteFunc(segments, func(seg segment) bool { return !seg.Expired && seg.overlaps(unit) }); made.Rows > 0 {
			segments = append(segments, made)
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	t.Slots, t.Segments, t.Settled, t.pending = before.Slots, segments, max(t.Settled, generation), slices.DeleteFunc(t.pending, isEarlier)
	s.changed(tablePrefix + t.Name)
	return nil
}

func (s *Store) newSegment(times span) segment {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return segment{span: times, ID: s.next()}
}

// writeSegment has each shard merge and roll up its rows of a span. The segment is not yet listed.
func (s *Store) writeSegment(ctx context.Context, from *snapshot, times span) (segment, error) {
	made, columns := s.newSegment(times), allColumns(from.Table)
	for _, seg := range from.Segments {
		if !seg.Expired && seg.overlaps(times) {
			made.HeldUntil = max(made.HeldUntil, seg.HeldUntil)
		}
	}
	// All that is written later wins over merged rows, so only log lines need their order.
	values := fmt.Sprintf("toInt64(%d), series, time, line, ", made.ID) + map[bool]string{false: "toInt64(0)", true: "written"}[from.IsLog()]
	for _, place := range columns {
		values += fmt.Sprint(", v", place)
	}
	err := s.onShards(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM (%s)", rawTable(from.ID), rawColumnNames(from.Table), values, from.merged(columns, spans{times})))
	if err == nil {
		err = s.rollUpSegment(ctx, from, made)
	}
	if err == nil {
		made.Rows, err = s.countSegment(ctx, rawTable(from.ID), made)
	}
	return made, err
}

func (s *Store) rollUpSegment(ctx context.Context, of *snapshot, made segment) error {
	alone := newSnapshot(of.entry, nil, 0, onThisShard)
	alone.Segments = []segment{made}
	return s.insertPieces(ctx, alone, made, alone.rollUp(allColumns(of.Table), spans{made.span}, "p_"))
}

func (s *Store) countSegment(ctx context.Context, table string, made segment) (count int64, _ error) {
	sql := fmt.Sprintf("SELECT toInt64(count()) FROM %s WHERE segment = %d", s.everywhere(table), made.ID)
	err := s.gather(ctx, statement{sql: sql, limit: longTime}, func(rows driver.Rows) error { return rows.Scan(&count) })
	return count, err
}

func (s *Store) insertPieces(ctx context.Context, of *snapshot, into segment, pieces string) error {
	names := pieceColumnNames(of.Table)
	values := strings.Replace(strings.ReplaceAll(names, ", ", ", p_"), "segment", fmt.Sprintf("toInt64(%d)", into.ID), 1)
	return s.onShards(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM (%s)", hourlyTable(of.ID), names, values, pieces))
}

func (c *cluster) onShards(ctx context.Context, sql string) error {
	return onEach(c.writers(), func(h *host) error { return c.execWithin(ctx, h, longTime, sql) })
}
