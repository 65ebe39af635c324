package kube

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

// newAttempt returns an attempt with an object's names and node. Its id is the UID, or NAMESPACE/NAME if a
// hand-edited file lacks one.
func newAttempt(o *object) fleet.Attempt {
	path := o.path()
	a := fleet.NewAttempt()
	a.Name = path[len(path)-len(o.name()):] // Sharing the path's bytes saves a string for each pod.
	a.Nodes = string(o.Spec.NodeName)
	if o.uid() == "" {
		a.ID = path
		return a
	}
	a.ID = o.uid()
	a.Alias = path
	return a
}

// The labels and annotations in which Kueue, Volcano, KAI and Run:ai name a pod's queue.
var (
	queueLabels = []string{
		"kueue.x-k8s.io/queue-name", "volcano.sh/queue-name", "kai.scheduler/queue", "runai/queue",
	}
	queueAnnotations = []string{"scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"}
)

// podTags returns whose a pod is, and how it was scheduled.
func (r *Reader) podTags(o *object) (fleet.Owner, fleet.Class) {
	labels := o.Metadata.Labels
	annotations := o.Metadata.Annotations
	// mapped returns the value of the label or annotation that --map names for a field, or else the first
	// fallback that is set.
	mapped := func(field string, fallbacks ...string) string {
		name := strings.TrimPrefix(r.options.Map[field], source.LabelPrefix)
		name = strings.TrimPrefix(name, "annotation:")
		return cmp.Or(firstOf(labels, name), firstOf(annotations, name), cmp.Or(fallbacks...))
	}
	owner := fleet.Owner{
		Cluster:   r.options.Cluster,
		Namespace: o.namespace(),
		Account:   mapped("account", o.namespace()),
		User:      mapped("user"),
	}
	if len(labels) > 0 {
		owner.Labels = make(map[string]string, len(labels))
		for name, value := range labels {
			owner.Labels[name] = string(value)
		}
	}
	pool := cmp.Or(firstOf(annotations, tensorFusion+"gpupool"), firstOf(o.Spec.NodeSelector, poolLabels...))
	class := fleet.Class{
		Source: fleet.SourcePodList,
		State:  string(o.Status.Phase),
		Queue:  mapped("queue", firstOf(labels, queueLabels...), firstOf(annotations, queueAnnotations...)),
		Pool:   mapped("pool", pool),
		QoS:    mapped("qos", firstOf(annotations, tensorFusion+"qos"), string(o.Status.QoSClass)),
	}
	return owner, class
}

// controllerLabels are set by controllers. They differ from pod to pod, and do not say whose a pod is.
var controllerLabels = []string{
	"controller-uid", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-completion-index",
	"pod-template-hash", "controller-revision-hash", "statefulset.kubernetes.io/pod-name",
	"apps.kubernetes.io/pod-index", "training.kubeflow.org/replica-index", "volcano.sh/task-index",
	"jobset.sigs.k8s.io/job-key",
}

// internedTags is podTags for Follow and History. It drops the controllers' labels, so that the pods of one job
// can share one Owner.
func (r *Reader) internedTags(o *object, origin fleet.Source) (*fleet.Owner, *fleet.Class) {
	owner, class := r.podTags(o)
	maps.DeleteFunc(owner.Labels, func(name, _ string) bool { return slices.Contains(controllerLabels, name) })
	if len(owner.Labels) == 0 {
		owner.Labels = nil
	}
	class.Source = origin
	class.State = cmp.Or(class.State, "Pending")
	return r.interner.Owner(owner), r.interner.Class(class)
}

// setPodTimes sets an attempt's times and status. A pod holds its GPUs from when it is bound to a node until
// its last container stops.
func (r *Reader) setPodTimes(o *object, a *fleet.Attempt) {
	a.Submit = r.createdAt(&o.header)
	a.Start = r.readTime("startTime", o.Status.StartTime)
	lastChange := fleet.NoTime
	for _, c := range o.Status.Conditions {
		lastChange = max(lastChange, r.changedAt(c))
	}
	if scheduled := o.Status.Conditions.find("PodScheduled"); scheduled.isTrue() {
		a.Start = fleet.Earliest(a.Start, r.changedAt(scheduled))
	}
	if !a.Start.Known() && a.Nodes != "" {
		a.Start = a.Submit // The pod named its own node, so it was bound when it was created.
	}
	started, finished := r.containerTimes(o.Status.ContainerStatuses)
	_, initFinished := r.containerTimes(o.Status.InitContainerStatuses)
	finished = max(finished, initFinished)
	a.Start = fleet.Earliest(a.Start, started)

	phase := literal.Key(string(o.Status.Phase))
	isOver := phase == "succeeded" || phase == "failed"
	deleted := r.readTime("deletionTimestamp", o.Metadata.DeletionTimestamp)
	if !a.Start.Known() {
		if isOver || deleted.Known() {
			a.Status = fleet.Final
		}
		return
	}

	switch {
	case isOver && finished.Known():
		a.Status = fleet.Final
		a.End = finished
	case deleted.Known() && deleted <= r.out.Horizon: // A later time is the end of a long grace period.
		a.Status = fleet.Estimated
		a.End = deleted
	case isOver:
		a.Status = fleet.Estimated
		a.End = lastChange
	}
	if a.Status != fleet.Open {
		a.End = max(a.End, a.Start) // The scheduler and the node have different clocks.
	}
	a.Running = r.firstRun(o, started, phase)
}

// firstRun returns when a pod's containers first ran, or Forever if they have not run. earliestStart is the
// earliest start in the containers' statuses.
func (r *Reader) firstRun(o *object, earliestStart fleet.Time, phase string) fleet.Time {
	statuses := o.Status.ContainerStatuses
	initialized := o.Status.Conditions.find("Initialized")
	if initialized.isTrue() && slices.ContainsFunc(statuses, hasLostFirstRun) {
		return fleet.Earliest(earliestStart, r.changedAt(initialized))
	}
	if earliestStart.Known() {
		return earliestStart
	}
	failedToRun := len(statuses) > 0 && phase != "running" && phase != "succeeded"
	if phase == "pending" || failedToRun {
		return fleet.Forever
	}
	return fleet.NoTime
}

// hasLostFirstRun reports whether a container has restarted twice or more. A status keeps only the last two runs.
func hasLostFirstRun(status containerStatus) bool {
	return status.RestartCount != "" && status.RestartCount != "0" && status.RestartCount != "1"
}

// containerTimes returns when the first of some containers started, and when the last one finished.
func (r *Reader) containerTimes(statuses []containerStatus) (started, finished fleet.Time) {
	started = fleet.NoTime
	finished = fleet.NoTime
	for _, status := range statuses {
		started = fleet.Earliest(
			started,
			r.readTime("startedAt", status.State.Running.StartedAt),
			r.readTime("startedAt", status.State.Terminated.StartedAt),
			r.readTime("startedAt", status.LastState.Terminated.StartedAt),
		)
		r.readTime("finishedAt", status.LastState.Terminated.FinishedAt) // This time only helps to date the list.
		finished = max(finished, r.readTime("finishedAt", status.State.Terminated.FinishedAt))
	}
	return started, finished
}
