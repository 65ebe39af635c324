// Package columnar is the embedded sample store. Writes go to a journal in
// SQLite, and from there to sorted Parquet files. DuckDB reads those, in
// processes of its own, so that no query can harm the server.
package columnar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Store implements store.Samples.
type Store struct {
	store.SampleOptions
	dir     string
	db      *sqlitefile.DB
	queries *sandbox.Pool
	hook    atomic.Pointer[store.DeletionHook]

	commits     chan *commit
	flushWanted chan struct{}
	stop        context.CancelFunc
	background  context.Context // ends when the store closes
	running     sync.WaitGroup

	// Locks are taken in this order: a table's compacting and flushing,
	// committing, the database's writer, mutex.
	committing sync.Mutex
	mutex      sync.Mutex // of all below, and of the tables' fields
	schema     *sample.Schema
	tables     map[string]*table
	retention  store.Retention
	lastID     int64 // of a table or a part
	journal    int64 // the weight of all records
}

// table is what is stored of one table.
type table struct {
	id        int64
	name      string
	retention store.Retention
	// version counts changes to the definition, of which saved are in the catalog.
	version, saved int
	dropped        bool

	compacting sync.Mutex // held while parts are merged or removed
	flushing   sync.Mutex // held while records are read or turned into parts
	frontier   *frontier  // guarded by flushing; nil until it is needed
	records    []record   // oldest first
	weight     int64      // of those
	parts      []*stored  // by position
}

// Open opens the store in dir. The caller sees to it that no other process does.
func Open(ctx context.Context, dir string, options store.SampleOptions) (*Store, error) {
	if !sandbox.Available {
		return nil, store.ErrNoSamples
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		SampleOptions: options.OrDefault(), dir: dir, tables: map[string]*table{},
		commits: make(chan *commit, maxWaitingWrites), flushWanted: make(chan struct{}, 1),
	}
	if err := s.load(ctx); err != nil {
		return nil, fmt.Errorf("sample store %s: %w", dir, err)
	}
	s.queries = sandbox.NewPool(dir, tablesDir, options.QueryLimits, s.scratchRoot)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.background = ctx
	s.running.Go(func() { s.commitLoop(ctx) })
	if !s.AtRest {
		s.running.Go(func() { s.repeat(ctx, "moving samples to files", s.flushWanted, s.flushDue) })
		s.running.Go(func() { s.repeat(ctx, "compacting samples", nil, s.compactDue) })
		s.running.Go(func() { s.scrubLoop(ctx) })
	}
	return s, nil
}

const chorePeriod = 10 * time.Second

// repeat does a chore now and then, and when it is wanted. After a failure, which
// is most likely a full disk, it waits for the next time.
func (s *Store) repeat(ctx context.Context, doing string, wanted <-chan struct{}, chore func(context.Context) error) {
	ticker := time.NewTicker(chorePeriod)
	defer ticker.Stop()
	for wake := wanted; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-wake:
		}
		wake = wanted
		if err := chore(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error(doing, "error", err)
			wake = nil
		}
	}
}

// Close implements store.Samples. What is in the journal stays there.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	s.queries.Close()
	return errors.Join(s.db.Close(), os.RemoveAll(filepath.Join(s.dir, scratchDir)))
}

// all returns the tables that have anything stored.
func (s *Store) all() []*table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	tables := make([]*table, 0, len(s.tables))
	for _, t := range s.tables {
		tables = append(tables, t)
	}
	return tables
}

// Tables implements store.Samples.
func (s *Store) Tables(_ context.Context, scope fleet.Scope) (*store.Catalog, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	catalog := &store.Catalog{Dialect: store.DuckDB, Default: s.retentionOf(&table{})}
	for _, definition := range s.schema.Tables() {
		t := cmp.Or(s.tables[definition.Name], &table{})
		info := store.TableInfo{Table: definition, Retention: s.retentionOf(t), Own: t.retention, Rows: rowsIn(t.records)}
		for _, p := range t.parts {
			if info.Bytes += p.rawBytes + p.hourlyBytes; p.hasRaw() {
				info.Rows += p.rows
			}
		}
		catalog.Tables = append(catalog.Tables, info)
	}
	return catalog, nil
}

// Usage implements store.Samples.
func (s *Store) Usage() store.Usage {
	usage := store.Usage{WaitingWrites: len(s.commits), RunningQueries: s.queries.Running(), JournalBytes: s.journalBytes()}
	usage.FreeBytes, _ = sqlitefile.DiskSpace(s.dir)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	usage.Tables, usage.Series = s.schema.Len(), s.schema.Series()
	for _, t := range s.tables {
		usage.JournalRows += rowsIn(t.records)
		for _, p := range t.parts {
			usage.Files += len(p.files())
			usage.Damaged = append(usage.Damaged, p.damages()...)
			usage.RawBytes, usage.HourlyBytes = usage.RawBytes+p.rawBytes, usage.HourlyBytes+p.hourlyBytes
		}
	}
	return usage
}
