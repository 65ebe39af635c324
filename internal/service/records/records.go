// Package records owns the log of events about jobs, nodes, faults and queues. It checks what
// arrives, appends it, and keeps the log in memory as a settled fleet for every other service to read.
//
// It reads the records of every account. A correction can move a job between accounts, and shared
// cost is spread before any filter, so it is the ledger that limits an answer to its reader's accounts.
package records

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/store"
)

// Store is the part of the books that the service uses.
type Store interface {
	store.EventLog
	store.States
	store.ActivityReader
}

// Options configure a Service.
type Options struct {
	Store Store
	// Accounts are the rules that say which account a pod belongs to.
	Accounts accounts.Rules
	Clock    clock.Clock
	Audit    *audit.Log
	Log      *slog.Logger
	// OnAppend is told of each batch of events after it is stored.
	OnAppend func(store.Appended, iter.Seq[fleet.Event])
	// Checkpoints are positions in the log, in order. The first reading keeps the fleet as it was
	// at each of them, for Checkpoint.
	Checkpoints []int64
	// Preloaded, if it is set, was read under the same Accounts.
	Preloaded *Preloaded
}

// Service is safe for concurrent use.
type Service struct {
	options   Options
	processes processRecords
	last      atomic.Pointer[Snapshot]

	// importing is held from comparing a file with the books until it has been added to them.
	importing sync.Mutex

	// mutex guards the fields below it.
	mutex   sync.Mutex
	replica replica
	version int64
	derived fleet.Records
	settled *fleet.Fleet
	// checkpointsAhead are those that the reading has not reached yet.
	checkpointsAhead []int64
	checkpoints      map[int64]*fleet.Fleet
}

// Snapshot is the fleet as of a position in the log. It never changes.
type Snapshot struct {
	Fleet    *fleet.Fleet
	Position int64
	// Version changes whenever a job or a node may have changed.
	Version int64
	// Derived are the records in Fleet that were made from GPU processes, and are in no event.
	Derived fleet.Records

	imports     []Import
	withdrawals map[int64]Withdrawal
}

// Open upgrades the log if it is of an earlier release. The log is read when it is first needed.
func Open(ctx context.Context, options Options) (*Service, error) {
	s := &Service{
		options:          options,
		processes:        processRecords{activity: options.Store},
		replica:          replica{log: options.Store, rules: options.Accounts},
		checkpointsAhead: options.Checkpoints,
		checkpoints:      map[int64]*fleet.Fleet{},
	}
	if err := s.addCoverageOfOldLists(ctx); err != nil {
		return nil, fmt.Errorf("upgrading the books: %w", err)
	}
	s.adopt(ctx, options.Preloaded)
	s.options.Preloaded = nil
	return s, nil
}

// Fleet returns the fleet as of every write that was acknowledged.
func (s *Service) Fleet(ctx context.Context) (*fleet.Fleet, error) {
	snapshot, err := s.Latest(ctx)
	if err != nil {
		return nil, err
	}
	return snapshot.Fleet, nil
}

// Last returns the most recent snapshot without waiting. It is nil until the log has been read.
func (s *Service) Last() *Snapshot { return s.last.Load() }

// LatestWithin is Latest for a caller that can wait only so long, and otherwise makes do with Last.
func (s *Service) LatestWithin(ctx context.Context, wait time.Duration) *Snapshot {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = s.Latest(ctx) // Callers that need the latest snapshot report the error.
	}()
	select {
	case <-done:
	case <-time.After(wait):
	}
	return s.Last()
}

// Latest reads what is new in the log, and returns a snapshot with every write that was acknowledged.
func (s *Service) Latest(ctx context.Context) (*Snapshot, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()

	// A feed says that all events up to some time are stored, so it has to be read before them.
	feeds, err := s.readFeeds(ctx)
	if err != nil {
		return nil, errs.Reading(err)
	}
	for len(s.checkpointsAhead) > 0 {
		position := s.checkpointsAhead[0]
		if err := s.advanceTo(ctx, position); err != nil {
			return nil, errs.Reading(err)
		}
		s.checkpoints[position] = s.settled
		s.checkpointsAhead = s.checkpointsAhead[1:]
	}
	if err := s.advanceTo(ctx, endOfLog); err != nil {
		return nil, errs.Reading(err)
	}

	// A running job lasts as long as its cluster's feed says, so a newer feed changes jobs too.
	if last := s.Last(); last != nil && !slices.EqualFunc(last.Fleet.Feeds, feeds, isSameFeed) {
		s.version++
	}
	snapshot := &Snapshot{
		Fleet:       s.settled.WithFeeds(feeds, s.options.Clock.Now()),
		Position:    s.replica.position,
		Version:     s.version,
		Derived:     s.derived,
		imports:     slices.Clip(s.replica.imports),
		withdrawals: s.replica.withdrawals,
	}
	s.last.Store(snapshot)
	return snapshot, nil
}

func isSameFeed(a, b fleet.Feed) bool { return a.Cluster == b.Cluster && a.Seen == b.Seen }

// advanceTo reads the log up to a position, and brings the settled fleet up to date with it.
func (s *Service) advanceTo(ctx context.Context, position int64) error {
	if err := s.replica.follow(ctx, position); err != nil {
		return err
	}
	if s.settled == nil || s.replica.changed || s.processes.isStale() {
		if err := s.settle(ctx); err != nil {
			return err
		}
	} else {
		newLosses := s.replica.records.Losses[len(s.settled.Losses):]
		s.settled = s.settled.WithLosses(newLosses)
	}
	// This drops the losses that later ones have superseded.
	s.replica.records.Losses = slices.Clip(s.settled.Losses)
	return nil
}

// settle works the whole fleet out again. Records from processes fill only the time that the
// schedulers' records leave open, so those have to be settled first.
func (s *Service) settle(ctx context.Context) error {
	settled := s.replica.settleWith(fleet.Records{})
	derived, err := s.processes.derive(ctx, settled, s.options.Clock.Now())
	if err != nil {
		return err
	}
	if len(derived.Attempts) > 0 || len(derived.Nodes) > 0 {
		settled = s.replica.settleWith(derived)
	}
	s.settled = settled
	s.derived = derived
	s.version++
	s.replica.changed = false
	return nil
}

// Checkpoint returns the fleet as it was at one of Options.Checkpoints, once Latest has succeeded.
func (s *Service) Checkpoint(position int64) *fleet.Fleet {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.checkpoints[position]
}

// ReleaseCheckpoints frees the memory of the fleets that Checkpoint returns.
func (s *Service) ReleaseCheckpoints() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	clear(s.checkpoints)
}

// Accounts returns the rules that say which account a pod belongs to.
func (s *Service) Accounts() accounts.Rules { return s.options.Accounts }
