package kube

import (
	"cmp"
	"path"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// ticket is a job's place in a queue: a Kueue Workload or a Volcano PodGroup. A queued job may have no pods yet, so
// each wait of its ticket is recorded as an attempt that asks for GPUs and never holds them. A job that is evicted
// waits again.
type ticket struct {
	// Attempt's Submit is when the ticket last joined the queue.
	fleet.Attempt
	owner ownerRef
	// isForPodGroup is set for a Workload that stands for a group of plain pods. They name it, and may own it.
	isForPodGroup bool
	localQueue    string
	created       fleet.Time
	// admitted is NoTime while the ticket waits. It always is for Volcano, which does not record the time.
	admitted   fleet.Time
	isWaiting  bool
	waitReason fleet.WaitReason
}

// newTicket returns nil if the number of GPUs is impossible.
func (r *Reader) newTicket(h *header, requested gpuCounts, queue string) *ticket {
	o := &object{header: *h}
	t := &ticket{
		Attempt:  newAttempt(o),
		owner:    h.owner(),
		created:  r.createdAt(h),
		admitted: fleet.NoTime,
	}
	t.Submit = t.created
	t.Owner, _ = r.internedTags(o, fleet.SourceKubernetes)
	t.Class = r.interner.Class(fleet.Class{Source: fleet.SourceKubernetes, Queue: queue})
	t.Grant = r.interner.Grant(fleet.Grant{Devices: requested.devices(nil)})
	if fleet.CheckDevices(t.Devices) != nil {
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

// watchedWorkload returns nil for a Workload that has nothing to do with GPUs.
func (r *Reader) watchedWorkload(o *workloadObject) *ticket {
	const countBits = 20
	requested := gpuCounts{}
	hasClaims := false
	for _, set := range o.Spec.PodSets {
		template := &set.Template
		// The pods decide the bill, so a malformed template is only left out of the backlog.
		perPod, _ := template.Spec.requestedGPUs(ignoreUnknown)
		pods, _ := strconv.ParseUint(string(cmp.Or(set.Count, "1")), 10, countBits)
		for slice, count := range perPod {
			requested.increase(slice, count*fleet.Share(pods))
		}
		if len(template.Spec.ResourceClaims) > 0 {
			hasClaims = true
		}
		// The ticket takes the labels of its pods with GPUs, so that it belongs to the same account.
		if len(perPod) > 0 && len(template.Metadata.Labels) > 0 {
			o.Metadata.Labels = template.Metadata.Labels
		}
	}
	t := r.newTicket(&o.header, requested, string(o.Status.Admission.ClusterQueue))
	if t == nil || (len(t.Devices) == 0 && !hasClaims) {
		return nil
	}
	t.localQueue = string(o.Spec.QueueName)
	t.isForPodGroup = o.Metadata.Annotations["kueue.x-k8s.io/is-group-workload"] == "true"
	r.setAdmission(t, o.Status.Conditions)
	return t
}

// setAdmission reads from a Workload's conditions when it was admitted, or why it waits.
func (r *Reader) setAdmission(t *ticket, status conditions) {
	if requeued := status.find("Requeued"); requeued.exists() {
		t.Submit = max(t.Submit, r.changedAt(requeued))
	}
	admitted := status.find("Admitted")
	quotaReserved := status.find("QuotaReserved")
	t.isWaiting = !admitted.isTrue() && !status.find("Finished").isTrue()
	switch {
	case admitted.isTrue():
		t.admitted = r.changedAt(admitted)
	case quotaReserved.isTrue():
		t.waitReason = fleet.WaitReason{
			Since:   r.changedAt(quotaReserved),
			Code:    "AdmissionChecks",
			Message: string(admitted.Message),
		}
	default:
		t.waitReason = quotaReserved.reasonSince(t.Submit)
	}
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
	requested := gpuCounts{}
	_ = requested.add(o.Spec.MinResources, ignoreUnknown) // The pods decide the bill, so an error costs nothing.
	t := r.newTicket(&o.header, requested, string(cmp.Or(o.Spec.Queue, "default")))
	if t == nil {
		return nil
	}
	t.isWaiting = o.Status.Phase == "" || o.Status.Phase == "Pending"
	if unschedulable := o.Status.Conditions.find("Unschedulable"); unschedulable.isTrue() {
		t.waitReason = unschedulable.reasonSince(t.Submit)
	}
	return t
}

// queueOf returns the cluster's queue that a ticket is in, or its local queue if that is all that is known.
func (f *follower) queueOf(t *ticket) string {
	if t.Queue != "" {
		return t.Queue
	}
	if local := f.localQueues.get(path.Join(t.Namespace, t.localQueue)); local != nil {
		return local.clusterQueue
	}
	return t.localQueue
}

// job returns the job that a ticket stands for, given the chain of the ticket's owners.
func (t *ticket) job(chain ownerChain) fleet.JobGroup {
	if chain.isEmpty() || t.isForPodGroup {
		return fleet.JobGroup{ID: t.ID, Kind: "PodGroup", Name: t.Alias}
	}
	return chain.job(t.Namespace)
}

// applyTicket gives a pod's attempt the time points of its ticket's latest wait. A pod that is created before its
// ticket is admitted reaches the scheduler only at the admission.
func (f *follower) applyTicket(a *fleet.Attempt, t *ticket) {
	wait := f.latestWaits[t.ID]
	if wait == nil {
		return
	}
	if a.Start.Known() && (t.isWaiting || wait.Submit > max(a.Submit, a.Start)) {
		return // The job was requeued after this pod started, so the wait is not this pod's.
	}
	dequeued := wait.History.EarlyPoints[fleet.Dequeued]
	if a.History.Group.IsService() && t.owner.uid != a.ID && !t.isWaiting && dequeued < a.Submit {
		return // The service was admitted before this pod was created.
	}
	early := &a.History.EarlyPoints
	early[fleet.Received] = min(early[fleet.Received], t.created)
	early[fleet.Enqueued] = wait.Submit
	early[fleet.Dequeued] = dequeued
	early[fleet.Submitted] = max(a.Submit, dequeued)
	if t.isWaiting {
		early[fleet.Submitted] = fleet.NoTime
		a.History.WaitReasons = fleet.WithWaitReason(a.History.WaitReasons, t.waitReason)
	}
}

// updateTickets puts the tickets that have changed in the log, and reports whether any ticket or local queue has.
// If owners or local queues have changed, it looks at the waiting tickets again too.
func (f *follower) updateTickets(ownersChanged bool) bool {
	localQueuesChanged := len(f.localQueues.takeChanges()) > 0
	changed := localQueuesChanged
	isFirstList := false
	for _, tickets := range f.tickets {
		if tickets.takeFirstList() {
			isFirstList = true
		}
		for _, e := range tickets.takeChanges() {
			changed = true
			f.putTicket(e)
		}
		if ownersChanged || localQueuesChanged {
			f.putWaitingTickets(tickets)
		}
	}
	if isFirstList || changed {
		f.closeVanishedWaits()
	}
	return changed
}

func (f *follower) putWaitingTickets(tickets *cache[ticket]) {
	for _, e := range tickets.entries {
		if e.value.isWaiting && !e.isGone {
			f.putTicket(e)
		}
	}
}

// closeVanishedWaits ends the waits of tickets that were deleted or replaced while nothing was watching.
func (f *follower) closeVanishedWaits() {
	exists := map[string]bool{}
	for _, tickets := range f.tickets {
		for _, t := range tickets.existing {
			exists[t.ID] = true
		}
	}
	for uid, wait := range f.latestWaits {
		if exists[uid] {
			continue
		}
		delete(f.latestWaits, uid)
		if f.log.Previous(follow.KeyOf(wait)) != nil {
			f.log.CloseVanished(wait, f.log.Seen())
		}
	}
}

// putTicket records the latest wait of a ticket that has changed.
func (f *follower) putTicket(e *entry[ticket]) {
	t := e.value
	previous := f.latestWaits[t.ID]
	isWaiting := t.isWaiting && !e.isGone
	wasWaiting := previous != nil && previous.Status == fleet.Open

	wait := f.newWait(t, previous)
	switch {
	case wasWaiting:
		wait.Submit = previous.Submit
		wait.History.WaitReasons = previous.History.WaitReasons
	case previous != nil && isWaiting && (wait.Submit < previous.End || wait.Submit == previous.Submit):
		// The ticket is back in the queue and does not say since when. The new wait needs a time of its own.
		wait.Submit = max(e.changed, previous.Submit+1)
	}
	wait.History.EarlyPoints[fleet.Enqueued] = wait.Submit
	if isWaiting {
		wait.History.WaitReasons = fleet.WithWaitReason(wait.History.WaitReasons, t.waitReason)
	} else {
		f.closeWait(wait, e, wasWaiting)
	}

	// An admitted ticket goes on changing, but that matters only if it was requeued and admitted again.
	wasReadmitted := previous != nil && t.admitted > previous.End && wait.Submit > previous.Submit
	if previous == nil || wasWaiting || isWaiting || wasReadmitted {
		f.latestWaits[t.ID] = wait
		// Plain pods exist while they wait, so their own attempts record it. A ticket that was never seen waiting,
		// and does not say when it was admitted, has nothing to add.
		isForPlainPods := t.owner.kind == "Pod" || t.isForPodGroup
		isWaitKnown := isWaiting || wasWaiting || t.admitted.Known()
		if len(wait.Devices) > 0 && !isForPlainPods && isWaitKnown {
			f.log.Put(wait)
		}
	}

	switch {
	case e.isGone:
		f.forgetTicket(t)
	case t.owner.uid != "":
		f.ticketByOwner[t.owner.uid] = t
	}
}

// newWait returns an open attempt for a ticket, with its job and its queue.
func (f *follower) newWait(t *ticket, previous *fleet.Attempt) *fleet.Attempt {
	chain := f.ownerChainFrom(t.owner)
	wait := t.Attempt
	wait.History = fleet.NewSchedulingHistory()
	wait.History.IsQueuePlaceholder = true
	wait.History.Group = t.job(chain)
	if !chain.isComplete && previous != nil {
		wait.History.Group = previous.History.Group
	}
	wait.History.EarlyPoints[fleet.Received] = fleet.Earliest(chain.created, t.created)
	wait.Class = new(*t.Class) // Other attempts share the original.
	wait.Queue = f.queueOf(t)
	wait.State = "Queued"
	return &wait
}

// closeWait ends the wait of a ticket that was admitted, has finished or was deleted.
func (f *follower) closeWait(wait *fleet.Attempt, e *entry[ticket], wasWaiting bool) {
	t := e.value
	wait.Status = fleet.Final
	wait.End = t.admitted
	if wasWaiting && !t.admitted.Known() {
		// The ticket does not say when it left the queue, so the wait ends when we noticed, or last saw it.
		if e.isExact {
			wait.End = e.changed
		} else {
			wait.Status = fleet.Estimated
			wait.End = f.log.Seen()
		}
	}

	// Only Kueue's tickets have a local queue, and Kueue records every admission.
	finishedUnadmitted := t.localQueue != "" && !t.admitted.Known()
	if t.isWaiting || finishedUnadmitted {
		wait.State = "Withdrawn"
	} else {
		wait.State = fleet.Admitted
		if wait.Status == fleet.Final {
			wait.History.EarlyPoints[fleet.Dequeued] = wait.End
		}
	}
	wait.End = max(wait.End, wait.Submit)
}

func (f *follower) forgetTicket(t *ticket) {
	delete(f.latestWaits, t.ID)
	// The owner may have a newer ticket already.
	if owned := f.ticketByOwner[t.owner.uid]; owned != nil && owned.ID == t.ID {
		delete(f.ticketByOwner, t.owner.uid)
	}
}
