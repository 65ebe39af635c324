package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// expire replaces the raw rows that are past their retention with their roll-ups, and takes the roll-ups that
// are past theirs out of the catalog. The next sweep deletes them.
func (s *Store) expire(ctx context.Context, t *table, how urgency) error {
	s.mutex.Lock()
	current := newSnapshot(t.entry, t.pending, 0, onThisShard)
	retention := s.retentionOf(t)
	now := s.Now().UnixNano()
	s.mutex.Unlock()

	cutoff := retention.Raw.Cutoff(now)
	expiringByDay := map[int64][]segment{}
	for _, seg := range current.Segments {
		if seg.Expired || seg.From >= cutoff {
			continue
		}
		// The rows of one hour must expire together, or its roll-up would be in two pieces.
		hasRowsInJournal := slices.ContainsFunc(current.unsettled, seg.before(cutoff).overlaps)
		if how != withoutGrace && (seg.HeldUntil > now || hasRowsInJournal) {
			continue
		}
		day := sample.Floor(seg.From, sample.Day)
		expiringByDay[day] = append(expiringByDay[day], seg)
	}
	for _, day := range slices.Sorted(maps.Keys(expiringByDay)) {
		if err := s.expireRawRows(ctx, t, expiringByDay[day], cutoff); err != nil {
			return err
		}
	}

	hourlyCutoff := retention.Hourly.Cutoff(now)
	oldRollUps := filter(s.entryOf(t).Segments, func(seg segment) bool { return seg.Expired && seg.To <= hourlyCutoff })
	s.replaceSegments(t, oldRollUps, nil)
	return nil
}

func (s *Store) entryOf(t *table) entry {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return t.entry
}

// replaceSegments changes a table's entry, which is yet to be saved.
func (s *Store) replaceSegments(t *table, removed, added []segment) {
	if len(removed) == 0 && len(added) == 0 {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	kept := filter(t.Segments, func(seg segment) bool { return !slices.Contains(removed, seg) })
	t.Segments = append(kept, added...) //nolint:gocritic // Snapshots share the old slice.
	s.markTableChanged(t.Name)
}

// entryWithSlots returns a table's entry, once its tables in ClickHouse have all its columns.
func (s *Store) entryWithSlots(ctx context.Context, t *table) (entry, error) {
	e := s.entryOf(t)
	slots, err := s.ensureSlots(ctx, e)
	if err != nil {
		return entry{}, err
	}
	e.Slots = slots
	s.mutex.Lock()
	defer s.mutex.Unlock()
	t.Slots = slots // They are saved along with the first segment that uses them.
	return e, nil
}

// expireRawRows takes raw segments of one day. It moves their roll-ups before the cutoff into that day's
// expired segment, and their rows after it into new raw segments.
func (s *Store) expireRawRows(ctx context.Context, t *table, raw []segment, cutoff int64) error {
	e, err := s.entryWithSlots(ctx, t)
	if err != nil {
		return err
	}
	var expiring span
	for _, seg := range raw {
		expiring = expiring.hull(seg.before(cutoff))
	}
	if err := s.announceDeletion(ctx, e.Name, expiring); err != nil {
		return err
	}

	day := expiring.widened(sample.Day)
	expiredEarlier := filter(e.Segments, func(seg segment) bool { return seg.Expired && seg.overlaps(day) })
	expired := s.newSegment(expiring)
	expired.Expired = true
	for _, seg := range expiredEarlier {
		expired.span = expired.hull(seg.span)
	}
	removed := slices.Concat(expiredEarlier, raw)
	pieces := segmentsOf(e, removed).combinedPieces(allColumns(e.Table), spans{expired.span}, spans{expiring})
	if err := s.insertPieces(ctx, e, expired, pieces); err != nil {
		return err
	}

	added := []segment{expired}
	for _, seg := range raw {
		if seg.To <= cutoff {
			continue
		}
		rest, err := s.writeSegment(ctx, segmentsOf(e, []segment{seg}), span{cutoff, seg.To})
		if err != nil {
			return err
		}
		if rest.Rows > 0 {
			added = append(added, rest)
		}
	}
	s.replaceSegments(t, removed, added)
	return nil
}

// SetRetention implements store.Samples.
func (s *Store) SetRetention(ctx context.Context, name string, change store.RetentionChange) error {
	affected := s.allTables()
	if name != "" {
		t, err := s.findTable(name)
		if err != nil {
			return err
		}
		affected = []*table{t}
	}
	// Without this, a change made while a shard is down would be reported as failed, and take effect later.
	if err := s.checkTerm(ctx); err != nil {
		return err
	}

	s.mutex.Lock()
	if name == "" {
		s.defaultRetention = s.defaultRetention.With(change)
		s.markChanged(defaultsEntry)
	} else {
		t := affected[0]
		t.Retention = t.Retention.With(change)
		s.markTableChanged(t.Name)
	}
	s.mutex.Unlock()

	if err := s.maintain(ctx, affected, withoutGrace); err != nil {
		return fmt.Errorf("the retention is set, but not all that has expired is deleted yet: %w", err)
	}
	return nil
}

// Drop implements store.Samples.
func (s *Store) Drop(ctx context.Context, name string) error {
	t, err := s.findTable(name)
	if err != nil {
		return err
	}
	return s.withTableLocked(ctx, t, func() error {
		name := s.entryOf(t).Name // The caller may have used the table's name in SQL.
		if err := s.checkTerm(ctx); err != nil {
			return err
		}
		if err := s.announceDeletion(ctx, name, allTime); err != nil {
			return err
		}
		s.mutex.Lock()
		delete(s.tables, name)
		s.schema.Drop(name)
		s.syncWithSchema(name) // A standard table gets a new, empty entry.
		s.mutex.Unlock()
		return s.sweep(ctx)
	})
}
