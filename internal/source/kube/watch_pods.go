package kube

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// pod is what is kept of one that has, or may have, GPUs.
type pod struct {
	fleet.Attempt // as the pod alone tells it
	owner         ref
	podGroup      string // path
	indexes       []int
	claims        []claimRef
	reason        fleet.Reason
	deleted       fleet.Time
	crash         *fleet.Crashes // the last run of a container, if it failed and was started again
}

// ownLabels are set by controllers, and differ from pod to pod without saying whose it is.
var ownLabels = []string{
	"controller-uid", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-completion-index", "pod-template-hash",
	"controller-revision-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "training.kubeflow.org/replica-index",
	"volcano.sh/task-index", "jobset.sigs.k8s.io/job-key",
}

// followedTags is podTags for a record that a follower makes.
func (r *Reader) followedTags(o *object, source fleet.Source) (*fleet.Owner, *fleet.Class) {
	owner, class := r.podTags(o)
	if maps.DeleteFunc(owner.Labels, func(name, _ string) bool { return slices.Contains(ownLabels, name) }); len(owner.Labels) == 0 {
		owner.Labels = nil
	}
	class.Source, class.State = source, cmp.Or(class.State, "Pending")
	return r.shared.Owner(owner), r.shared.Class(class)
}

func (r *Reader) watchedPod(o *object) *pod {
	grant, indexes, err := podGrant(o)
	if err != nil {
		r.remark("the bill may be low: " + o.path() + " is not billed, because " + err.Error())
		return nil
	} else if len(grant.Devices) == 0 && len(o.Spec.ResourceClaims) == 0 {
		return nil
	}
	p := &pod{Attempt: namedAttempt(o), owner: o.owner(), indexes: indexes, claims: claimsOf(o), deleted: r.time("", o.Metadata.DeletionTimestamp)}
	o.Metadata.DeletionTimestamp = "" // it has its GPUs until it is gone
	if r.setTimes(o, &p.Attempt); p.Status == fleet.Open && p.deleted.Known() {
		o.Status.Phase = "Terminating"
	}
	p.Owner, p.Class = r.followedTags(o, fleet.SourceKubernetes)
	p.Grant, p.reason, p.crash = r.shared.Grant(grant), r.waitOf(o, p.Start), r.lastCrash(o)
	if name := cmp.Or(firstOf(o.Metadata.Annotations, podGroupKeys...), firstOf(o.Metadata.Labels, podGroupKeys...)); name != "" {
		p.podGroup = o.namespace() + "/" + name
	}
	return p
}

// podGroupKeys are those of Volcano, Kueue, the coscheduling plugin and KAI.
var podGroupKeys = []string{
	"scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group", "pod-group-name",
}

// waitOf says why a pod is not bound, or why its containers do not start.
func (r *Reader) waitOf(o *object, bound fleet.Time) fleet.Reason {
	if scheduled, _ := o.condition("PodScheduled"); !bound.Known() {
		since := cmp.Or(scheduled.LastTransitionTime, o.Metadata.CreationTimestamp)
		return fleet.Reason{Since: r.time("", since), Code: string(scheduled.Reason), Message: string(scheduled.Message)}
	}
	for _, status := range slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses) {
		switch waiting := status.State.Waiting; waiting.Reason {
		case "", "ContainerCreating", "PodInitializing":
		default:
			// A pull that fails goes back and forth between these two.
			return fleet.Reason{Since: bound, Code: strings.Replace(string(waiting.Reason), "ErrImagePull", "ImagePullBackOff", 1), Message: string(waiting.Message)}
		}
	}
	return fleet.Reason{}
}

// lastCrash passes over containers that ask for no device, since a sidecar's crashes cost no GPU time.
func (r *Reader) lastCrash(o *object) *fleet.Crashes {
	for _, status := range o.Status.ContainerStatuses {
		last := status.LastState.Terminated
		hasDevice := func(c container) bool {
			return c.Name == status.Name && slices.ContainsFunc(slices.Collect(maps.Keys(c.Resources.Limits)), func(name string) bool { return strings.Contains(name, "/") })
		}
		if last.ExitCode == "" || last.ExitCode == "0" || len(o.Spec.Containers) > 1 && !slices.ContainsFunc(o.Spec.Containers, hasDevice) {
			continue
		}
		if run := (fleet.Span{From: r.time("", last.StartedAt), To: r.time("", last.FinishedAt)}); run.From > 0 && run.To >= run.From {
			return &fleet.Crashes{Span: run, Count: 1}
		}
	}
	return nil
}

