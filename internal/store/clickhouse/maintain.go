package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	maintenancePeriod = 30 * time.Second
	// settleDelay is how long after its end an hour or a day is taken to have nearly all of its rows.
	settleDelay = int64(5 * time.Minute)
	// maxPendingRows is how many rows of a table the journal holds before they are settled early, since each
	// query has to group them.
	maxPendingRows = 1_000_000
)

// urgency says how much maintenance does at once.
type urgency int

const (
	// whenDue settles only the tables that are due.
	whenDue urgency = iota
	// atOnce settles all tables.
	atOnce
	// withoutGrace also expires backfilled rows that are still in their period of grace.
	withoutGrace
)

func (s *Store) maintenanceLoop() {
	ticker := time.NewTicker(maintenancePeriod)
	defer ticker.Stop()
	for s.owning.Err() == nil {
		select {
		case <-s.background.Done():
			return
		case <-ticker.C:
		}
		if s.deletionHook.Load() == nil {
			continue // The server is still starting, and no rows may expire before it can be told.
		}
		if err := s.maintain(s.background, s.allTables(), whenDue); err != nil && s.background.Err() == nil {
			s.Log.Error("compacting samples", "error", err)
		}
	}
}

// Compact implements store.Samples.
func (s *Store) Compact(ctx context.Context) error { return s.maintain(ctx, s.allTables(), atOnce) }

// maintain settles and expires some tables, and then sweeps. An error in one table does not hold up the
// others, unless it means that the cluster is unavailable.
func (s *Store) maintain(ctx context.Context, tables []*table, how urgency) error {
	// All tables are settled up to the same new generation, so that the older ones can then be dropped.
	newGeneration := sync.OnceValue(s.beginGeneration)
	var firstErr error
	for _, t := range tables {
		err := s.withTableLocked(ctx, t, func() error {
			if s.isDueToSettle(t, how) {
				if err := s.settle(ctx, t, newGeneration()); err != nil {
					return err
				}
			}
			return s.expire(ctx, t, how)
		})
		if errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		firstErr = cmp.Or(firstErr, err)
	}
	errSweep := s.withMaintenanceLock(ctx, func() error { return s.sweep(ctx) })
	return cmp.Or(firstErr, errSweep)
}

// withMaintenanceLock runs work while nothing else makes or deletes segments.
func (s *Store) withMaintenanceLock(ctx context.Context, work func() error) error {
	select {
	case s.maintaining <- struct{}{}:
		defer func() { <-s.maintaining }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.owning.Err() != nil {
		return ErrSuperseded
	}
	return work()
}

// withTableLocked is like withMaintenanceLock, for work on one table. It skips a table that was dropped.
func (s *Store) withTableLocked(ctx context.Context, t *table, work func() error) error {
	return s.withMaintenanceLock(ctx, func() error {
		s.mutex.Lock()
		name := t.Name
		isDropped := s.tables[name] != t
		s.mutex.Unlock()
		if isDropped {
			return nil
		}
		if err := work(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

func (s *Store) isDueToSettle(t *table, how urgency) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	now := s.Now().UnixNano()
	if len(daysToJoin(t.Segments, now)) > 0 {
		return true
	}
	if len(t.pending) == 0 {
		return false
	}
	if how != whenDue || t.pendingRowCount() >= maxPendingRows {
		return true
	}
	// Going by the hours of the clock makes all quiet tables due together, so they share one generation.
	firstArrival := t.pending[0].arrived.From
	hourIsOver := firstArrival < sample.Floor(now-settleDelay, sample.Hour)
	return hourIsOver && now-firstArrival > 2*settleDelay
}
