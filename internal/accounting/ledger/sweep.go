package ledger

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// change is a step in the supply of, or the demand for, one kind of GPU.
type change struct {
	at    fleet.Time
	kind  int32 // index into the sweep's kinds
	role  role
	share fleet.Share
}

type role uint8

const (
	supplyUp role = iota
	supplyDown
	demand
)

// held is demand that is not yet cut into changes, which take half as much again.
type held struct {
	span  fleet.Span
	share fleet.Share
	kind  int32
}

func appendDemand(changes []change, holds []held) []change {
	for _, h := range holds {
		changes = appendChanges(changes, h.kind, demand, h.share, h.span)
	}
	return changes
}

func appendChanges(changes []change, kind int32, r role, share fleet.Share, span fleet.Span) []change {
	if share == 0 || span.Empty() {
		return changes
	}
	return append(changes, change{span.From, kind, r, share}, change{span.To, kind, r, -share})
}

// balance is how one kind of GPU stands at an instant.
type balance struct{ capacity, unavailable, unallocated, oversold fleet.Share }

// lane follows one kind through a sweep.
type lane struct {
	kind   int32
	model  string // folded
	levels [3]fleet.Share
	now    balance
	shown  balance
	since  fleet.Time
}

// sweep walks changes in time order, sets demand against supply, and reports
// each stretch in which a kind's balance stays the same.
func sweep(changes []change, kinds []*kind, report func(*kind, balance, fleet.Span)) {
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	var lanes []*lane
	byKind := map[int32]*lane{}
	for _, c := range changes {
		if byKind[c.kind] == nil {
			byKind[c.kind] = &lane{kind: c.kind, model: fleet.Fold(kinds[c.kind].model)}
			lanes = append(lanes, byKind[c.kind])
		}
	}
	// Kinds are numbered in input order, on which no result may depend.
	slices.SortFunc(lanes, func(a, b *lane) int { return kinds[a.kind].compare(kinds[b.kind].kindKey) })

	for i, c := range changes {
		byKind[c.kind].levels[c.role] += c.share
		if i+1 < len(changes) && changes[i+1].at == c.at {
			continue
		}
		match(lanes)
		for _, l := range lanes {
			if l.now == l.shown {
				continue
			}
			if l.shown != (balance{}) {
				report(kinds[l.kind], l.shown, fleet.Span{From: l.since, To: c.at})
			}
			l.shown, l.since = l.now, c.at
		}
	}
}

// match serves demand from its own model first, then from any other, and from
// GPUs in service before those that are not. What is left is oversold.
func match(lanes []*lane) {
	for _, l := range lanes {
		up, down := l.levels[supplyUp], l.levels[supplyDown]
		l.now = balance{capacity: up + down, unavailable: down, unallocated: up, oversold: l.levels[demand]}
	}
	for _, pass := range [...]struct{ ownModel, inService bool }{{true, true}, {true, false}, {false, true}, {false, false}} {
		for _, wanting := range lanes {
			for _, giving := range lanes {
				if wanting.now.oversold == 0 {
					break
				}
				free := &giving.now.unavailable
				if pass.inService {
					free = &giving.now.unallocated
				}
				if !pass.ownModel || giving.model == wanting.model {
					taken := min(*free, wanting.now.oversold)
					*free -= taken
					wanting.now.oversold -= taken
				}
			}
		}
	}
}
