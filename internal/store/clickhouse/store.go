// Package clickhouse is the sample store on a ClickHouse cluster.
//
// A write is one insert into each shard's journal. From there rows are merged into
// segments: partitions that never change, each with its hourly roll-up. A catalog
// lists the segments that count, so replacing some is one entry, whatever fails,
// and all else is debris that a sweep deletes. Queries group only the rows at times
// that the journal has too.
package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse/sqlguard"
)

// Store implements store.Samples.
type Store struct {
	store.SampleOptions
	*cluster
	identity  string
	term      int64
	claim     string
	owning    context.Context // ends when another server has opened the store
	supersede context.CancelCauseFunc
	engine    sqlguard.Engine
	hook      atomic.Pointer[store.DeletionHook]
	queries   chan struct{}

	commits    chan *commit
	stop       context.CancelFunc
	background context.Context // ends when the store closes
	running    sync.WaitGroup

	// Locks are taken in this order: maintaining, committing, mutex.
	maintaining chan struct{} // held while segments are made or deleted
	committing  sync.Mutex    // held while rows go to the journal
	mutex       sync.Mutex    // of all below, and of the tables
	schema      *sample.Schema
	tables      map[string]*table
	retention   store.Retention
	unsaved     map[string]int64 // the last change to each entry that is yet to be saved
	snapshots   map[*snapshot]bool
	sizes       sizes
	counter     int64
	generation  int64 // the journal's partition for new rows
	committed   int64 // the last sequence number of a write that has ended
}

type table struct {
	entry
	pending []*pending // oldest first
}

// Open opens the store at a URL, which docs/operating/scaling.md describes. All its hosts
// must answer, or the error is store.ErrUnavailable. A store that was opened there
// before acknowledges no write and deletes nothing from then on.
func Open(ctx context.Context, url string, options store.SampleOptions) (*Store, error) {
	address, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	s := &Store{
		SampleOptions: options.OrDefault(), tables: map[string]*table{}, unsaved: map[string]int64{}, snapshots: map[*snapshot]bool{},
		queries: make(chan struct{}, maxQueries), commits: make(chan *commit, maxWaitingWrites), maintaining: make(chan struct{}, 1),
	}
	s.owning, s.supersede = context.WithCancelCause(context.WithoutCancel(ctx))
	if s.cluster, err = connect(ctx, address); err != nil {
		return nil, fmt.Errorf("sample store: %w", err)
	}
	for _, step := range []func(context.Context) error{s.migrate, s.turnSyncingOn, s.describeEngine, s.load, s.measure} {
		if err := step(ctx); err != nil {
			s.close()
			return nil, fmt.Errorf("sample store: %w", err)
		}
	}
	s.background, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if s.running.Go(s.commitLoop); !s.AtRest {
		s.running.Go(s.choreLoop)
	}
	return s, nil
}

// Identity tells this store from any other, and from one that is made anew in its place.
func (s *Store) Identity() string { return s.identity }

// Owning ends once it is seen that another server has opened the store.
func (s *Store) Owning() context.Context { return s.owning }

// Close implements store.Samples. It does not wait for the cluster.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	s.close()
	return nil
}

// Tables implements store.Samples.
func (s *Store) Tables(_ context.Context, scope fleet.Scope) (*store.Catalog, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	catalog := &store.Catalog{Dialect: store.ClickHouse, Default: store.Retention{}.Or(s.retention)}
	for _, definition := range s.schema.Tables() {
		t := s.tables[definition.Name]
		info := store.TableInfo{
			Table: definition, Retention: t.Retention.Or(s.retention), Own: t.Retention,
			Rows: t.pendingRows(), Bytes: s.sizes.bytes[rawTable(t.ID)] + s.sizes.bytes[hourlyTable(t.ID)],
		}
		for _, seg := range t.Segments {
			info.Rows += seg.Rows
		}
		catalog.Tables = append(catalog.Tables, info)
	}
	return catalog, nil
}

// Usage implements store.Samples. Sizes are those of one replica, at the last sweep.
func (s *Store) Usage() store.Usage {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	usage := store.Usage{
		Tables: s.schema.Len(), Series: s.schema.Series(), JournalBytes: s.sizes.bytes["journal"], FreeBytes: s.sizes.free,
		WaitingWrites: len(s.commits), RunningQueries: len(s.queries),
	}
	for _, t := range s.tables {
		raw, hourly := rawTable(t.ID), hourlyTable(t.ID)
		usage.JournalRows += t.pendingRows()
		usage.Files += s.sizes.parts[raw] + s.sizes.parts[hourly]
		usage.RawBytes, usage.HourlyBytes = usage.RawBytes+s.sizes.bytes[raw], usage.HourlyBytes+s.sizes.bytes[hourly]
	}
	return usage
}

// Check implements store.Samples. ClickHouse checks its own parts as it reads them.
func (s *Store) Check(context.Context) ([]store.Damage, error) { return nil, nil }

// SetAside implements store.Samples. ClickHouse detaches its own damaged parts.
func (s *Store) SetAside(context.Context) ([]store.SetAside, error) { return nil, nil }

// BeforeDeleting implements store.Samples.
func (s *Store) BeforeDeleting(hook store.DeletionHook) { s.hook.Store(&hook) }

func (s *Store) announceDeletion(ctx context.Context, table string, times span) error {
	if hook := s.hook.Load(); hook != nil {
		return (*hook)(ctx, table, times.From, times.To)
	}
	return nil
}

func (s *Store) allTables() []*table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Collect(maps.Values(s.tables))
}

// find returns the table that SQL or writers call name.
func (s *Store) find(name string) (*table, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	definition, ok := s.schema.Find(name)
	if !ok {
		return nil, fmt.Errorf("%.80q: %w", name, store.ErrNoTable)
	}
	return s.tables[definition.Name], nil
}
