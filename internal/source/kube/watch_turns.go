package kube

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// turn follows a claim that pods may share. Its GPUs count once: the pod that was bound
// first pays until it ends, and then the next. Each turn is an attempt, whose id is
// the claim's path and the pod's UID.
type turn struct {
	pods   map[string]*fleet.Attempt // by UID
	holder *fleet.Attempt
	free   fleet.Time // when the last turn ended
}

func (f *follower) turnOf(path string) *turn {
	if f.turns[path] == nil {
		// Whatever ended before this was billed then.
		f.turns[path] = &turn{pods: map[string]*fleet.Attempt{}, free: f.resumed}
	}
	return f.turns[path]
}

func (f *follower) resumeTurns() {
	f.resumed = f.log.Seen()
	for a := range f.log.Live() {
		if at := strings.LastIndexByte(a.ID, '/'); at > 0 && a.Start.Known() {
			f.turnOf(a.ID[:at]).holder = a
		}
	}
}

func (f *follower) queueUp(path string, pod *fleet.Attempt) { f.turnOf(path).pods[pod.ID] = pod }

func (f *follower) takeTurns(path string) {
	t := f.turns[path]
	put := func(pod *fleet.Attempt, start fleet.Time, grant *fleet.Grant) *fleet.Attempt {
		a, course := *pod, *pod.Course
		if a.ID, a.Course, a.Start, a.Grant = path+"/"+pod.ID, &course, start, grant; a.Status != fleet.Open {
			a.End = max(a.End, start)
		}
		f.log.Put(&a)
		return &a
	}
	grantNow := func(started bool) (*fleet.Grant, bool) {
		grant := new(fleet.Grant)
		known := f.catalog.addClaim(grant, f.claims.get(path), started)
		return grant, known
	}
	if t.holder != nil {
		if pod := t.pods[t.holder.ID[len(path)+1:]]; pod == nil {
			t.holder = cmp.Or(f.log.Previous(follow.KeyOf(t.holder)), t.holder) // it vanished
		} else if grant, known := grantNow(true); known {
			t.holder = put(pod, t.holder.Start, grant)
		} else {
			t.holder = put(pod, t.holder.Start, t.holder.Grant)
		}
	}
	for _, pod := range slices.SortedFunc(maps.Values(t.pods), func(a, b *fleet.Attempt) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) }) {
		if t.holder != nil && t.holder.Status != fleet.Open {
			t.holder, t.free = nil, max(t.free, t.holder.End)
		}
		grant, _ := grantNow(pod.Start.Known())
		waited := f.log.Previous(follow.Key{ID: path + "/" + pod.ID, Submit: pod.Submit})
		switch {
		case pod.Start.Known() && t.holder == nil && len(grant.Devices) > 0 && (pod.Status == fleet.Open || pod.End > t.free):
			t.holder = put(pod, max(pod.Start, t.free), grant)
		case waited != nil && waited.Status == fleet.Open && !waited.Start.Known():
			// It is no longer a part of the backlog once it is bound, though it may not pay yet.
			if pod.Start.Known() {
				grant = &fleet.Grant{}
			}
			put(pod, fleet.NoTime, grant)
		case !pod.Start.Known() && pod.Status == fleet.Open && len(grant.Devices) > 0:
			put(pod, fleet.NoTime, grant)
		}
	}
	if t.holder != nil && t.holder.Status != fleet.Open {
		t.holder, t.free = nil, max(t.free, t.holder.End)
	}
	maps.DeleteFunc(t.pods, func(_ string, pod *fleet.Attempt) bool { return pod.Status != fleet.Open && pod.End <= t.free })
	if len(t.pods) == 0 && f.claims.get(path) == nil {
		delete(f.turns, path)
	}
}
