package columnar

import (
	"context"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// retentionOf returns the retention that applies to a table. The caller holds the mutex.
func (s *Store) retentionOf(t *table) store.Retention { return t.retention.Or(s.defaultRetention) }

// expire deletes the raw rows that are past their retention, keeping their roll-ups, and deletes the
// roll-ups that are past theirs. With atOnce, backfilled rows lose their period of grace.
func (s *Store) expire(ctx context.Context, t *table, when timing) error {
	s.mutex.Lock()
	retention := s.retentionOf(t)
	now := s.Now().UnixNano()
	cutoff := retention.Raw.Cutoff(now)
	journalHasExpiredRows := slices.ContainsFunc(t.records, func(r record) bool {
		return r.earliest < cutoff && (when == atOnce || r.arrived < now-settleDelay)
	})
	s.mutex.Unlock()

	// The rows of one hour must expire together, or its roll-up would be in two pieces.
	if journalHasExpiredRows {
		if err := s.flushAll(ctx, t); err != nil {
			return err
		}
	}
	for _, group := range groupOverlapping(s.rawParts(t), sample.Hour) {
		hasExpiredRows := slices.ContainsFunc(group, func(p *storedPart) bool { return p.first < cutoff })
		isHeld := when == whenDue && slices.ContainsFunc(group, func(p *storedPart) bool { return p.heldUntil > now })
		if !hasExpiredRows || isHeld {
			continue
		}
		if err := ignoreDamage(s.expireRawRows(ctx, t, group, cutoff)); err != nil {
			return err
		}
	}

	oldRollUps := s.expiredPartsBefore(t, retention.Hourly.Cutoff(now))
	if len(oldRollUps) > 0 {
		if err := s.replace(ctx, t, replacement{removed: oldRollUps}); err != nil {
			return err
		}
	}
	return s.joinExpiredDays(ctx, t, sample.Floor(cutoff, sample.Day))
}

// expiredPartsBefore returns the parts that have only a roll-up, and end before a time.
func (s *Store) expiredPartsBefore(t *table, time int64) []*storedPart {
	return s.partsWhere(t, func(p *storedPart) bool { return p.isExpired() && p.last < time })
}

// expireRawRows replaces a group of overlapping parts with a roll-up of their rows before the cutoff, and
// a settled part with the rest.
func (s *Store) expireRawRows(ctx context.Context, t *table, parts []*storedPart, cutoff int64) error {
	first, last := parts[0].first, parts[0].last
	for _, p := range parts {
		first = min(first, p.first)
		last = max(last, p.last)
	}
	if err := s.announceDeletion(ctx, t, first, min(last+1, cutoff)); err != nil {
		return err
	}

	// In the usual case the roll-up exists already, so nothing has to be written. If it is damaged, it is
	// made again from the raw rows below.
	if len(parts) == 1 && parts[0].isSettled() && last < cutoff {
		if err := s.keepOnlyRollUp(ctx, t, parts[0]); !isDamage(err) {
			return err
		}
	}

	parts, err := s.reduceToFanIn(ctx, t, parts)
	if err != nil {
		return err
	}
	outputs := []output{{times: span{allTime.first, cutoff - 1}, hourly: true}}
	if last >= cutoff {
		outputs = append(outputs, settledOutput(span{cutoff, allTime.last}))
	}
	return s.rewrite(ctx, t, parts, outputs...)
}

// keepOnlyRollUp replaces a settled part with an expired one that has the same roll-up file.
func (s *Store) keepOnlyRollUp(ctx context.Context, t *table, settled *storedPart) error {
	if err := s.verifyFile(ctx, settled.hourlyFile(), alwaysRead); err != nil {
		return err
	}
	expired, err := s.newPart(t, settled.position)
	if err != nil {
		return err
	}
	expired.rows = settled.rows
	expired.first = settled.first
	expired.last = settled.last
	expired.hourlyBytes = settled.hourlyBytes

	added := []*storedPart{expired}
	if err := linkOrCopy(s.path(settled.hourlyPath()), s.path(expired.hourlyPath())); err != nil {
		s.discard(added)
		return err
	}
	return s.replace(ctx, t, replacement{added: added, removed: []*storedPart{settled}})
}

// joinExpiredDays makes one file of each day, before a time, that expired hour by hour. It leaves alone a
// day in which an hour has several pieces, since a plain merge would not add those up.
func (s *Store) joinExpiredDays(ctx context.Context, t *table, before int64) error {
	for _, day := range groupOverlapping(s.expiredPartsBefore(t, before), sample.Day) {
		sharesHours := len(groupOverlapping(day, sample.Hour)) < len(day)
		if len(day) == 1 || sharesHours {
			continue
		}
		if err := ignoreDamage(s.joinRollUps(ctx, t, day)); err != nil {
			return err
		}
	}
	return nil
}

// joinRollUps merges as many of some expired parts as can be read at once, earliest first.
func (s *Store) joinRollUps(ctx context.Context, t *table, parts []*storedPart) error {
	definition := s.definitionOf(t)
	shape := part.HourlyShape(definition.TimeColumn, definition.Hourly())
	slices.SortFunc(parts, byFirstTime)
	parts = parts[:min(len(parts), fanIn(shape))]
	files := hourlyFiles(parts)
	if err := s.verify(ctx, files); err != nil {
		return err
	}

	joined, err := s.newPart(t, 0)
	if err != nil {
		return err
	}
	joined.first = parts[0].first
	joined.last = parts[len(parts)-1].last
	for _, p := range parts {
		joined.position = max(joined.position, p.position)
		joined.rows += p.rows
	}
	rows := part.Merge(ctx, shape, s.pathsOf(files)...)
	joined.hourlyBytes, err = part.Write(s.path(joined.hourlyPath()), shape, nil, rows)
	if err != nil {
		return err
	}
	return s.replace(ctx, t, replacement{added: []*storedPart{joined}, removed: parts})
}

// BeforeDeleting implements store.Samples.
func (s *Store) BeforeDeleting(hook store.DeletionHook) { s.deletionHook.Store(&hook) }

// announceDeletion calls the deletion hook. The parts to delete must already be chosen, so that the hook
// sees all their rows. The caller must not hold t.flushing, which the hook needs in order to scan.
func (s *Store) announceDeletion(ctx context.Context, t *table, from, to int64) error {
	hook := s.deletionHook.Load()
	if hook == nil {
		return nil
	}
	return (*hook)(ctx, t.name, from, to)
}
