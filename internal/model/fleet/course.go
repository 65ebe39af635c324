package fleet

import (
	"slices"
	"strings"
)

// Point is one of the eight moments in an attempt's life, T1 to T8.
type Point uint8

// The points.
const (
	Received  Point = iota
	Stored          // by the scheduler's own database
	Enqueued        // in a queue in front of the cluster
	Dequeued        // and let out of it
	Submitted       // to the cluster's scheduler
	Scheduled       // the GPUs were handed over
	Ran
	Finished
)

func (p Point) String() string { return "T" + string('1'+rune(p)) }

// StatusNames name the time from each point to the next, as PaddleFlow does.
var StatusNames = [Finished]string{"1-DBInserting", "2-Enqueue", "3-Dequeue", "4-Submitting", "5-Pending", "6-Creating", "7-Running"}

// Points are the times of T1 to T8; NoTime is not known.
type Points [Finished + 1]Time

// NoPoints has none.
var NoPoints = Points{NoTime, NoTime, NoTime, NoTime, NoTime, NoTime, NoTime, NoTime}

// InOrder moves points that different clocks have put out of order. T6 stays, and
// then T8, because those two are the bill.
func (p Points) InOrder() Points {
	if p[Finished].Known() {
		p[Finished] = max(p[Finished], p[Scheduled])
	}
	if p[Ran].Known() {
		p[Ran] = max(p[Ran], p[Scheduled])
	}
	limit := Forever
	for i, t := range slices.Backward(p[:]) {
		if t.Known() {
			limit = min(limit, t)
			p[i] = limit
		}
	}
	return p
}

// Last returns the highest point that is known.
func (p *Points) Last() (_ Point, known bool) {
	for i, t := range slices.Backward(p[:]) {
		if t.Known() {
			return Point(i), true
		}
	}
	return 0, false
}

// Duration is the time from a point to the next or, if no later one is known, to now,
// which may be NoTime.
func (p *Points) Duration(from Point, now Time, source Source) (_ Millis, known bool) {
	end := p[from+1]
	// Slurm and Kubernetes have no T2, so a job that is held back is in no known status.
	if last, _ := p.Last(); last == from && (from > Received || source == SourcePoints) {
		end = now
	}
	return Span{p[from], end}.Length(), p[from].Known() && end.Known()
}

// JobGroup is the job that an attempt is a part of, where the job has an id of its
// own. Its JSON is public.
type JobGroup struct {
	ID   string `json:"id"`
	Kind string `json:"kind,omitempty" doc:"Such as Job, JobSet, Deployment or Pod."`
	Name string `json:"name,omitempty" doc:"The id that people use."`
}

