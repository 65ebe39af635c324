package columnar

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// retentionOf returns what applies to a table. The caller holds the mutex.
func (s *Store) retentionOf(t *table) store.Retention { return t.retention.Or(s.retention) }

// holdBackfill dates parts that were made of records.
func (s *Store) holdBackfill(parts []*stored, records []record, retention sample.Retention) {
	first, last := records[0].arrived, records[len(records)-1].arrived
	for _, p := range parts {
		// The last write need not have been to this part's hours, but may have.
		if p.written = last; p.first < retention.Cutoff(first) {
			p.heldUntil = last + retention.Grace()
		}
	}
}

// expire reduces raw rows that are past their retention to roll-ups, and deletes
// roll-ups that are past theirs. Unless now is set, backfills have their grace.
func (s *Store) expire(ctx context.Context, t *table, now bool) error {
	s.mutex.Lock()
	retention, clock := s.retentionOf(t), s.Now().UnixNano()
	cutoff := retention.Raw.Cutoff(clock)
	// Rows of one hour must expire together, or its roll-up would be in two pieces.
	waiting := slices.ContainsFunc(t.records, func(r record) bool { return r.earliest < cutoff && (now || r.arrived < clock-settleDelay) })
	s.mutex.Unlock()
	if waiting {
		if err := s.flushAll(ctx, t); err != nil {
			return err
		}
	}
	for _, group := range cluster(s.rawParts(t), sample.Hour) {
		if slices.ContainsFunc(group, func(p *stored) bool { return p.first < cutoff }) &&
			(now || !slices.ContainsFunc(group, func(p *stored) bool { return p.heldUntil > clock })) {
			if err := s.expireRows(ctx, t, group, cutoff); err != nil && !isDamage(err) {
				return err
			}
		}
	}
	if old := s.rollUpsBefore(t, retention.Hourly.Cutoff(clock)); len(old) > 0 {
		if err := s.replace(ctx, t, nil, old, nil); err != nil {
			return err
		}
	}
	for _, day := range cluster(s.rollUpsBefore(t, sample.Floor(cutoff, sample.Day)), sample.Day) {
		if len(day) > 1 && len(cluster(day, sample.Hour)) == len(day) {
			if err := s.joinRollUps(ctx, t, day); err != nil && !isDamage(err) {
				return err
			}
		}
	}
	return nil
}

// rollUpsBefore returns the parts before a time whose raw rows have expired.
func (s *Store) rollUpsBefore(t *table, time int64) []*stored {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return those(t.parts, func(p *stored) bool { return !p.hasRaw() && p.last < time })
}

// joinRollUps makes one file of a day that expired hour by hour, or of as much of
// it as can be read at once.
func (s *Store) joinRollUps(ctx context.Context, t *table, parts []*stored) error {
	definition := s.definitionOf(t)
	shape := part.HourlyShape(definition.TimeColumn, definition.Hourly())
	slices.SortFunc(parts, func(a, b *stored) int { return cmp.Compare(a.first, b.first) })
	parts = parts[:min(len(parts), fanIn(shape))]
	if err := s.verify(ctx, filesOf(parts, (*stored).hourlyFile)); err != nil {
		return err
	}
	joined, err := s.newPart(t, 0)
	if err != nil {
		return err
	}
	var paths []string
	for _, p := range parts {
		paths, joined.position, joined.rows = append(paths, s.path(p.hourlyPath())), max(joined.position, p.position), joined.rows+p.rows
	}
	joined.first, joined.last = parts[0].first, parts[len(parts)-1].last
	if joined.hourlyBytes, err = part.Write(s.path(joined.hourlyPath()), shape, nil, part.Merge(ctx, shape, paths...)); err != nil {
		return err
	}
	return s.replace(ctx, t, []*stored{joined}, parts, nil)
}

