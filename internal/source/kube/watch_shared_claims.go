package kube

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// sharedClaim tracks a resource claim that several pods may use at once. Its GPUs are billed only once, so the
// pods take turns: the one that was bound first pays until it ends, and then the next one does. Each turn is an
// attempt, whose id is made by sharedClaimID.
type sharedClaim struct {
	path string
	// pods has the attempts of the pods that use the claim, by UID.
	pods map[string]*fleet.Attempt
	// currentTurn is the turn of the pod that is paying, or nil.
	currentTurn *fleet.Attempt
	// billedUntil is when the last turn ended.
	billedUntil fleet.Time
}

// sharedClaimAt returns the shared claim with a path, and starts to track it if necessary.
func (f *follower) sharedClaimAt(path string) *sharedClaim {
	if f.sharedClaims[path] == nil {
		f.sharedClaims[path] = &sharedClaim{
			path:        path,
			pods:        map[string]*fleet.Attempt{},
			billedUntil: f.resumedAt, // An earlier follower has billed whatever ended before this.
		}
	}
	return f.sharedClaims[path]
}

// resumeSharedClaims finds the turns that were running when an earlier follower stopped.
func (f *follower) resumeSharedClaims() {
	for attempt := range f.log.Live() {
		path, _ := splitSharedClaimID(attempt.ID)
		if path != "" && attempt.Start.Known() {
			f.sharedClaimAt(path).currentTurn = attempt
		}
	}
}

// updateSharedClaim puts the turns of a claim in the log, after some of its pods have changed.
func (f *follower) updateSharedClaim(shared *sharedClaim) {
	if shared.currentTurn != nil {
		f.updateCurrentTurn(shared)
	}
	shared.releaseEndedTurn()
	for _, pod := range slices.SortedFunc(maps.Values(shared.pods), compareStarts) {
		f.offerTurn(shared, pod)
		shared.releaseEndedTurn()
	}
	maps.DeleteFunc(shared.pods, func(_ string, pod *fleet.Attempt) bool { return !shared.hasUnbilledTime(pod) })
	if len(shared.pods) == 0 && f.claims.get(shared.path) == nil {
		delete(f.sharedClaims, shared.path)
	}
}

func compareStarts(a, b *fleet.Attempt) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID))
}

// releaseEndedTurn frees the claim for the next pod, if the current turn is over.
func (s *sharedClaim) releaseEndedTurn() {
	if s.currentTurn != nil && s.currentTurn.Status != fleet.Open {
		s.billedUntil = max(s.billedUntil, s.currentTurn.End)
		s.currentTurn = nil
	}
}

// hasUnbilledTime reports whether a pod outlasts the turns that have ended.
func (s *sharedClaim) hasUnbilledTime(pod *fleet.Attempt) bool {
	return pod.Status == fleet.Open || pod.End > s.billedUntil
}

// updateCurrentTurn brings the current turn in step with its pod.
func (f *follower) updateCurrentTurn(shared *sharedClaim) {
	turn := shared.currentTurn
	_, uid := splitSharedClaimID(turn.ID)
	pod := shared.pods[uid]
	if pod == nil {
		// The pod has vanished, and closeVanishedPods has ended the turn in the log.
		shared.currentTurn = cmp.Or(f.log.Previous(follow.KeyOf(turn)), turn)
		return
	}
	grant := turn.Grant
	if f.catalog.isResolved(f.claims.get(shared.path)) {
		grant = f.sharedGrant(shared, true)
	}
	shared.currentTurn = f.putTurn(shared, pod, turn.Start, grant)
}

// offerTurn starts a pod's turn if the pod is bound and the claim is free. Otherwise it keeps the record of the
// pod's wait up to date.
func (f *follower) offerTurn(shared *sharedClaim, pod *fleet.Attempt) {
	isBound := pod.Start.Known()
	grant := f.sharedGrant(shared, isBound)
	hasGPUs := len(grant.Devices) > 0
	previous := f.log.Previous(follow.Key{ID: sharedClaimID(shared.path, pod.ID), Submit: pod.Submit})
	wasWaiting := previous != nil && previous.Status == fleet.Open && !previous.Start.Known()
	switch {
	case isBound && hasGPUs && shared.currentTurn == nil && shared.hasUnbilledTime(pod):
		shared.currentTurn = f.putTurn(shared, pod, max(pod.Start, shared.billedUntil), grant)
	case isBound && wasWaiting:
		// The pod does not pay yet, but its GPUs no longer count in the backlog.
		f.putTurn(shared, pod, fleet.NoTime, &fleet.Grant{})
	case wasWaiting, !isBound && hasGPUs && pod.Status == fleet.Open:
		f.putTurn(shared, pod, fleet.NoTime, grant)
	}
}

// sharedGrant returns the GPUs that a claim gives to one of its pods.
func (f *follower) sharedGrant(shared *sharedClaim, hasStarted bool) *fleet.Grant {
	grant := new(fleet.Grant)
	f.catalog.addClaim(grant, f.claims.get(shared.path), hasStarted)
	return grant
}

// putTurn puts a pod's turn in the log, and returns it. start is NoTime for a turn that has not begun.
func (f *follower) putTurn(
	shared *sharedClaim, pod *fleet.Attempt, start fleet.Time, grant *fleet.Grant,
) *fleet.Attempt {
	turn := *pod
	turn.ID = sharedClaimID(shared.path, pod.ID)
	turn.History = new(*pod.History)
	turn.Start = start
	turn.Grant = grant
	if turn.Status != fleet.Open {
		turn.End = max(turn.End, start)
	}
	f.log.Put(&turn)
	return &turn
}
