package server

import (
	"context"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/activity"
	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/store"
)

// unscheduled makes records of what agents see on the nodes that no scheduler's record
// names. They are never stored, so they go away when such a record comes.
type unscheduled struct {
	books store.Books

	mutex sync.Mutex
	// tenancies has each node that an agent has watched; nil until it is needed.
	tenancies map[string]*activity.Tenancy
	changed   bool
	// ahead is set while the last samples speak for a time that has not yet come.
	ahead bool

	named, lists            map[string]bool // fleet.HostKeys, and the host lists that they came from
	attempts, listed, marks int             // the records that were looked at for those
	shared                  fleet.Interner
}

func (u *unscheduled) saved(hours []activity.Hour) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for i := 0; i < len(hours) && u.tenancies != nil; i++ {
		hour := &hours[i]
		if t := u.tenancies[hour.Node]; t != nil {
			t.Put(*hour)
			u.changed = true
		} else if hour.Watched() {
			u.tenancies[hour.Node], u.changed = nil, u.changed || !u.named[fleet.HostKey(hour.Node)]
		}
	}
}

// concerns reports whether samples of a node could change the records.
func (u *unscheduled) concerns(node string, byAgent bool) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return byAgent && !u.named[fleet.HostKey(node)]
}

// noteNames relies on records only ever being added at the end.
func (u *unscheduled) noteNames(scheduled fleet.Records) {
	if u.named == nil {
		u.named, u.lists = map[string]bool{}, map[string]bool{}
	}
	const maxLists = 1 << 16
	note := func(list string) {
		if !u.lists[list] {
			if len(u.lists) == maxLists {
				clear(u.lists)
			}
			for _, host := range activity.HostKeys(list) {
				u.named[host] = true
			}
			u.lists[list] = true
		}
	}
	for _, a := range scheduled.Attempts[u.attempts:] {
		note(a.Nodes)
	}
	for _, mark := range scheduled.Marks[u.marks:] {
		note(mark.Nodes)
	}
	for _, node := range scheduled.Nodes[u.listed:] {
		u.named[fleet.HostKey(node.Name)] = true
	}
	u.attempts, u.listed, u.marks = len(scheduled.Attempts), len(scheduled.Nodes), len(scheduled.Marks)
}

// stale reports whether records would give another answer for the same scheduled ones.
func (u *unscheduled) stale() bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.changed || u.ahead
}

func (u *unscheduled) records(ctx context.Context, scheduled fleet.Records, now fleet.Time) (derived fleet.Records, _ error) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.tenancies == nil {
		nodes, err := u.books.WatchedNodes(ctx, fleet.AllAccounts())
		if err != nil {
			return derived, err
		}
		u.tenancies = map[string]*activity.Tenancy{}
		for _, node := range nodes {
			u.tenancies[node] = nil
		}
	}
	if len(u.tenancies) > 0 {
		u.noteNames(scheduled)
	}
	ahead := false
	for node, t := range u.tenancies {
		if u.named[fleet.HostKey(node)] || node == "" {
			u.tenancies[node] = nil
			continue
		} else if t == nil {
			t = &activity.Tenancy{Node: node}
			query := store.ActivityQuery{Node: &node, Span: fleet.Span{From: fleet.NoTime, To: fleet.Forever}}
			if err := u.books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error { t.Put(hour); return nil }); err != nil {
				return derived, err
			}
			u.tenancies[node] = t
		}
		derived.Append(t.Records(now, &u.shared))
		ahead = ahead || t.Until() > now
	}
	u.changed, u.ahead = false, ahead
	return withoutOverlap(derived, scheduled), nil
}

// withoutOverlap leaves out what the scheduler's records may count already.
func withoutOverlap(derived, scheduled fleet.Records) fleet.Records {
	// Beside jobs on nodes that no list has, some capacity would look like all of it.
	if len(scheduled.Nodes) == 0 && len(scheduled.Attempts)+len(scheduled.Marks) > 0 || slices.ContainsFunc(scheduled.Nodes, func(n fleet.Node) bool { return n.Unnamed }) {
		derived.Nodes = nil
	}
	// A record that names no node can still be of a job or a pod that the agent saw.
	unrecorded := map[string]bool{}
	for _, a := range derived.Attempts {
		unrecorded[a.Name] = true
	}
	for i := 0; i < len(scheduled.Attempts) && len(unrecorded) > 0; i++ {
		if a := scheduled.Attempts[i]; a.Nodes == "" && a.Start.Known() {
			delete(unrecorded, a.ID)
			delete(unrecorded, a.Alias)
		}
	}
	derived.Attempts = slices.DeleteFunc(derived.Attempts, func(a *fleet.Attempt) bool { return !unrecorded[a.Name] })
	return derived
}
