package fleet

import (
	"cmp"
	"strings"
)

// Source is the kind of system that a record came from.
type Source string

// The sources. An event that names none is SourceOther.
const (
	SourceSlurm   Source = "slurm"
	SourcePodList Source = "pod-list"
	SourcePBS     Source = "pbs"
	SourceOther   Source = "other"
	// SourceProcesses is an agent's samples, on a node that has no scheduler.
	SourceProcesses Source = "processes"
	// SourceKubernetes is a watch of an API server.
	SourceKubernetes Source = "kubernetes"
	// SourceStateMetrics is what a Prometheus has kept of kube-state-metrics.
	SourceStateMetrics Source = "kube-state-metrics"
	// SourcePoints is a scheduler that reports time points.
	SourcePoints Source = "points"
)

// Status says how far a version of an attempt can be trusted. A higher one wins.
type Status uint8

// The statuses, weakest first.
const (
	Open      Status = iota // queued or running when it was observed
	Estimated               // over, but its start or end had to be inferred
	Final
)

// Owner says whose an attempt is; "" is not known.
type Owner struct {
	Cluster   string
	Account   string
	User      string
	Namespace string
	Labels    map[string]string
}

// Class says how an attempt was scheduled and how it fared; "" is not known.
type Class struct {
	Source Source
	Queue  string
	Pool   string
	QoS    string
	State  string
}

// Attempt is one version of one run of a job, as the scheduler recorded it.
// Start from NewAttempt: the zero Time is a real instant.
type Attempt struct {
	// Many attempts share each of these, so they never change. They are three
	// because each has few values, while their combinations overflow any cache.
	*Owner
	*Class
	*Grant
	Course *Course // nil in a record from a file

	ID    string // the scheduler's own id: a raw Slurm job id, a pod's UID
	Alias string // the id that people use, where it differs: "7_3", "ns/pod"
	Name  string
	Nodes string // a host list such as "gpu[01-04]"

	Submit Time
	// Eligible is when its dependencies and holds let it start, if that was after Submit.
	Eligible Time
	Start    Time // when the GPUs were handed over
	Running  Time // when its containers ran; Forever if they have not yet
	End      Time
	Elapsed  Millis // where stated, the time billed, in place of End - Start
	Limit    Millis

	Observed Time // how recent this version is
	Status   Status
	// Import orders the imports that versions came to a server in. It is 0 for any other version.
	Import int32
}

// NewAttempt returns an attempt of which nothing is known.
func NewAttempt() Attempt {
	return Attempt{
		Submit: NoTime, Eligible: NoTime, Start: NoTime, Running: NoTime, End: NoTime, Observed: NoTime,
		Elapsed: NoMillis, Limit: NoMillis,
	}
}

// Job is the id to show to people.
func (a *Attempt) Job() string {
	if a.Grouped() {
		return cmp.Or(a.Course.Group.Name, a.Course.Group.ID)
	}
	return a.Label()
}

// JobName is the name of the job, where a's own may be that of one pod.
func (a *Attempt) JobName() string {
	if a.Grouped() {
		return a.Job()[strings.LastIndexByte(a.Job(), '/')+1:]
	}
	return a.Name
}

// JobID is the scheduler's own id of the job.
func (a *Attempt) JobID() string {
	if a.Grouped() {
		return a.Course.Group.ID
	}
	return a.ID
}

// IsEstimated reports whether the times of a were inferred.
func (a *Attempt) IsEstimated() bool { return a.Status == Estimated || a.Source == SourceStateMetrics }

// Label is the id to show for a itself, which may be one pod of its job.
func (a *Attempt) Label() string {
	if a.Alias != "" {
		return a.Alias
	}
	return a.ID
}

// QueuedFrom is when a began to wait for the cluster. Before that, it waited for a dependency, for
// a hold to be released or for the time that it was to begin at.
func (a *Attempt) QueuedFrom() Time {
	eligible := a.Eligible
	if a.Source == SourceSlurm && a.Course != nil {
		eligible = max(eligible, a.Course.Early[Submitted])
	}
	if a.Start.Known() {
		eligible = min(eligible, a.Start)
	}
	return max(a.Submit, eligible)
}

// OpenEnded reports whether a started and nothing says how long it lasted.
func (a *Attempt) OpenEnded() bool {
	return a.Start.Known() && !a.End.Known() && a.Elapsed == NoMillis
}

// Held is the interval that a started attempt is known to have held its GPUs:
// an open-ended one, until it was observed.
func (a *Attempt) Held() Span {
	switch {
	case a.Elapsed != NoMillis:
		return Span{a.Start, a.Start.Add(a.Elapsed)}
	case a.End.Known():
		return Span{a.Start, a.End}
	default:
		return Span{a.Start, max(a.Start, max(a.Start, a.Observed).Add(-a.Paused()))}
	}
}

// Latest is the latest instant that a mentions.
func (a *Attempt) Latest() Time {
	latest := max(a.Submit, a.Start, a.End)
	if a.Running != Forever {
		latest = max(latest, a.Running)
	}
	if a.Start.Known() && a.Elapsed != NoMillis {
		latest = max(latest, a.Start.Add(a.Elapsed))
	}
	return latest
}

// runawayGrace is generous because Slurm's OverTimeLimit lets jobs overrun.
const runawayGrace = Day

// Runaway reports whether a is still running a day or more past its time limit,
// which usually means that the scheduler lost track of it.
func (a *Attempt) Runaway() bool {
	return a.Status == Open && !a.Live() && a.Start.Known() && a.Limit > 0 && a.Held().Length() >= a.Limit+runawayGrace
}

// requeued reports whether the state of a promises a further attempt.
func (a *Attempt) requeued() bool {
	switch strings.ToUpper(a.State) {
	case "REQUEUED", "PREEMPTED", "NODE_FAIL", "RESIZING":
		return true
	}
	return false
}
