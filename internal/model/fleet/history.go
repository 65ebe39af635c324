package fleet

import (
	"slices"
	"strings"
)

// SchedulingHistory is the scheduling history of an attempt: what a follower learns by watching the scheduler, and a
// dump does not have. For example, it can say that a pod belongs to the Job "ns/train", was queued at 09:00,
// was unschedulable from 09:05, and then got GPUs 0 and 1 of its node.
//
// It must not be modified once it is part of an attempt.
type SchedulingHistory struct {
	// Group is the job that the attempt belongs to, if that has an id of its own.
	Group JobGroup
	// EarlyPoints has the times of the points before the GPUs were handed over, T1 to T5.
	EarlyPoints [Scheduled]Time
	// WaitReasons say why the attempt waited, oldest first.
	WaitReasons []WaitReason
	// Indexes say which GPUs it got.
	Indexes []Indexes
	// CrashLoops are the times in which a pod's containers kept failing and were restarted.
	CrashLoops []CrashLoop
	// Paused is how long an attempt that is still running has been suspended.
	Paused Millis
	// Tasks is how many jobs a queued job array stands for. Zero means one.
	Tasks int
	// Live is set while a follower tracks the attempt. The follower sends a new version only when something
	// changes, so the attempt is taken to last for as long as its cluster's Feed was seen.
	Live bool
	// IsQueuePlaceholder is set if the attempt is only a placeholder for a job in a queue, such as a Kueue workload.
	// Once the job is admitted, its pods take over.
	IsQueuePlaceholder bool
	// StartIsInferred is set if T6 is not known, so that the attempt's Start is T7.
	StartIsInferred bool
}

// NewSchedulingHistory returns a scheduling history with no known times.
func NewSchedulingHistory() *SchedulingHistory {
	return &SchedulingHistory{EarlyPoints: NoPoints.early()}
}

// Admitted is the state of a queue placeholder whose job was let out of the queue.
const Admitted = "Admitted"

// Live reports whether a follower is tracking a.
func (a *Attempt) Live() bool { return a.History != nil && a.History.Live }

// IsQueuePlaceholder reports whether a is only a placeholder for a job in a queue.
func (a *Attempt) IsQueuePlaceholder() bool { return a.History != nil && a.History.IsQueuePlaceholder }

// InJobGroup reports whether a belongs to a JobGroup.
func (a *Attempt) InJobGroup() bool { return a.History != nil && a.History.Group.ID != "" }

// Paused returns how long an open-ended attempt has been suspended. That time is not billed.
func (a *Attempt) Paused() Millis {
	if a.History == nil {
		return 0
	}
	return a.History.Paused
}

// JobGroup is a job whose id differs from those of its attempts, such as a Kubernetes Job with its pods.
// Its JSON is public.
type JobGroup struct {
	ID   string `json:"id"`
	Kind string `json:"kind,omitempty" doc:"Such as Job, JobSet, Deployment or Pod."`
	Name string `json:"name,omitempty" doc:"The id that people use."`
}

// IsService reports whether the job keeps making pods for as long as it exists, and so never completes.
func (g JobGroup) IsService() bool {
	switch g.Kind {
	case "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "TensorFusionWorkload":
		return true
	}
	return false
}

// Indexes says which GPUs an attempt has on each of some nodes. Its JSON is public.
type Indexes struct {
	Nodes string `json:"nodes,omitempty" doc:"A host list."`
	IDs   []int  `json:"ids"`
}

// maxHistoryEntries is the most wait reasons, and the most crash loops, that one attempt keeps.
const maxHistoryEntries = 20

// WaitReason is the scheduler's explanation of why an attempt waited, such as "Priority". It holds until the next.
type WaitReason struct {
	Since         Time
	Code, Message string
}

// Unschedulable is the code of a wait reason that counts as a failure to schedule.
const Unschedulable = "Unschedulable"

const maxReasonMessageBytes = 500

// WithWaitReason returns reasons with latest added, unless it has the same code as the last one or the list is
// full. A new message alone does not count, because messages count nodes and so change at every try.
// The argument is not modified.
func WithWaitReason(reasons []WaitReason, latest WaitReason) []WaitReason {
	if latest.Code == "" || len(reasons) == maxHistoryEntries {
		return reasons
	}
	if len(reasons) > 0 {
		previous := reasons[len(reasons)-1]
		if previous.Code == latest.Code {
			return reasons
		}
		latest.Since = max(latest.Since, previous.Since)
	}
	shortened := latest.Message[:min(len(latest.Message), maxReasonMessageBytes)]
	latest.Message = strings.ToValidUTF8(shortened, "")
	return append(slices.Clip(reasons), latest)
}

// CrashLoop is a crash loop: Count short runs of a container that failed, one soon after another.
type CrashLoop struct {
	Span
	Count int
}

// MaxCrashLength is the longest run that counts as a crash, and also the longest pause within a crash loop.
const MaxCrashLength = 15 * Minute

// WithCrash returns loops with one failed run added, either to the last loop or as a new one. It ignores a run
// that is too long to be a crash, or that was counted already. If the list is full, the oldest loop is dropped.
// The argument is not modified.
func WithCrash(loops []CrashLoop, run CrashLoop) []CrashLoop {
	if run.Length() > MaxCrashLength {
		return loops
	}
	if len(loops) > 0 {
		last := loops[len(loops)-1]
		if run.To <= last.To {
			return loops
		}
		if run.From.Sub(last.To) <= MaxCrashLength {
			extended := slices.Clone(loops)
			extended[len(extended)-1] = CrashLoop{Span{last.From, run.To}, last.Count + 1}
			return extended
		}
	}
	excess := max(0, len(loops)+1-maxHistoryEntries)
	return append(slices.Clone(loops[excess:]), run)
}
