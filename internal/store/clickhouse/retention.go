package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// expire reduces raw rows that are past their retention to roll-ups, and unlists
// roll-ups that are past theirs.
func (s *Store) expire(ctx context.Context, t *table, how urgency) error {
	s.mutex.Lock()
	now, retention, clock := newSnapshot(t.entry, t.pending, 0, onThisShard), t.Retention.Or(s.retention), s.Now().UnixNano()
	s.mutex.Unlock()
	cutoff, days := retention.Raw.Cutoff(clock), map[int64][]segment{}
	for _, seg := range now.Segments {
		// Rows of one hour must expire together, or its roll-up would be in two pieces.
		waits := seg.HeldUntil > clock || slices.ContainsFunc(now.unsettled, span{seg.From, min(seg.To, cutoff)}.overlaps)
		if day := sample.Floor(seg.From, sample.Day); !seg.Expired && seg.From < cutoff && (!waits || how == withoutGrace) {
			days[day] = append(days[day], seg)
		}
	}
	for _, day := range slices.Sorted(maps.Keys(days)) {
		if err := s.expireRows(ctx, t, days[day], cutoff); err != nil {
			return err
		}
	}
	s.replace(t, func(seg segment) bool { return seg.Expired && seg.To <= retention.Hourly.Cutoff(clock) })
	return nil
}

// replace lists segments in the place of others.
func (s *Store) replace(t *table, isOld func(segment) bool, added ...segment) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(added) > 0 || slices.ContainsFunc(t.Segments, isOld) {
		t.Segments = append(slices.DeleteFunc(slices.Clone(t.Segments), isOld), added...)
		s.changed(tablePrefix + t.Name)
	}
}

// withRoom returns a table's segments, once its tables in ClickHouse have all its columns.
func (s *Store) withRoom(ctx context.Context, t *table) (_ *snapshot, err error) {
	s.mutex.Lock()
	taken := newSnapshot(t.entry, nil, 0, onThisShard)
	s.mutex.Unlock()
	if taken.Slots, err = s.makeRoom(ctx, taken.entry); err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	t.Slots = taken.Slots // they are saved with the segments that use them
	return taken, nil
}

// expireRows moves the roll-ups of raw segments of one day to that day's expired segment.
func (s *Store) expireRows(ctx context.Context, t *table, raw []segment, cutoff int64) error {
	old, err := s.withRoom(ctx, t)
	if err != nil {
		return err
	}
	var going span
	for _, seg := range raw {
		going = going.hull(span{seg.From, min(seg.To, cutoff)})
	}
	if err := s.announceDeletion(ctx, old.Name, going); err != nil {
		return err
	}
	rolled := s.newSegment(going)
	rolled.Expired, old.Segments = true, those(old.Segments, func(seg segment) bool { return seg.Expired && seg.overlaps(going.widened(sample.Day)) })
	for _, earlier := range old.Segments {
		rolled.span = rolled.hull(earlier.span)
	}
	replaced, added := append(slices.Clone(old.Segments), raw...), []segment{rolled}
	old.Segments = replaced
	if err := s.insertPieces(ctx, old, rolled, old.joinedPieces(allColumns(old.Table), spans{rolled.span}, spans{going})); err != nil {
		return err
	}
	for _, seg := range raw {
		if old.Segments = []segment{seg}; seg.To > cutoff {
			rest, err := s.writeSegment(ctx, old, span{cutoff, seg.To})
			if err != nil {
				return err
			} else if rest.Rows > 0 {
				added = append(added, rest)
			}
		}
	}
	s.replace(t, func(seg segment) bool { return slices.Contains(replaced, seg) }, added...)
	return nil
}

// SetRetention implements store.Samples.
func (s *Store) SetRetention(ctx context.Context, name string, change store.RetentionChange) error {
	tables, setting, entryName := s.allTables(), &s.retention, defaultsEntry
	if name != "" {
		t, err := s.find(name)
		if err != nil {
			return err
		}
		tables, setting = []*table{t}, &t.Retention
	}
	// While a shard is away, a change would be refused now and take effect later.
	if err := s.checkTerm(ctx); err != nil {
		return err
	}
	s.mutex.Lock()
	if *setting = setting.With(change); name != "" {
		entryName = tablePrefix + tables[0].Name
	}
	s.changed(entryName)
	s.mutex.Unlock()
	if err := s.tidy(ctx, tables, withoutGrace); err != nil {
		return fmt.Errorf("the retention is set, but not all that has expired is deleted yet: %w", err)
	}
	return nil
}

// Drop implements store.Samples.
func (s *Store) Drop(ctx context.Context, name string) error {
	t, err := s.find(name)
	if err != nil {
		return err
	}
	return s.maintain(ctx, t, func() error {
		s.mutex.Lock()
		name := t.Name
		s.mutex.Unlock()
		if err := s.checkTerm(ctx); err != nil {
			return err
		}
		if err := s.announceDeletion(ctx, name, always); err != nil {
			return err
		}
		s.mutex.Lock()
		delete(s.tables, name)
		s.schema.Drop(name)
		s.follow(name)
		s.mutex.Unlock()
		return s.sweep(ctx)
	})
}
