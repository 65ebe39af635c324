package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	maxWaitingWrites = 4096
	maxCommitRows    = 200_000
	// commitPeriod spaces inserts, each of which makes a part that ClickHouse must merge.
	commitPeriod = 40 * time.Millisecond
)

// commit is one write on its way to the journal.
type commit struct {
	rows    []journalRow
	arrived int64
	first   int64 // the sequence number of the first row
	done    chan error
}

var errClosed = fmt.Errorf("%w (it is closed)", store.ErrUnavailable)

// Write implements store.Samples. It does not return early when ctx ends, since
// its caller may count on the rows being there, or not, by then.
func (s *Store) Write(_ context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if s.owning.Err() != nil {
		return nil, nil, ErrSuperseded
	} else if len(s.commits) == cap(s.commits) {
		return nil, nil, store.ErrBusy
	}
	now := s.Now()
	taken, rejected, encoders := s.admit(rows, now)
	if len(taken) == 0 {
		return nil, rejected, nil
	}
	c := &commit{rows: make([]journalRow, len(taken)), arrived: now.UnixNano(), done: make(chan error, 1)}
	for i := range taken {
		c.rows[i] = encoders[taken[i].Table].encode(&taken[i])
	}
	select {
	case s.commits <- c:
	case <-s.background.Done():
	}
	select {
	case err := <-c.done:
		if err != nil {
			return nil, nil, err
		}
		return taken, rejected, nil
	case <-s.background.Done():
		s.committing.Lock() // the strings of the rows are the caller's, and may be being read
		defer s.committing.Unlock()
		return nil, nil, errClosed
	}
}

func (s *Store) admit(rows []sample.Row, now time.Time) (taken []sample.Row, rejected []sample.Rejection, encoders map[string]*encoder) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	taken, rejected, changed := s.schema.Admit(rows, now)
	for name := range changed {
		s.follow(name)
	}
	encoders = map[string]*encoder{}
	for i := range taken {
		if name := taken[i].Table; encoders[name] == nil {
			encoders[name] = newEncoder(s.tables[name])
		}
	}
	return taken, rejected, encoders
}

// commitLoop gives all the writes that are waiting one insert on each shard.
func (s *Store) commitLoop() {
	for {
		var group []*commit
		select {
		case <-s.background.Done():
			return
		case c := <-s.commits:
			group = append(group, c)
		}
		for rows := len(group[0].rows); rows < maxCommitRows && len(s.commits) > 0; rows += len(group[len(group)-1].rows) {
			group = append(group, <-s.commits)
		}
		pause := time.After(commitPeriod)
		err := s.commit(s.background, group)
		for n := len(s.commits); err != nil && n > 0; n-- { // or each would wait out the time limit in turn
			group = append(group, <-s.commits)
		}
		for _, c := range group {
			c.done <- err
		}
		<-pause
	}
}

func (s *Store) commit(ctx context.Context, group []*commit) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if ctx.Err() != nil {
		return errClosed
	}
	// No row may be stored before the columns that it refers to.
	if err := s.save(ctx); err != nil {
		return err
	}
	generation, last := s.number(group)
	err := onEach(s.writers(), func(h *host) error {
		goesHere := func(row journalRow) bool { return s.writerOf(row.series) == h }
		if !slices.ContainsFunc(group, func(c *commit) bool { return slices.ContainsFunc(c.rows, goesHere) }) {
			return nil
		}
		return s.insert(ctx, h, "journal", journalColumns, func(batch driver.Batch) (err error) {
			for _, c := range group {
				for i := 0; i < len(c.rows) && err == nil; i++ {
					if goesHere(c.rows[i]) {
						err = c.rows[i].appendTo(batch, generation, c.first+int64(i), c.arrived)
					}
				}
			}
			return err
		})
	})
	s.mutex.Lock()
	s.committed = last
	s.mutex.Unlock()
	if err != nil {
		return err
	}
	return s.checkTerm(ctx)
}

// number gives rows their order, and notes them as pending: even a write that fails may leave some.
func (s *Store) number(group []*commit) (generation, last int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, c := range group {
		c.first, s.counter = s.counter+1, s.counter+int64(len(c.rows))
		for i := range c.rows {
			row := &c.rows[i]
			row.table.note(s.generation, 1, span{row.time, row.time + 1}, span{c.arrived, c.arrived + 1})
		}
	}
	return s.generation, s.counter
}
