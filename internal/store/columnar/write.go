package columnar

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/sample"
	"github.com/gputally/gputally/internal/sqlitefile"
	"github.com/gputally/gputally/internal/store"
)

const (
	maxWaitingWrites = 4096
	// Past this weight the journal is not being emptied fast enough.
	maxJournalWeight = 1 << 30
	// orderBits follow a journal position, to tell apart its log lines or its parts.
	orderBits = 20
)

// record is a row of the journal, without its content.
type record struct {
	position, earliest, arrived int64
	rows, weight                int32
}

func rowsIn(records []record) (rows int64) {
	for _, r := range records {
		rows += int64(r.rows)
	}
	return rows
}

// commit is one write on its way to the journal.
type commit struct {
	entries []*entry
	done    chan error
}

type entry struct {
	record
	table  *table
	packer sample.Packer
	packed []byte
}

var errClosed = errors.New("the sample store is closed")

// Write implements store.Samples.
func (s *Store) Write(_ context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if len(rows) >= 1<<orderBits {
		return nil, nil, fmt.Errorf("%d rows are too many for one write", len(rows))
	}
	if s.lacksSpace() {
		return nil, nil, store.ErrFull
	}
	taken, rejected, entries, err := s.admit(rows)
	if err != nil || len(taken) == 0 {
		return nil, rejected, err
	}
	c := &commit{done: make(chan error, 1)}
	for i := range taken {
		e := entries[taken[i].Table]
		if e.packer.Add(&taken[i]); e.packer.Rows == 1 {
			c.entries, e.packer.Bytes = append(c.entries, e), slices.Grow(e.packer.Bytes, min(8<<20, len(e.packer.Bytes)*int(e.rows)/2))
		}
		e.earliest = min(e.earliest, taken[i].Time)
	}
	for _, e := range c.entries {
		const perRow, perRecord = 96, 256
		e.weight = int32(len(e.packer.Bytes) + perRow*e.packer.Rows + perRecord)
		e.packed, e.packer = s2.Encode(nil, e.packer.Bytes), sample.Packer{}
	}
	select {
	case s.commits <- c:
	case <-s.background.Done():
	}
	select {
	case err = <-c.done:
	case <-s.background.Done():
		err = errClosed
	}
	if err != nil {
		return nil, nil, explain(err)
	}
	return taken, rejected, nil
}

// admit changes the schema in memory. The change is saved with the first commit
// that needs it; if that fails, some columns are there with no rows, which is harmless.
func (s *Store) admit(rows []sample.Row) (taken []sample.Row, rejected []sample.Rejection, entries map[string]*entry, _ error) {
	now := s.Now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.journal > maxJournalWeight {
		return nil, nil, nil, store.ErrBusy
	}
	taken, rejected, changed := s.schema.Admit(rows, now)
	for name := range changed {
		s.tableNamed(name).version++
	}
	entries = map[string]*entry{}
	for i := range taken {
		name := taken[i].Table
		if entries[name] == nil {
			entries[name] = &entry{table: s.tableNamed(name), record: record{earliest: math.MaxInt64, arrived: now.UnixNano()}}
		}
		entries[name].rows++
	}
	return taken, rejected, entries, nil
}

func explain(err error) error {
	if sqlitefile.IsFull(err) {
		return fmt.Errorf("%w (%w)", store.ErrFull, err)
	}
	return err
}

// commitLoop gives all the writes that are waiting one transaction, and one sync.
func (s *Store) commitLoop(ctx context.Context) {
	for {
		var group []*commit
		select {
		case <-ctx.Done():
			return
		case c := <-s.commits:
			group = append(group, c)
		}
		for range len(s.commits) {
			group = append(group, <-s.commits)
		}
		var entries []*entry
		for _, c := range group {
			entries = append(entries, c.entries...)
		}
		err := s.commit(context.WithoutCancel(ctx), entries)
		for _, c := range group {
			c.done <- err
		}
	}
}

func (s *Store) commit(ctx context.Context, entries []*entry) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	saved := map[*table]func(){}
	err := s.db.Update(ctx, func(tx *sql.Tx) error {
		insert, err := tx.PrepareContext(ctx, `INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?)`)
		if err != nil {
			return err
		}
		defer insert.Close()
		for _, e := range entries {
			if s.isDropped(e.table) {
				continue // the write came first, and the drop took it along
			}
			if saved[e.table] == nil {
				if saved[e.table], err = s.saveTable(ctx, tx, e.table); err != nil {
					return err
				}
			}
			result, err := insert.ExecContext(ctx, e.table.id, e.rows, e.weight, e.earliest, e.arrived, e.packed)
			if err != nil {
				return err
			}
			if e.position, err = result.LastInsertId(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, e := range entries {
		if !e.table.dropped {
			saved[e.table]()
			s.addRecord(e.table, e.record)
		}
	}
	return nil
}

func (s *Store) isDropped(t *table) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return t.dropped
}

func (s *Store) addRecord(t *table, r record) {
	t.records, t.weight, s.journal = append(t.records, r), t.weight+int64(r.weight), s.journal+int64(r.weight)
	if t.weight >= flushWeight || s.journal >= crowdedJournal {
		select {
		case s.flushWanted <- struct{}{}:
		default:
		}
	}
}