func (s *Store) expireRows(ctx context.Context, t *table, parts []*stored, cutoff int64) error {
	first := slices.MinFunc(parts, func(a, b *stored) int { return cmp.Compare(a.first, b.first) }).first
	last := slices.MaxFunc(parts, func(a, b *stored) int { return cmp.Compare(a.last, b.last) }).last
	if err := s.announceDeletion(ctx, t, first, min(last+1, cutoff)); err != nil {
		return err
	}
	if p := parts[0]; len(parts) == 1 && p.isSettled() && p.last < cutoff {
		// The usual case takes no room. If the roll-up is damaged, the raw rows give it again below.
		if err := s.keepOnlyRollUp(ctx, t, p); !isDamage(err) {
			return err
		}
	}
	parts, err := s.reduce(ctx, t, parts)
	if err != nil {
		return err
	}
	outputs := []output{{span: span{always.first, cutoff - 1}, hourly: true}}
	if slices.ContainsFunc(parts, func(p *stored) bool { return p.last >= cutoff }) {
		outputs = append(outputs, output{span: span{cutoff, always.last}, raw: true, hourly: true})
	}
	return s.rewrite(ctx, t, parts, outputs...)
}

// keepOnlyRollUp gives the roll-up of a settled part a part of its own, in the place of that.
func (s *Store) keepOnlyRollUp(ctx context.Context, t *table, p *stored) error {
	if err := s.verifyOne(ctx, p.hourlyFile(), 0); err != nil {
		return err
	}
	rest, err := s.newPart(t, p.position)
	if err != nil {
		return err
	}
	rest.rows, rest.hourlyBytes = p.rows, p.hourlyBytes
	rest.first, rest.last = p.first, p.last
	if err := linkOrCopy(s.path(p.hourlyPath()), s.path(rest.hourlyPath())); err != nil {
		s.discard([]*stored{rest})
		return err
	}
	return s.replace(ctx, t, []*stored{rest}, []*stored{p}, nil)
}

// find returns the table that SQL or writers call name.
func (s *Store) find(name string) (*table, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	definition, ok := s.schema.Find(name)
	if !ok {
		return nil, fmt.Errorf("%.80q: %w", name, store.ErrNoTable)
	}
	return s.tableNamed(definition.Name), nil
}

// SetRetention implements store.Samples.
func (s *Store) SetRetention(ctx context.Context, name string, change store.RetentionChange) error {
	tables, setting := s.all(), &s.retention
	if name != "" {
		t, err := s.find(name)
		if err != nil {
			return err
		}
		tables, setting = []*table{t}, &t.retention
	}
	var before store.Retention
	undo := func() {}
	err := s.db.Update(ctx, func(tx *sql.Tx) error {
		s.mutex.Lock()
		before = *setting
		after := before.With(change)
		*setting, undo = after, func() { *setting = before }
		if name != "" {
			tables[0].version++
		}
		s.mutex.Unlock()
		if name == "" {
			_, err := tx.ExecContext(ctx, `UPDATE defaults SET retention = ?`, asJSON(after))
			return err
		}
		if s.isDropped(tables[0]) {
			return store.ErrNoTable
		}
		_, err := s.saveTable(ctx, tx, tables[0])
		return err
	})
	if err != nil {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		undo()
		return explain(err)
	}
	for _, t := range tables {
		if err := s.locked(t, func() error { return s.expire(ctx, t, true) }); err != nil {
			return fmt.Errorf("the retention is set, but not all that has expired is deleted yet: %w", err)
		}
	}
	return explain(s.db.Shrink(ctx))
}

// Drop implements store.Samples.
func (s *Store) Drop(ctx context.Context, name string) error {
	t, err := s.find(name)
	if err != nil {
		return err
	}
	t.compacting.Lock()
	defer t.compacting.Unlock()
	if err := s.announceDeletion(ctx, t, sample.MinTime, sample.MaxTime); err != nil {
		return err
	}
	t.flushing.Lock()
	defer t.flushing.Unlock()
	// No write may commit between the deletion and our forgetting the table.
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.isDropped(t) {
		return nil
	}
	err = s.db.Update(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM journal WHERE table_id = ?1; DELETE FROM parts WHERE table_id = ?1; DELETE FROM tables WHERE id = ?1`, t.id)
		return err
	})
	if err != nil {
		return explain(err)
	}
	s.mutex.Lock()
	parts := t.parts
	t.dropped, t.parts = true, nil
	s.forgetRecords(t, len(t.records))
	delete(s.tables, t.name)
	s.schema.Drop(t.name)
	s.mutex.Unlock()
	s.discard(parts)
	return explain(s.db.Shrink(ctx))
}
