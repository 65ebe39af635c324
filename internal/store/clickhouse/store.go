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
//
// Its locks are taken in this order: maintaining, committing, mutex.
type Store struct {
	store.SampleOptions
	*cluster
	identity     string
	engine       sqlguard.Engine
	deletionHook atomic.Pointer[store.DeletionHook]

	term int64
	// claim is the name of the catalog entry with which this server claimed its term.
	claim string
	// owning is cancelled by supersede, once another server is seen to have opened the store.
	owning    context.Context
	supersede context.CancelCauseFunc

	// querySlots is a semaphore for users' queries, and writes is the queue of commitLoop.
	querySlots chan struct{}
	writes     chan *pendingWrite

	// background is cancelled by stop when the store closes. Close then waits for running.
	background context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup

	// maintaining is held while segments are made or deleted. It is a channel so that a wait can be cancelled.
	maintaining chan struct{}
	// committing is held while rows are inserted into the journal.
	committing sync.Mutex

	// mutex guards the fields below, and the tables.
	mutex            sync.Mutex
	schema           *sample.Schema
	tables           map[string]*table
	defaultRetention store.Retention
	// unsaved has the number of the latest change to each catalog entry that is yet to be saved.
	unsaved map[string]int64
	// snapshots are those that are being read. The sweep deletes nothing that they refer to.
	snapshots map[*snapshot]bool
	sizes     sizes
	// counter is the last number that was given out, as an id, a generation or a row's sequence number.
	counter int64
	// generation is the journal's partition for new rows.
	generation int64
	// committedSeq is the last sequence number of the last write that has ended.
	committedSeq int64
}

// table is the state of one sample table.
type table struct {
	entry
	// pending describes its rows in the journal, oldest generation first.
	pending []*pendingRows
}

// Open opens the store at a clickhouse:// URL. All its hosts must answer, or the error is
// store.ErrUnavailable. Any Store that was opened there earlier stops writing and deleting.
func Open(ctx context.Context, url string, options store.SampleOptions) (*Store, error) {
	address, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	cluster, err := connect(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("sample store: %w", err)
	}
	s := &Store{
		SampleOptions: options.OrDefault(),
		cluster:       cluster,
		querySlots:    make(chan struct{}, maxQueries),
		writes:        make(chan *pendingWrite, maxWaitingWrites),
		maintaining:   make(chan struct{}, 1),
		tables:        map[string]*table{},
		unsaved:       map[string]int64{},
		snapshots:     map[*snapshot]bool{},
	}
	s.owning, s.supersede = context.WithCancelCause(context.WithoutCancel(ctx))
	steps := []func(context.Context) error{s.migrate, s.turnSyncingOn, s.describeEngine, s.load, s.measure}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			s.disconnect()
			return nil, fmt.Errorf("sample store: %w", err)
		}
	}

	s.background, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(s.commitLoop)
	if !s.AtRest {
		s.running.Go(s.maintenanceLoop)
	}
	return s, nil
}

// Identity returns a random text that tells this store from any other, even from a new one in the same database.
func (s *Store) Identity() string { return s.identity }

// Owning returns a context that ends once another server is seen to have opened the store.
func (s *Store) Owning() context.Context { return s.owning }

// Close implements store.Samples. It does not wait for the cluster.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	s.disconnect()
	return nil
}

// Tables implements store.Samples.
func (s *Store) Tables(_ context.Context, scope fleet.Scope) (*store.Catalog, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	catalog := &store.Catalog{Dialect: store.ClickHouse, Default: store.Retention{}.Or(s.defaultRetention)}
	for _, definition := range s.schema.Tables() {
		t := s.tables[definition.Name]
		info := store.TableInfo{
			Table:     definition,
			Retention: s.retentionOf(t),
			Own:       t.Retention,
			Rows:      t.pendingRowCount(),
			Bytes:     s.sizes.bytes[rawTable(t.ID)] + s.sizes.bytes[hourlyTable(t.ID)],
		}
		for _, seg := range t.Segments {
			info.Rows += seg.Rows
		}
		catalog.Tables = append(catalog.Tables, info)
	}
	return catalog, nil
}

// Usage implements store.Samples. Sizes count one replica of each shard, as of the last sweep.
func (s *Store) Usage() store.Usage {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	usage := store.Usage{
		Tables:         s.schema.Len(),
		Series:         s.schema.Series(),
		JournalBytes:   s.sizes.bytes[journalTable],
		FreeBytes:      s.sizes.free,
		WaitingWrites:  len(s.writes),
		RunningQueries: len(s.querySlots),
	}
	for _, t := range s.tables {
		raw, hourly := rawTable(t.ID), hourlyTable(t.ID)
		usage.JournalRows += t.pendingRowCount()
		usage.Files += s.sizes.parts[raw] + s.sizes.parts[hourly]
		usage.RawBytes += s.sizes.bytes[raw]
		usage.HourlyBytes += s.sizes.bytes[hourly]
	}
	return usage
}

// Check implements store.Samples. It does nothing, since ClickHouse checks its own parts as it reads them.
func (s *Store) Check(context.Context) ([]store.Damage, error) { return nil, nil }

// SetAside implements store.Samples. It does nothing, since ClickHouse detaches its own damaged parts.
func (s *Store) SetAside(context.Context) ([]store.SetAside, error) { return nil, nil }

// BeforeDeleting implements store.Samples.
func (s *Store) BeforeDeleting(hook store.DeletionHook) { s.deletionHook.Store(&hook) }

func (s *Store) announceDeletion(ctx context.Context, table string, times span) error {
	hook := s.deletionHook.Load()
	if hook == nil {
		return nil
	}
	return (*hook)(ctx, table, times.From, times.To)
}

func (s *Store) allTables() []*table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Collect(maps.Values(s.tables))
}

func (s *Store) definitions() []sample.Table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.schema.Tables()
}

// findTable returns the table that SQL or writers call name.
func (s *Store) findTable(name string) (*table, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	definition, ok := s.schema.Find(name)
	if !ok {
		return nil, fmt.Errorf("%.80q: %w", name, store.ErrNoTable)
	}
	return s.tables[definition.Name], nil
}

// retentionOf returns the retention that applies to a table. The caller holds the mutex.
func (s *Store) retentionOf(t *table) store.Retention { return t.Retention.Or(s.defaultRetention) }

// filter returns a new slice with the items that are wanted.
func filter[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}