func (f *follower) updatePods(moved bool) {
	if f.pods.firstListed() {
		for a := range f.log.Live() {
			if uid := a.ID[strings.LastIndexByte(a.ID, '/')+1:]; !a.Ticket() && f.pods.get(uid) == nil {
				f.log.Lose(a, f.log.Seen())
			}
		}
	}
	changed := f.pods.changes()
	for _, e := range changed {
		delete(f.unsettled, e.key)
	}
	if moved {
		for uid := range f.unsettled {
			if e := f.pods.entries[uid]; e != nil {
				changed = append(changed, e)
			}
		}
		clear(f.unsettled)
	}
	shared := map[string]bool{}
	for _, e := range changed {
		a, settled := f.attemptOf(e)
		if !settled {
			f.unsettled[e.key] = true
		}
		for _, c := range e.value.claims {
			if c.shared {
				f.queueUp(c.path, a)
				shared[c.path] = true
			}
		}
		if len(a.Devices) > 0 {
			f.log.Put(a)
		}
	}
	for path := range shared {
		f.takeTurns(path)
	}
}

// attemptOf joins a pod to its job, its queue and its claims. It is settled if no news
// of those can change it.
func (f *follower) attemptOf(e *entry[pod]) (_ *fleet.Attempt, settled bool) {
	p := e.value
	a, previous := p.Attempt, f.log.Previous(follow.KeyOf(&p.Attempt))
	a.Course = fleet.NewCourse()
	if previous != nil {
		a.Course.Reasons, a.Course.Crashes = previous.Course.Reasons, previous.Course.Crashes
		// Kubernetes forgets all but the last two runs of a container.
		if previous.Running.Known() && previous.Running != fleet.Forever {
			a.Running = fleet.Earliest(a.Running, previous.Running)
		}
	}
	if p.crash != nil {
		a.Course.Crashes = fleet.WithCrash(a.Course.Crashes, *p.crash)
	}
	joined := f.joinJob(&a, p, previous)
	claimed := f.addClaims(&a, p, previous)
	if len(p.indexes) > 0 {
		a.Course.Indexes = []fleet.Indexes{{Nodes: a.Nodes, IDs: p.indexes}}
	}
	if !a.Start.Known() && a.Course.Early[fleet.Submitted].Known() || a.Running == fleet.Forever {
		a.Course.Reasons = fleet.WithReason(a.Course.Reasons, p.reason)
	}
	f.setEnd(&a, e, previous)
	return &a, joined && claimed && a.Start.Known() && a.Running != fleet.Forever || a.Status != fleet.Open && joined && claimed
}

func (f *follower) setEnd(a *fleet.Attempt, e *entry[pod], previous *fleet.Attempt) {
	state := ""
	switch deleted := e.value.deleted; {
	case a.Status == fleet.Final && a.End.Known():
	case a.Status != fleet.Open && previous != nil && previous.Status != fleet.Open:
		a.End = previous.End
	case a.Status != fleet.Open && previous != nil:
		// It failed, and no container says when.
		a.End = max(a.End, f.log.Seen(), previous.Observed)
	case a.Status != fleet.Open:
		a.End = max(a.End, a.Submit)
	case e.gone && e.exact:
		a.End, a.Status, state = fleet.Earliest(deleted, e.changed), fleet.Final, "Deleted"
	case e.gone && previous != nil && previous.Status != fleet.Open:
		a.End, a.Status, state = previous.End, previous.Status, previous.State
	case e.gone:
		a.End, a.Status, state = f.log.Seen(), fleet.Estimated, fleet.Vanished
		if previous != nil {
			a.End = max(a.End, previous.Observed)
		}
	}
	if a.Status != fleet.Open {
		a.End = max(a.End, a.Start, fleet.Earliest(a.Submit, a.Start))
	}
	if state != "" {
		class := *a.Class
		class.State, a.Class = state, &class
	}
}
