package clickhouse

import (
	"context"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	maxWaitingWrites = 4096
	// maxCommitRows is where a commit stops taking more writes.
	maxCommitRows = 200_000
	// commitPeriod is the least time between inserts, each of which makes a part that ClickHouse must merge.
	commitPeriod = 40 * time.Millisecond
)

// pendingWrite is one call of Write on its way to the journal.
type pendingWrite struct {
	rows    []journalRow
	arrived int64
	// firstSeq is the sequence number of its first row. The others count on from it.
	firstSeq int64
	done     chan error
}

// Write implements store.Samples. It does not return early when its context ends, since the caller counts on
// the outcome being settled by the time that it returns.
func (s *Store) Write(_ context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if s.owning.Err() != nil {
		return nil, nil, ErrSuperseded
	}
	if len(s.writes) == cap(s.writes) {
		return nil, nil, store.ErrBusy
	}
	now := s.Now()
	taken, rejected, encoders := s.admit(rows, now)
	if len(taken) == 0 {
		return nil, rejected, nil
	}
	write := &pendingWrite{
		rows:    make([]journalRow, len(taken)),
		arrived: now.UnixNano(),
		done:    make(chan error, 1),
	}
	for i := range taken {
		write.rows[i] = encoders[taken[i].Table].encode(&taken[i])
	}
	if err := s.awaitCommit(write); err != nil {
		return nil, nil, err
	}
	return taken, rejected, nil
}

// admit fits the rows to the schema, which may grow. It also returns an encoder for each of their tables.
func (s *Store) admit(rows []sample.Row, now time.Time) ([]sample.Row, []sample.Rejection, map[string]*rowEncoder) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	taken, rejected, changed := s.schema.Admit(rows, now)
	for name := range changed {
		s.syncWithSchema(name)
	}
	encoders := map[string]*rowEncoder{}
	for i := range taken {
		name := taken[i].Table
		if encoders[name] == nil {
			encoders[name] = newRowEncoder(s.tables[name])
		}
	}
	return taken, rejected, encoders
}

func (s *Store) awaitCommit(write *pendingWrite) error {
	select {
	case s.writes <- write:
	case <-s.background.Done():
	}
	select {
	case err := <-write.done:
		return err
	case <-s.background.Done():
		// The rows' strings are the caller's, so wait for a commit that may be reading them.
		s.committing.Lock()
		defer s.committing.Unlock()
		return errClosed
	}
}

// commitLoop commits the writes that are waiting together, with one insert on each shard.
func (s *Store) commitLoop() {
	for {
		var group []*pendingWrite
		select {
		case <-s.background.Done():
			return
		case first := <-s.writes:
			group = s.gatherWrites(first)
		}

		pause := time.After(commitPeriod)
		err := s.commit(s.background, group)
		if err != nil {
			// The writes that have queued up fail too. Otherwise each would wait out the time limit in turn.
			for range len(s.writes) {
				group = append(group, <-s.writes)
			}
		}
		for _, write := range group {
			write.done <- err
		}
		<-pause
	}
}

// gatherWrites adds waiting writes to one, until they have enough rows for a commit.
func (s *Store) gatherWrites(first *pendingWrite) []*pendingWrite {
	group := []*pendingWrite{first}
	rows := len(first.rows)
	for rows < maxCommitRows && len(s.writes) > 0 {
		write := <-s.writes
		group = append(group, write)
		rows += len(write.rows)
	}
	return group
}

func (s *Store) commit(ctx context.Context, group []*pendingWrite) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if ctx.Err() != nil {
		return errClosed
	}
	// No row may be stored before the definitions of the columns that it refers to.
	if err := s.save(ctx); err != nil {
		return err
	}
	generation, lastSeq := s.numberRows(group)
	err := onEach(s.writers(), func(h *host) error { return s.insertIntoJournal(ctx, h, generation, group) })
	s.mutex.Lock()
	s.committedSeq = lastSeq
	s.mutex.Unlock()
	if err != nil {
		return err
	}
	return s.checkTerm(ctx)
}

// numberRows gives rows their sequence numbers. It notes them as pending before they are sent, since even a
// write that fails may leave some of them in the journal.
func (s *Store) numberRows(group []*pendingWrite) (generation, lastSeq int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, write := range group {
		write.firstSeq = s.counter + 1
		s.counter += int64(len(write.rows))
		for i := range write.rows {
			row := &write.rows[i]
			row.table.notePending(s.generation, 1, instant(row.time), instant(write.arrived))
		}
	}
	return s.generation, s.counter
}

// insertIntoJournal sends a host the rows that belong on its shard, if there are any.
func (s *Store) insertIntoJournal(ctx context.Context, h *host, generation int64, group []*pendingWrite) error {
	belongsHere := func(row journalRow) bool { return s.writerOf(row.series) == h }
	hasRowsHere := func(write *pendingWrite) bool { return slices.ContainsFunc(write.rows, belongsHere) }
	if !slices.ContainsFunc(group, hasRowsHere) {
		return nil
	}
	return s.insert(ctx, h, journalTable, journalColumns, func(batch driver.Batch) error {
		for _, write := range group {
			for i := range write.rows {
				row := &write.rows[i]
				if s.writerOf(row.series) != h {
					continue
				}
				if err := row.appendTo(batch, generation, write.firstSeq+int64(i), write.arrived); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
