package records

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// endOfLog is a position that no log reaches.
const endOfLog = math.MaxInt64

// errStop ends a visit of the log early.
var errStop = errors.New("enough of the log was read")

// replica holds the log of events up to a position, as records. It is not safe for concurrent use.
type replica struct {
	log   store.EventReader
	rules accounts.Rules

	position  int64
	lastEntry store.Entry
	records   fleet.Records
	// slots says where the record of each version is: 1 + its index among the records of its kind,
	// or 0 if the version has not been seen.
	slots    []int32
	interner fleet.Interner
	hosts    fleet.HostBudget
	// changed is set by any event that may change a job or a node.
	changed bool
	// inTheFuture are attempts that an earlier release accepted although they are dated in the future.
	// It is nil until the log has an entry with a source.
	inTheFuture map[*fleet.Attempt]bool

	// imports are the files that events came from, in order.
	imports []Import
	// withdrawals are keyed by the number of the import that they undo.
	withdrawals map[int64]Withdrawal
	// hasWithdrawnEvents is set while the records include events of an import that was since withdrawn.
	hasWithdrawnEvents bool
}

// follow reads the log up to a position. If it finds that an import was withdrawn, it starts again
// from the beginning and skips that import.
func (r *replica) follow(ctx context.Context, upTo int64) error {
	for {
		if err := r.read(ctx, upTo); err != nil {
			return err
		}
		if !r.hasWithdrawnEvents {
			return nil
		}
		*r = replica{log: r.log, rules: r.rules, withdrawals: r.withdrawals, changed: true}
	}
}

func (r *replica) read(ctx context.Context, upTo int64) error {
	err := r.log.Events(ctx, fleet.AllAccounts(), r.position, func(entry store.Entry) error {
		if entry.Position > upTo {
			return errStop
		}
		return r.add(entry)
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

// settleWith settles the records together with some that are not in the log.
func (r *replica) settleWith(unlogged fleet.Records) *fleet.Fleet {
	all := r.records
	all.Attempts = slices.Clip(all.Attempts)
	all.Nodes = slices.Clip(all.Nodes)
	if len(r.inTheFuture) > 0 {
		all.Attempts = slices.DeleteFunc(slices.Clone(all.Attempts), func(attempt *fleet.Attempt) bool {
			return r.inTheFuture[attempt]
		})
	}
	all.Append(unlogged)
	return fleet.Settle(all)
}

func (r *replica) add(entry store.Entry) error {
	// Entries with no source were never checked against the clock. The first entry with a source
	// tells the time, so the months that were closed before it are still read as they were then.
	if r.inTheFuture == nil && entry.Source.Number > 0 {
		r.inTheFuture = r.records.RepairFutureDates(fleet.Horizon(entry.Source.Received))
		r.changed = true
	}
	r.trackImports(entry)

	if counts(entry, r.withdrawals) {
		if err := r.records.Add(r.rules.Apply(entry.Event), &r.interner); err != nil {
			return fmt.Errorf("event at position %d: %w", entry.Position, err)
		}
		r.records.Verdicts = nil // Nothing is drawn from them.
		if affectsJobs(entry.Event.Kind) {
			r.mergeLastRecord(entry)
			r.changed = true
		}
	}
	r.position = entry.Position
	r.lastEntry = entry
	return nil
}

// counts reports whether an entry is a record, as opposed to a note about an import, and has not been withdrawn.
func counts(entry store.Entry, withdrawals map[int64]Withdrawal) bool {
	_, isWithdrawn := withdrawals[entry.Source.Number]
	return !isWithdrawn && entry.Event.Import == nil
}

// affectsJobs is false for events about training runs, which need no settling.
func affectsJobs(kind string) bool { return kind != fleet.KindVerdict && kind != fleet.KindLosses }

// mergeLastRecord finishes the record that entry has just added. If its version was seen before, the
// two are merged, so that overlapping imports take no more memory.
func (r *replica) mergeLastRecord(entry store.Entry) {
	for int64(len(r.slots)) <= entry.Version {
		r.slots = append(r.slots, 0)
	}
	slot := &r.slots[entry.Version]
	var importNumber int32
	if entry.Source.File != "" {
		importNumber = int32(entry.Source.Number)
	}

	switch entry.Event.Kind {
	case fleet.KindJob:
		r.finishLastAttempt(*slot, importNumber)
		r.records.Attempts = moveLastToSlot(r.records.Attempts, slot)
	case fleet.KindPoint:
		r.hosts.LimitPointReport(&r.records.PointReports[len(r.records.PointReports)-1])
	case fleet.KindNode:
		r.hosts.AddKnownNode(entry.Event.ID)
		r.finishLastNode(*slot, importNumber)
		r.records.Nodes = moveLastToSlot(r.records.Nodes, slot)
	case fleet.KindOutage:
		r.records.Outages = moveLastToSlot(r.records.Outages, slot)
	case fleet.KindFault:
		r.records.Faults = moveLastToSlot(r.records.Faults, slot)
	case fleet.KindQueue:
		r.records.Queues = moveLastToSlot(r.records.Queues, slot)
	}
}

// finishLastAttempt keeps the sighting that was observed later, since an old dump may be imported after a new one.
func (r *replica) finishLastAttempt(slot, importNumber int32) {
	last := len(r.records.Attempts) - 1
	added := r.records.Attempts[last]
	r.hosts.LimitAttempt(added)
	added.Import = importNumber
	if slot == 0 {
		return
	}
	known := r.records.Attempts[slot-1]
	if known.Observed > added.Observed && !r.inTheFuture[known] {
		r.records.Attempts[last] = known
	}
}

// finishLastNode gives the node all the sightings of its version, this one included.
func (r *replica) finishLastNode(slot, importNumber int32) {
	node := &r.records.Nodes[len(r.records.Nodes)-1]
	sighting := fleet.Sighting{At: node.Observed, Import: importNumber}
	if slot != 0 {
		known := &r.records.Nodes[slot-1]
		node.Sightings = known.Sightings
		node.Observed = max(node.Observed, known.Observed)
	}
	if node.Listed {
		node.Sightings = append(node.Sightings, sighting)
	}
}

// moveLastToSlot overwrites the record in a slot with the last one. An empty slot is pointed at the last record.
func moveLastToSlot[T any](list []T, slot *int32) []T {
	if *slot == 0 {
		*slot = int32(len(list))
		return list
	}
	last := len(list) - 1
	list[*slot-1] = list[last]
	return list[:last]
}
