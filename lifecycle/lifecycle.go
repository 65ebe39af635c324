// Package lifecycle follows jobs from request to finish, for a scheduler of your own.
//
// A job passes eight points, T1 to T8, and the time from each to the next is a status. A
// [Manager] keeps the points of recent jobs, [Serve] publishes them to Prometheus under
// PaddleFlow's pf_metric_* names, and a [Client] reports them to a gputally server, which
// bills the GPUs from T6 to T8:
//
//	jobs := lifecycle.NewManager(lifecycle.Options{})
//	go lifecycle.Serve(ctx, "", lifecycle.Sources{Manager: jobs})
//	jobs.Record("job-1", lifecycle.T1, time.Now(), lifecycle.Labels{lifecycle.UserName: "ada"})
//
// Record only the points that your scheduler has. A status that lacks either of its
// points is unknown, never zero.
package lifecycle

import (
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Point is a moment in a job's life.
type Point int

// The points.
const (
	T1 Point = iota + 1 // the request was received
	T2                  // it was stored
	T3                  // it was enqueued
	T4                  // it was dequeued
	T5                  // it was submitted to the cluster
	T6                  // it was scheduled, and so has its GPUs
	T7                  // it runs
	T8                  // it has finished
)

// String returns the name of the point, such as T6.
func (p Point) String() string { return "T" + strconv.Itoa(int(p)) }

func (p Point) valid() bool { return p >= T1 && p <= T8 }

// Status is the time from one point to the next.
type Status int

// The statuses. The first lasts from T1 to T2, and so on.
const (
	DBInserting Status = iota + 1
	Enqueue
	Dequeue
	Submitting
	Pending
	Creating
	Running
)

// String returns the value of the label "status", such as 5-Pending.
func (s Status) String() string {
	if !s.valid() {
		return "Status(" + strconv.Itoa(int(s)) + ")"
	}
	return fleet.PaddleFlowStatusNames[s-DBInserting]
}

// Points returns the points at which the status starts and ends.
func (s Status) Points() (from, to Point) { return Point(s), Point(s + 1) }

func (s Status) valid() bool { return s >= DBInserting && s <= Running }

// Labels describe a job.
type Labels map[string]string

// The labels that pf_metric_job_time has. A manager keeps any others too.
const (
	QueueID        = "queueID"
	QueueName      = "queueName"
	UserName       = "userName"
	FinishedStatus = "finishedStatus"
)

// Timeline is what is known of one job.
type Timeline struct {
	Key    string
	Labels Labels
	// points starts with T1, and has the zero time for those that are not known.
	points [T8]time.Time
}

// Time returns when the job reached a point, if that is known.
func (t *Timeline) Time(p Point) (_ time.Time, known bool) {
	if !p.valid() {
		return time.Time{}, false
	}
	at := t.points[p-T1]
	return at, !at.IsZero()
}

// Status returns the status that follows the job's highest point. A job that has finished
// is in no status, and underWay is false.
func (t *Timeline) Status() (_ Status, underWay bool) {
	for p := T8; p >= T1; p-- {
		if _, known := t.Time(p); known {
			return Status(p), p != T8
		}
	}
	return 0, false
}

// Duration returns how long a status lasted or, if the job is still in it, has lasted by
// now. Points that clocks have put out of order give zero.
func (t *Timeline) Duration(s Status, now time.Time) (_ time.Duration, known bool) {
	from, to := s.Points()
	start, begun := t.Time(from)
	end, ended := t.Time(to)
	if current, underWay := t.Status(); underWay && current == s {
		end = now
		ended = true
	}
	if !begun || !ended {
		return 0, false
	}
	return max(0, end.Sub(start)), true
}
