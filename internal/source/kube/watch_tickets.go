package kube

import (
	"cmp"
	"path"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// ticket is a job's place in a queue: a Kueue Workload or a Volcano PodGroup.
type ticket struct {
	fleet.Attempt // with Submit as when it last joined the queue
	owner         ref
	ofGroup       bool // its pods name it, and may own it
	localQueue    string
	created       fleet.Time
	admitted      fleet.Time // NoTime if it waits, or does not say
	waiting       bool
	reason        fleet.Reason
}

func (r *Reader) newTicket(h *header, wanted counts, queue string) *ticket {
	o := &object{header: *h}
	t := &ticket{Attempt: namedAttempt(o), owner: h.owner(), created: r.time("", h.Metadata.CreationTimestamp), admitted: fleet.NoTime}
	t.Owner, _ = r.followedTags(o, fleet.SourceKubernetes)
	t.Class = r.shared.Class(fleet.Class{Source: fleet.SourceKubernetes, Queue: queue})
	if t.Submit, t.Grant = t.created, r.shared.Grant(fleet.Grant{Devices: wanted.devices(nil)}); fleet.CheckDevices(t.Devices) != nil {
		return nil
	}
	return t
}

type workloadObject struct {
	header
	Spec struct {
		QueueName scalar
		PodSets   []struct {
			Count    scalar
			Template struct {
				header
				Spec podSpec
			}
		}
	}
	Status struct {
		Conditions conditions
		Admission  struct{ ClusterQueue scalar }
	}
}

func (r *Reader) watchedWorkload(o *workloadObject) *ticket {
	wanted, claims := counts{}, false
	for _, set := range o.Spec.PodSets {
		each, _ := set.Template.Spec.wanted(func(string) {})
		pods, _ := strconv.ParseUint(string(cmp.Or(set.Count, "1")), 10, 20)
		for slice, count := range each {
			wanted[slice] = min(wanted[slice]+count*fleet.Share(pods), fleet.MaxShare+1)
		}
		// Its account is to be that of its pods.
		if claims = claims || len(set.Template.Spec.ResourceClaims) > 0; len(each) > 0 && len(set.Template.Metadata.Labels) > 0 {
			o.Metadata.Labels = set.Template.Metadata.Labels
		}
	}
	t := r.newTicket(&o.header, wanted, string(o.Status.Admission.ClusterQueue))
	if t == nil || len(t.Devices) == 0 && !claims {
		return nil
	}
	t.localQueue, t.ofGroup = string(o.Spec.QueueName), o.Metadata.Annotations["kueue.x-k8s.io/is-group-workload"] == "true"
	if requeued, _ := o.Status.Conditions.find("Requeued"); requeued.Type != "" {
		t.Submit = max(t.Submit, r.time("", requeued.LastTransitionTime))
	}
	admission, admitted := o.Status.Conditions.find("Admitted")
	_, finished := o.Status.Conditions.find("Finished")
	if t.waiting = !admitted && !finished; admitted {
		t.admitted = r.time("", admission.LastTransitionTime)
	} else if quota, reserved := o.Status.Conditions.find("QuotaReserved"); reserved {
		t.reason = fleet.Reason{Since: r.time("", quota.LastTransitionTime), Code: "AdmissionChecks", Message: string(admission.Message)}
	} else {
		t.reason = fleet.Reason{Since: t.Submit, Code: string(quota.Reason), Message: string(quota.Message)}
	}
	return t
}

type podGroupObject struct {
	header
	Spec struct {
		Queue        scalar
		MinResources map[string]scalar
	}
	Status struct {
		Phase      scalar
		Conditions conditions
	}
}

func (r *Reader) watchedPodGroup(o *podGroupObject) *ticket {
	wanted := counts{}
	_ = wanted.add(o.Spec.MinResources, func(string) {}) // its pods say what it holds
	t := r.newTicket(&o.header, wanted, string(cmp.Or(o.Spec.Queue, "default")))
	if t != nil {
		t.waiting = o.Status.Phase == "" || o.Status.Phase == "Pending"
		if stuck, isTrue := o.Status.Conditions.find("Unschedulable"); isTrue {
			t.reason = fleet.Reason{Since: t.Submit, Code: string(stuck.Reason), Message: string(stuck.Message)}
		}
	}
	return t
}

func (f *follower) queueOf(t *ticket) string {
	if local := f.local.get(path.Join(t.Namespace, t.localQueue)); t.Queue == "" && local != nil {
		return local.clusterQueue
	}
	return cmp.Or(t.Queue, t.localQueue)
}

func (f *follower) groupOf(t *ticket) (fleet.JobGroup, lineage) {
	l := f.lineageOf(t.owner)
	if len(l.owners) == 0 || t.ofGroup {
		return fleet.JobGroup{ID: t.ID, Kind: "PodGroup", Name: t.Alias}, l
	}
	return l.group(t.Namespace), l
}

// applyTicket gives a pod the points of its ticket. One that is made before it is
// admitted reaches the scheduler only then.
func (f *follower) applyTicket(a *fleet.Attempt, t *ticket) {
	round := f.rounds[t.ID]
	if round == nil || t.waiting && a.Start.Known() || round.Submit > a.Submit && a.Start.Known() && round.Submit > a.Start {
		return
	}
	early := &a.Course.Early
	if a.Course.Group.IsService() && t.owner.uid != a.ID && !t.waiting && round.Course.Early[fleet.Dequeued] < a.Submit {
		return // the service was admitted, long before this pod
	}
	early[fleet.Enqueued], early[fleet.Dequeued] = round.Submit, round.Course.Early[fleet.Dequeued]
	early[fleet.Received], early[fleet.Submitted] = min(early[fleet.Received], t.created), max(a.Submit, early[fleet.Dequeued])
	if t.waiting {
		early[fleet.Submitted], a.Course.Reasons = fleet.NoTime, fleet.WithReason(a.Course.Reasons, t.reason)
	}
}

// updateTickets reports whether any has changed.
func (f *follower) updateTickets(ownersMoved bool) (moved bool) {
	moved = len(f.local.changes()) > 0
	again, first := moved || ownersMoved, false
	for _, tickets := range f.tickets {
		first = tickets.firstListed() || first
		for _, e := range tickets.changes() {
			moved = true
			f.putTicket(e)
		}
		for _, e := range tickets.entries {
			if !again {
				break
			} else if e.value.waiting && !e.gone {
				f.putTicket(e)
			}
		}
	}
	if first || moved {
		f.loseTickets()
	}
	return moved
}

// loseTickets closes the spells of those that went, or were replaced, unseen.
func (f *follower) loseTickets() {
	there := map[string]bool{}
	for _, tickets := range f.tickets {
		for _, t := range tickets.all {
			there[t.ID] = true
		}
	}
	for uid, round := range f.rounds {
		if !there[uid] {
			if delete(f.rounds, uid); f.log.Previous(follow.KeyOf(round)) != nil {
				f.log.Lose(round, f.log.Seen())
			}
		}
	}
}

// putTicket makes an attempt of each spell that a ticket spends in its queue.
func (f *follower) putTicket(e *entry[ticket]) {
	t := e.value
	a, previous, waiting := t.Attempt, f.rounds[t.ID], t.waiting && !e.gone
	waited := previous != nil && previous.Status == fleet.Open
	a.Course = fleet.NewCourse()
	switch {
	case previous == nil:
	case waited:
		a.Submit, a.Course.Reasons = previous.Submit, previous.Course.Reasons
	case waiting && a.Submit < previous.End || waiting && a.Submit == previous.Submit:
		a.Submit = max(e.changed, previous.Submit+1)
	}
	group, l := f.groupOf(t)
	if a.Course.Group, a.Course.Ticket = group, true; !l.whole && previous != nil {
		a.Course.Group = previous.Course.Group
	}
	a.Course.Early[fleet.Received], a.Course.Early[fleet.Enqueued] = fleet.Earliest(l.created, t.created), a.Submit
	class := *a.Class
	class.Queue, class.State, a.Class = f.queueOf(t), "Queued", &class
	if waiting {
		a.Course.Reasons = fleet.WithReason(a.Course.Reasons, t.reason)
	} else {
		f.closeRound(&a, e, waited)
	}

	// An admitted ticket goes on changing, which is no news.
	if previous == nil || waited || waiting || t.admitted > previous.End && a.Submit > previous.Submit {
		// One that a pod owns is that pod's own wait, and one that does not say when it
		// was admitted has nothing to add.
		if f.rounds[t.ID] = &a; len(a.Devices) > 0 && t.owner.kind != "Pod" && !t.ofGroup && (waiting || waited || t.admitted.Known()) {
			f.log.Put(&a)
		}
	}
	if e.gone {
		delete(f.rounds, t.ID)
		if f.ticketOf[t.owner.uid] != nil && f.ticketOf[t.owner.uid].ID == t.ID {
			delete(f.ticketOf, t.owner.uid)
		}
	} else if t.owner.uid != "" {
		f.ticketOf[t.owner.uid] = t
	}
}

func (f *follower) closeRound(a *fleet.Attempt, e *entry[ticket], waited bool) {
	t := e.value
	switch a.Status, a.End = fleet.Final, t.admitted; {
	case a.End.Known():
	case waited && e.exact:
		a.End = e.changed // Volcano keeps no time of admission
	case waited:
		a.Status, a.End = fleet.Estimated, f.log.Seen()
	}
	if a.State = fleet.Admitted; t.waiting || t.localQueue != "" && !t.admitted.Known() {
		a.State = "Withdrawn"
	} else if a.Status == fleet.Final {
		a.Course.Early[fleet.Dequeued] = a.End
	}
	a.End = max(a.End, a.Submit)
}