// IsService reports whether the job makes pods for as long as it exists.
func (g JobGroup) IsService() bool {
	return slices.Contains([]string{"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "TensorFusionWorkload"}, g.Kind)
}

// Reason is a scheduler's word for why an attempt waited, from an instant on.
type Reason struct {
	Since         Time
	Code, Message string
}

// Indexes are the GPUs that an attempt has on some nodes. Its JSON is public.
type Indexes struct {
	Nodes string `json:"nodes,omitempty" doc:"A host list."`
	IDs   []int  `json:"ids"`
}

// Crashes is a series of short runs of a container that failed.
type Crashes struct {
	Span
	Count int
}

// ShortRun is the longest that counts as a crash, and the longest pause within a series of them.
const ShortRun = 15 * Minute

// WithCrash returns series with a run that failed, unless that is no news.
func WithCrash(series []Crashes, run Crashes) []Crashes {
	n := len(series) - 1
	switch {
	case run.Length() > ShortRun || n >= 0 && run.To <= series[n].To:
		return series
	case n >= 0 && run.From.Sub(series[n].To) <= ShortRun:
		return append(slices.Clone(series[:n]), Crashes{Span{series[n].From, run.To}, series[n].Count + 1})
	}
	return append(slices.Clone(series[max(0, n+2-maxReasons):]), run)
}

// Course is what following a scheduler adds to an attempt, which files lack.
// It never changes once it is a part of one.
type Course struct {
	Group   JobGroup
	Early   [Scheduled]Time // T1 to T5
	Reasons []Reason
	Indexes []Indexes
	// Crashes are the times in which a pod's containers kept failing and were started again.
	Crashes []Crashes
	// Paused is how long an attempt that still runs has been suspended.
	Paused Millis
	// Tasks is how many jobs a queued array stands for; 0 is one.
	Tasks int
	// Live is set while a follower vouches for the attempt: it lasts at least as
	// long as its cluster's Feed says.
	Live bool
	// Ticket is set if the attempt is only a job's place in a queue, which
	// pods take over once it is admitted.
	Ticket bool
	// Unscheduled is set if T6 is not known, and Start is T7.
	Unscheduled bool
}

// NewCourse returns one of which nothing is known.
func NewCourse() *Course { return &Course{Early: [Scheduled]Time(NoPoints[:Scheduled])} }

// Admitted is the state of a ticket that was let out of its queue.
const Admitted = "Admitted"

// Unschedulable is the code of a Reason that counts as a failure to schedule.
const Unschedulable = "Unschedulable"

const maxReasons = 20

// WithReason returns reasons and then latest, unless that is no news. Messages
// are not news: they count nodes, and change at every try.
func WithReason(reasons []Reason, latest Reason) []Reason {
	n := len(reasons)
	if latest.Code == "" || n == maxReasons || n > 0 && reasons[n-1].Code == latest.Code {
		return reasons
	}
	if n > 0 {
		latest.Since = max(latest.Since, reasons[n-1].Since)
	}
	const longest = 500
	latest.Message = strings.ToValidUTF8(latest.Message[:min(len(latest.Message), longest)], "")
	return append(slices.Clip(reasons), latest)
}

// Live reports whether a follower vouches for a.
func (a *Attempt) Live() bool { return a.Course != nil && a.Course.Live }

// Ticket reports whether a is only a place in a queue.
func (a *Attempt) Ticket() bool { return a.Course != nil && a.Course.Ticket }

// Grouped reports whether a belongs to a job with an id of its own.
func (a *Attempt) Grouped() bool { return a.Course != nil && a.Course.Group.ID != "" }

// Paused is the time that an open-ended attempt is not billed for.
func (a *Attempt) Paused() Millis {
	if a.Course == nil {
		return 0
	}
	return a.Course.Paused
}

// Points returns those that are known of a, in order.
func (a *Attempt) Points() Points {
	p := NoPoints
	switch {
	case a.Course != nil:
		copy(p[:], a.Course.Early[:])
	case a.Source == SourcePodList:
		p[Received], p[Submitted] = a.Submit, a.Submit
	default:
		p[Received] = a.Submit
		p[Submitted] = a.Eligible
	}
	if p[Scheduled] = a.Start; a.Running != Forever {
		p[Ran] = a.Running
	}
	if a.Course != nil && a.Course.Unscheduled {
		p[Scheduled] = NoTime
	}
	// Slurm's start is when the script runs, once the nodes are configured.
	if a.Source == SourceSlurm && a.State != "CONFIGURING" {
		p[Ran] = a.Start
	}
	if a.Status != Open && (!a.Ticket() || a.State != Admitted) {
		if p[Finished] = a.End; a.Start.Known() {
			p[Finished] = max(a.End, a.Held().To)
		}
	}
	return p.InOrder()
}

// Current returns the attempt that speaks for a job: the latest that is not over,
// or else the latest.
func Current(attempts []*Attempt) *Attempt {
	latest := attempts[len(attempts)-1]
	for i := len(attempts) - 1; i >= 0 && latest.Grouped(); i-- {
		if attempts[i].Status == Open {
			return attempts[i]
		}
	}
	return latest
}

// JobPoints returns those of a job. A requeued one starts over; a group of pods
// reaches a point with its first, and finishes with its last.
func JobPoints(attempts []*Attempt) Points {
	current := Current(attempts)
	if !current.Grouped() {
		return current.Points()
	}
	job, finished := NoPoints, NoTime
	for _, a := range attempts {
		own := a.Points()
		for i, t := range own[:Finished] {
			job[i] = Earliest(job[i], t)
		}
		finished = max(finished, own[Finished])
	}
	if current.Status != Open {
		job[Finished] = finished
	}
	return job.InOrder()
}
