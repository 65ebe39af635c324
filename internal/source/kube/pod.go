package kube

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

func namedAttempt(o *object) fleet.Attempt {
	a := fleet.NewAttempt()
	a.Alias, a.Nodes = o.path(), string(o.Spec.NodeName)
	a.Name = a.Alias[len(a.Alias)-len(o.Metadata.Name):]
	if a.ID = string(o.Metadata.UID); a.ID == "" {
		a.ID, a.Alias = a.Alias, ""
	}
	return a
}

func (r *Reader) podTags(o *object) (fleet.Owner, fleet.Class) {
	meta := &o.Metadata
	// mapped looks up the label or annotation that --map names for a field.
	mapped := func(field string, otherwise ...string) string {
		name := strings.TrimPrefix(strings.TrimPrefix(r.options.Map[field], source.LabelPrefix), "annotation:")
		return cmp.Or(firstOf(meta.Labels, name), firstOf(meta.Annotations, name), cmp.Or(otherwise...))
	}
	namespace := string(cmp.Or(meta.Namespace, "default"))
	owner := fleet.Owner{Cluster: r.options.Cluster, Namespace: namespace, Account: mapped("account", namespace), User: mapped("user")}
	class := fleet.Class{
		Source: fleet.SourcePodList, State: string(o.Status.Phase),
		Queue: mapped("queue", firstOf(meta.Labels, "kueue.x-k8s.io/queue-name", "volcano.sh/queue-name", "kai.scheduler/queue", "runai/queue"),
			firstOf(meta.Annotations, "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")),
		Pool: mapped("pool", firstOf(meta.Annotations, tensorFusion+"gpupool"), firstOf(o.Spec.NodeSelector, poolLabels...)),
		QoS:  mapped("qos", firstOf(meta.Annotations, tensorFusion+"qos"), string(o.Status.QoSClass)),
	}
	if len(meta.Labels) > 0 {
		owner.Labels = make(map[string]string, len(meta.Labels))
		for name, value := range meta.Labels {
			owner.Labels[name] = string(value)
		}
	}
	return owner, class
}

// setTimes starts the hold when the pod was bound, and ends it when its last
// container stopped.
func (r *Reader) setTimes(o *object, a *fleet.Attempt) {
	a.Submit = r.time("creationTimestamp", o.Metadata.CreationTimestamp)
	a.Start = r.time("startTime", o.Status.StartTime)
	lastChange := fleet.NoTime
	for _, c := range o.Status.Conditions {
		lastChange = max(lastChange, r.time("lastTransitionTime", c.LastTransitionTime))
	}
	if scheduled, isTrue := o.condition("PodScheduled"); isTrue {
		a.Start = fleet.Earliest(a.Start, r.time("", scheduled.LastTransitionTime))
	}
	ran, finished := r.containerTimes(o.Status.ContainerStatuses)
	_, initFinished := r.containerTimes(o.Status.InitContainerStatuses)
	finished = max(finished, initFinished)
	if !a.Start.Known() && a.Nodes != "" {
		a.Start = a.Submit // it named its node, and so was bound at birth
	}
	phase := literal.Key(string(o.Status.Phase))
	over := phase == "succeeded" || phase == "failed"
	deleted := r.time("deletionTimestamp", o.Metadata.DeletionTimestamp)
	if a.Start = fleet.Earliest(a.Start, ran); !a.Start.Known() {
		if over || deleted.Known() {
			a.Status = fleet.Final
		}
		return
	}

	switch {
	case over && finished.Known():
		a.End, a.Status = finished, fleet.Final
	case deleted.Known() && deleted <= r.out.Horizon: // a later one is the end of a long grace period
		a.End, a.Status = deleted, fleet.Estimated
	case over:
		a.End, a.Status = lastChange, fleet.Estimated
	}
	if a.Status != fleet.Open {
		a.End = max(a.End, a.Start) // the scheduler and the node have different clocks
	}
	a.Running = r.firstRun(o, ran, phase)
}

// firstRun returns when the containers of a pod first ran.
func (r *Reader) firstRun(o *object, earliestKept fleet.Time, phase string) fleet.Time {
	initialized, isTrue := o.condition("Initialized")
	for _, status := range o.Status.ContainerStatuses {
		// Only the last two runs of a container are kept.
		if restarts := status.RestartCount; restarts != "" && restarts != "0" && restarts != "1" && isTrue {
			return fleet.Earliest(earliestKept, r.time("", initialized.LastTransitionTime))
		}
	}
	if !earliestKept.Known() && (phase == "pending" || len(o.Status.ContainerStatuses) > 0 && phase != "running" && phase != "succeeded") {
		return fleet.Forever
	}
	return earliestKept
}

func (r *Reader) containerTimes(statuses []containerStatus) (started, finished fleet.Time) {
	started, finished = fleet.NoTime, fleet.NoTime
	for _, s := range statuses {
		started = fleet.Earliest(started, r.time("startedAt", s.State.Running.StartedAt),
			r.time("startedAt", s.State.Terminated.StartedAt), r.time("startedAt", s.LastState.Terminated.StartedAt))
		r.time("finishedAt", s.LastState.Terminated.FinishedAt)
		finished = max(finished, r.time("finishedAt", s.State.Terminated.FinishedAt))
	}
	return started, finished
}
