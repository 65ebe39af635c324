package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// replica is the log of events up to a position, as records. It is not safe for concurrent use.
type replica struct {
	books store.ReadOnlyBooks
	rules accounts.Rules

	position int64
	last     store.Entry // the one there
	all      fleet.Records
	places   []int32 // by version: 1 + its index among the records of its kind
	shared   fleet.Interner
	changed  bool // is set by any event that may change a job or a node
	hosts    fleet.HostBudget
	// impossible are the attempts that were taken in although they lie in the future. It is nil
	// until the log has an entry with a source.
	impossible map[*fleet.Attempt]bool

	// imports are the files that events came from, in order.
	imports []importedFile
	// withdrawals are by the source that they undo.
	withdrawals map[int64]withdrawal
	// tainted is set while the records have events of a source that was withdrawn.
	tainted bool
}

var errFarEnough = errors.New("the position is reached")

// follow reads the log up to a position. If that withdraws an import, it reads all again without it.
func (r *replica) follow(ctx context.Context, upTo int64) error {
	for {
		if err := r.read(ctx, upTo); err != nil || !r.tainted {
			return err
		}
		*r = replica{books: r.books, rules: r.rules, withdrawals: r.withdrawals, changed: true}
	}
}

func (r *replica) read(ctx context.Context, upTo int64) error {
	err := r.books.Events(ctx, fleet.AllAccounts(), r.position, func(entry store.Entry) error {
		if entry.Position > upTo {
			return errFarEnough
		}
		return r.add(entry)
	})
	if errors.Is(err, errFarEnough) {
		return nil
	}
	return err
}

func (r *replica) settledWith(derived fleet.Records) *fleet.Fleet {
	all := r.all
	all.Attempts, all.Nodes = slices.Clip(all.Attempts), slices.Clip(all.Nodes)
	if len(r.impossible) > 0 {
		all.Attempts = slices.DeleteFunc(slices.Clone(all.Attempts), func(a *fleet.Attempt) bool { return r.impossible[a] })
	}
	all.Append(derived)
	return fleet.Settle(all)
}

func (r *replica) add(entry store.Entry) error {
	// Entries with no source were never checked against the clock. The first entry with one tells
	// the time, so the months that were closed before it are read as they were.
	if r.impossible == nil && entry.Source.Number > 0 {
		r.impossible = r.all.Redate(fleet.Horizon(entry.Source.Received))
		r.changed = true
	}
	r.noteImport(entry)
	if _, isWithdrawn := r.withdrawals[entry.Source.Number]; isWithdrawn || entry.Event.Import != nil {
		r.position = entry.Position
		r.last = entry
		return nil
	}
	if err := r.all.Add(r.rules.Apply(entry.Event), &r.shared); err != nil {
		return fmt.Errorf("event at position %d: %w", entry.Position, err)
	}
	r.position = entry.Position
	r.last = entry
	r.all.Verdicts = nil
	// What is said of runs changes no job, and so needs no settling.
	if entry.Event.Kind == fleet.KindVerdict || entry.Event.Kind == fleet.KindLosses {
		return nil
	}

	for int64(len(r.places)) <= entry.Version {
		r.places = append(r.places, 0)
	}
	place := &r.places[entry.Version]
	var imported int32
	if entry.Source.File != "" {
		imported = int32(entry.Source.Number)
	}
	switch entry.Event.Kind {
	case fleet.KindJob:
		added := r.all.Attempts[len(r.all.Attempts)-1]
		r.hosts.Bound(added)
		added.Import = imported
		if *place != 0 {
			// An older dump may come after a newer one.
			if earlier := r.all.Attempts[*place-1]; earlier.Observed > added.Observed && !r.impossible[earlier] {
				r.all.Attempts[len(r.all.Attempts)-1] = earlier
			}
		}
		r.all.Attempts = keepOnce(r.all.Attempts, place)
	case fleet.KindPoint:
		r.hosts.BoundMark(&r.all.Marks[len(r.all.Marks)-1])
	case fleet.KindNode:
		r.hosts.KnowNode(entry.Event.ID)
		r.noteSighting(*place, imported)
		r.all.Nodes = keepOnce(r.all.Nodes, place)
	case fleet.KindOutage:
		r.all.Outages = keepOnce(r.all.Outages, place)
	case fleet.KindFault:
		r.all.Faults = keepOnce(r.all.Faults, place)
	case fleet.KindQueue:
		r.all.Queues = keepOnce(r.all.Queues, place)
	}
	r.changed = true
	return nil
}

// noteSighting gives the last node the earlier sightings of its version, which is at a place if there are any.
func (r *replica) noteSighting(place, imported int32) {
	node := &r.all.Nodes[len(r.all.Nodes)-1]
	sighting := fleet.Sighting{At: node.Observed, Import: imported}
	if place != 0 {
		node.Sightings = r.all.Nodes[place-1].Sightings
		node.Observed = max(node.Observed, r.all.Nodes[place-1].Observed)
	}
	if node.Listed {
		node.Sightings = append(node.Sightings, sighting)
	}
}

// keepOnce moves the last record to the place of its earlier sighting, if it
// has one, so that overlapping imports take no more memory.
func keepOnce[T any](list []T, place *int32) []T {
	last := len(list) - 1
	if *place == 0 {
		*place = int32(len(list))
		return list
	}
	list[*place-1] = list[last]
	return list[:last]
}
