package fleet

import "slices"

// Point is one of the eight milestones in the life of an attempt, which users know as T1 to T8. Most schedulers
// report only some of them. GPUs are billed from T6 to T8.
type Point uint8

// The points.
const (
	Received  Point = iota // T1: the platform received the job
	Stored                 // T2: it saved the job in its own database
	Enqueued               // T3: the job entered a queue in front of the cluster
	Dequeued               // T4: it was let out of that queue
	Submitted              // T5: it was submitted to the cluster's scheduler
	Scheduled              // T6: the GPUs were handed over
	Ran                    // T7: its containers began to run
	Finished               // T8: it ended
)

// String returns "T1" to "T8".
func (p Point) String() string { return "T" + string('1'+rune(p)) }

// PaddleFlowStatusNames has PaddleFlow's name for the time from each point to the next.
var PaddleFlowStatusNames = [Finished]string{
	Received:  "1-DBInserting",
	Stored:    "2-Enqueue",
	Enqueued:  "3-Dequeue",
	Dequeued:  "4-Submitting",
	Submitted: "5-Pending",
	Scheduled: "6-Creating",
	Ran:       "7-Running",
}

// Points has the time of each Point, or NoTime where that is not known.
type Points [Finished + 1]Time

// NoPoints has no known times.
var NoPoints = Points{NoTime, NoTime, NoTime, NoTime, NoTime, NoTime, NoTime, NoTime}

// early returns the times of T1 to T5.
func (p *Points) early() [Scheduled]Time { return [Scheduled]Time(p[:Scheduled]) }

// InOrder returns p with its times in order, since different clocks may have recorded them. T6 and T8 decide
// the bill, so T6 never moves, and T8 moves only if it is before T6.
func (p Points) InOrder() Points {
	if p[Finished].Known() {
		p[Finished] = max(p[Finished], p[Scheduled])
	}
	if p[Ran].Known() {
		p[Ran] = max(p[Ran], p[Scheduled])
	}
	// Any point that is later than one of its successors moves back to that successor.
	limit := Forever
	for point, t := range slices.Backward(p[:]) {
		if t.Known() {
			limit = min(limit, t)
			p[point] = limit
		}
	}
	return p
}

// Last returns the highest point that is known.
func (p *Points) Last() (last Point, known bool) {
	for point, t := range slices.Backward(p[:]) {
		if t.Known() {
			return Point(point), true
		}
	}
	return 0, false
}

// Duration returns the time from a point to the next one. If the attempt has got no further than that point,
// it returns the time until now, which may be NoTime.
func (p *Points) Duration(from Point, now Time, source Source) (duration Millis, known bool) {
	end := p[from+1]
	last, _ := p.Last()
	// Slurm and Kubernetes have no T2, so a job of theirs that is held at T1 is not waiting for T2.
	awaitsNext := from > Received || source == SourcePoints
	if last == from && awaitsNext {
		end = now
	}
	return Span{p[from], end}.Length(), p[from].Known() && end.Known()
}

// Points returns the known points of a, in order.
func (a *Attempt) Points() Points {
	points := NoPoints
	switch {
	case a.History != nil:
		copy(points[:], a.History.EarlyPoints[:])
	case a.Source == SourcePodList:
		points[Received] = a.Submit
		points[Submitted] = a.Submit
	default:
		points[Received] = a.Submit
		points[Submitted] = a.Eligible
	}

	if a.History == nil || !a.History.StartIsInferred {
		points[Scheduled] = a.Start
	}

	switch {
	case a.Source == SourceSlurm && a.State != "CONFIGURING":
		// Slurm's start time is when the script runs, once the nodes are configured.
		points[Ran] = a.Start
	case a.Running != Forever:
		points[Ran] = a.Running
	}

	// When a queue placeholder ends by being admitted, its job goes on.
	wasAdmitted := a.IsQueuePlaceholder() && a.State == Admitted
	if a.Status != Open && !wasAdmitted {
		points[Finished] = a.End
		if a.Start.Known() {
			points[Finished] = max(a.End, a.Held().To)
		}
	}
	return points.InOrder()
}

// CurrentAttempt returns the attempt that represents a job, given the job's attempts in order. That is the last one,
// except that in a JobGroup the last one that is still open comes first.
func CurrentAttempt(attempts []*Attempt) *Attempt {
	last := attempts[len(attempts)-1]
	if !last.InJobGroup() {
		return last
	}
	for _, a := range slices.Backward(attempts) {
		if a.Status == Open {
			return a
		}
	}
	return last
}

// JobPoints returns the points of a job, given its attempts in order. A requeued job starts over, so it has
// the points of its last attempt. A JobGroup reaches each point with its first pod, and finishes with its last.
func JobPoints(attempts []*Attempt) Points {
	current := CurrentAttempt(attempts)
	if !current.InJobGroup() {
		return current.Points()
	}
	job := NoPoints
	lastFinish := NoTime
	for _, a := range attempts {
		own := a.Points()
		for point := range Finished {
			job[point] = Earliest(job[point], own[point])
		}
		lastFinish = max(lastFinish, own[Finished])
	}
	if current.Status != Open {
		job[Finished] = lastFinish
	}
	return job.InOrder()
}
