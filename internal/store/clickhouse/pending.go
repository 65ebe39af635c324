package clickhouse

import (
	"context"
	"fmt"
	"math"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
)

// pendingRows describes the rows that one generation of the journal has, or may have, of one table.
type pendingRows struct {
	generation int64
	count      int64
	// arrived spans the times at which they were written.
	arrived span
	// hours has the span of the rows' times within each hour, by the start of the hour.
	hours map[int64]span
}

func (t *table) pendingRowCount() int64 {
	var count int64
	for _, p := range t.pending {
		count += p.count
	}
	return count
}

// notePending notes some rows whose times are within one hour. Generations must come in order.
func (t *table) notePending(generation, count int64, times, arrived span) {
	if len(t.pending) == 0 || t.pending[len(t.pending)-1].generation != generation {
		t.pending = append(t.pending, &pendingRows{generation: generation, hours: map[int64]span{}})
	}
	p := t.pending[len(t.pending)-1]
	p.count += count
	p.arrived = p.arrived.hull(arrived)
	hour := sample.Floor(times.From, sample.Hour)
	p.hours[hour] = p.hours[hour].hull(times)
}

// oldestGeneration returns the first generation that has any of the rows, or a number higher than any.
func oldestGeneration(pending []*pendingRows) int64 {
	if len(pending) == 0 {
		return math.MaxInt64
	}
	return pending[0].generation
}

// surveyJournal finds the rows that earlier servers left to be settled.
func (s *Store) surveyJournal(ctx context.Context) error {
	tablesByID := map[int64]*table{}
	for _, t := range s.tables {
		tablesByID[t.ID] = t
	}
	sql := fmt.Sprintf(`SELECT table_id, generation, toInt64(count()),
			min(time), max(time) + 1, min(arrived), max(arrived) + 1
		FROM %s GROUP BY table_id, generation, intDiv(time, %d) ORDER BY generation`,
		s.onAllShards(journalTable), sample.Hour)
	return s.queryCluster(ctx, longQuery(sql), func(rows driver.Rows) error {
		var tableID, generation, count int64
		var times, arrived span
		err := rows.Scan(&tableID, &generation, &count, &times.From, &times.To, &arrived.From, &arrived.To)
		if err != nil {
			return err
		}
		// The journal may still have rows of a dropped table, or rows that have been settled.
		if t, ok := tablesByID[tableID]; ok && generation >= t.Settled {
			t.notePending(generation, count, times, arrived)
		}
		return nil
	})
}

// beginGeneration sends new rows to a new partition of the journal, and returns its number. All writes to
// earlier generations have ended when it returns.
func (s *Store) beginGeneration() int64 {
	s.committing.Lock()
	defer s.committing.Unlock()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.generation = s.nextNumber()
	return s.generation
}
