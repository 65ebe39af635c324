package columnar

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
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
	rows    []sample.Row
	tables  map[string]*table
	arrived int64
	// entries are made by the writer if its rows are many. Few share their entries with other writes.
	entries []*entry
	done    chan error
}

const fewRows = 200

type entry struct {
	record
	table  *table
	packer sample.Packer
	packed []byte
}

// pack makes one entry for each table of some writes.
func pack(commits ...*commit) (entries []*entry) {
	var e *entry
	byTable := map[*table]*entry{}
	for _, c := range commits {
		for i := range c.rows {
			if row := &c.rows[i]; i == 0 || row.Table != c.rows[i-1].Table {
				t := c.tables[row.Table]
				if e = byTable[t]; e == nil {
					e = &entry{table: t, record: record{earliest: math.MaxInt64}}
					byTable[t], entries = e, append(entries, e)
				}
			}
			if e.packer.Add(&c.rows[i]); e.packer.Rows == 1 && len(c.tables) == 1 {
				e.packer.Bytes = slices.Grow(e.packer.Bytes, min(8<<20, len(e.packer.Bytes)*len(c.rows)/2))
			}
			e.earliest, e.arrived = min(e.earliest, c.rows[i].Time), max(e.arrived, c.arrived)
		}
	}
	for _, e := range entries {
		const perRow, perRecord = 96, 256
		e.rows, e.weight = int32(e.packer.Rows), int32(len(e.packer.Bytes)+perRow*e.packer.Rows+perRecord)
		e.packed, e.packer = s2.Encode(nil, e.packer.Bytes), sample.Packer{}
	}
	return entries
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
	c, rejected, err := s.admit(rows)
	if err != nil || len(c.rows) == 0 {
		return nil, rejected, err
	} else if len(c.rows) > fewRows || slices.ContainsFunc(c.rows, func(r sample.Row) bool { return r.Weight() > 8<<10 }) {
		c.entries = pack(c)
	}
	select {
	case s.commits <- c:
	case <-s.background.Done():
	}
	select {
	case err = <-c.done:
	case <-s.background.Done():
		s.committing.Lock() // the rows are the caller's, and may be being read
		defer s.committing.Unlock()
		err = errClosed
	}
	if err != nil {
		return nil, nil, explain(err)
	}
	return c.rows, rejected, nil
}

// admit changes the schema in memory. The change is saved with the first commit
// that needs it; if that fails, some columns are there with no rows, which is harmless.
func (s *Store) admit(rows []sample.Row) (*commit, []sample.Rejection, error) {
	now := s.Now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.journal > maxJournalWeight {
		return nil, nil, store.ErrBusy
	}
	taken, rejected, changed := s.schema.Admit(rows, now)
	for name := range changed {
		s.tableNamed(name).version++
	}
	c := &commit{rows: taken, tables: map[string]*table{}, arrived: now.UnixNano(), done: make(chan error, 1)}
	for i := range taken {
		if name := taken[i].Table; (i == 0 || name != taken[i-1].Table) && c.tables[name] == nil {
			c.tables[name] = s.tableNamed(name)
		}
	}
	return c, rejected, nil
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
		err := s.commit(context.WithoutCancel(ctx), group)
		for _, c := range group {
			c.done <- err
		}
		if len(group) > 1 && len(group[0].rows) <= fewRows {
			time.Sleep(crowdPause)
		}
	}
}

// crowdPause lets the small writes of a crowd gather, so that each costs less. A lone writer never waits.
const crowdPause = 10 * time.Millisecond

func (s *Store) commit(ctx context.Context, group []*commit) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.background.Err() != nil {
		return errClosed
	}
	entries := pack(slices.DeleteFunc(slices.Clone(group), func(c *commit) bool { return c.entries != nil })...)
	for _, c := range group {
		entries = append(entries, c.entries...)
	}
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
