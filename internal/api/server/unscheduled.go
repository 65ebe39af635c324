package server

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// unscheduled makes records of what agents see on a node, for the time that no scheduler's records
// cover there. They are never stored, so they go away when such records come.
type unscheduled struct {
	books store.Books

	mutex sync.Mutex
	// nodes has each that an agent has watched. It is nil until it is needed.
	nodes   map[string]*watchedNode
	changed bool
	// ahead is set while the last samples speak for a time that has not yet come.
	ahead  bool
	shared fleet.Interner
}

type watchedNode struct {
	// gaps is the time that no scheduler covers, and loaded the time that tenancy has.
	gaps, loaded fleet.Spans
	tenancy      *activity.Tenancy
}

var allTime = fleet.Span{From: fleet.NoTime, To: fleet.Forever}

func (u *unscheduled) saved(hours []activity.Hour) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for i := 0; i < len(hours) && u.nodes != nil; i++ {
		hour := &hours[i]
		switch node := u.nodes[hour.Node]; {
		case node == nil && hour.Watched():
			u.nodes[hour.Node] = &watchedNode{gaps: fleet.Spans{allTime}}
			u.changed = true
		case node != nil && len(node.loaded.Within(hour.Span())) > 0:
			node.tenancy.Put(*hour)
			u.changed = u.changed || len(node.gaps.Within(hour.Span())) > 0
		}
	}
}

// concerns reports whether the latest samples of a node could change the records.
func (u *unscheduled) concerns(name string, byAgent bool) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	node := u.nodes[name]
	return byAgent && (node == nil || len(node.gaps) > 0 && node.gaps[len(node.gaps)-1].To == fleet.Forever)
}

// stale reports whether records would give another answer for the same scheduled ones.
func (u *unscheduled) stale() bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.changed || u.ahead
}

func (u *unscheduled) records(ctx context.Context, scheduled *fleet.Fleet, now fleet.Time) (derived fleet.Records, _ error) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.nodes == nil {
		names, err := u.books.WatchedNodes(ctx, fleet.AllAccounts())
		if err != nil {
			return derived, err
		}
		u.nodes = map[string]*watchedNode{}
		for _, name := range names {
			u.nodes[name] = &watchedNode{}
		}
	}

	hosts := activity.ScheduledHosts(scheduled, slices.Collect(maps.Keys(u.nodes)))
	ahead := false
	for name, node := range u.nodes {
		if name == "" {
			continue
		}
		host := hosts[fleet.HostKey(name)]
		node.gaps = host.Covered.GapsIn(allTime)
		if err := u.load(ctx, name, node); err != nil {
			return derived, err
		}
		derived.Append(host.Outside(node.tenancy.Records(now, &u.shared)))
		ahead = ahead || len(node.gaps.Within(fleet.Span{From: now, To: node.tenancy.Until()})) > 0
	}
	u.changed = false
	u.ahead = ahead
	return activity.WithoutOverlap(derived, scheduled), nil
}

// load reads the hours of a node's gaps, unless it has them.
func (u *unscheduled) load(ctx context.Context, name string, node *watchedNode) error {
	isMissing := func(gap fleet.Span) bool { return len(node.loaded.GapsIn(gap)) > 0 }
	if node.tenancy != nil && !slices.ContainsFunc(node.gaps, isMissing) {
		return nil
	}
	tenancy := &activity.Tenancy{Node: name}
	spans := fleet.Union(slices.Clone(node.gaps), fleet.Day)
	for _, span := range spans {
		err := u.books.Activity(ctx, fleet.AllAccounts(), store.ActivityQuery{Node: &name, Span: span}, func(hour activity.Hour) error {
			tenancy.Put(hour)
			return nil
		})
		if err != nil {
			return err
		}
	}
	node.tenancy = tenancy
	node.loaded = spans
	return nil
}
