package jobs

import (
	"cmp"
	"maps"
	"math/big"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// load is what some jobs hold and wait for now.
type load struct {
	heldGPUs, wantedGPUs fleet.Share
	// A waiting array counts as one job for each of its tasks.
	runningJobs, waitingJobs int
}

// jobLoad is the load of one job, with since when and why it waits.
type jobLoad struct {
	load
	waitingSince fleet.Time // NoTime if it does not wait
	reason       string
}

func loadOf(job []*fleet.Attempt, placer *ledger.Placer) jobLoad {
	l := jobLoad{waitingSince: fleet.NoTime}
	var wantedByTickets fleet.Share
	for _, a := range job {
		if a.Status != fleet.Open || len(a.Devices) == 0 {
			continue
		}
		var gpus fleet.Share
		for _, hold := range placer.Holds(a) {
			gpus += hold.Share
		}
		if a.Start.Known() {
			l.heldGPUs += gpus
			l.runningJobs = 1
			continue
		}
		l.noteWait(a)
		if a.IsQueuePlaceholder() {
			wantedByTickets += gpus
			continue
		}
		tasks := fleet.Share(l.waitingJobs)
		l.wantedGPUs += min(gpus, fleet.MaxShare/tasks) * tasks // min keeps the product from overflowing
	}
	// A ticket and the pods that it stands for want the same GPUs.
	l.wantedGPUs = max(l.wantedGPUs, wantedByTickets)
	return l
}

// noteWait takes an attempt that waits. However many of a job's pods do, it is one waiting job.
func (l *jobLoad) noteWait(a *fleet.Attempt) {
	l.waitingJobs = 1
	l.waitingSince = fleet.Earliest(l.waitingSince, a.QueuedFrom())
	if a.History == nil {
		return
	}
	l.waitingJobs = max(a.History.Tasks, 1)
	if reasons := a.History.WaitReasons; len(reasons) > 0 {
		l.reason = reasons[len(reasons)-1].Code
	}
}

// queueSums adds up the jobs of one queue.
type queueSums struct {
	key queueKey
	// reported is what a follower said of the queue. It is empty if only jobs name the queue.
	reported fleet.QueueEvent

	load
	longestWaiting  fleet.Millis // NoMillis if no job waits
	waitingByReason map[string]int

	// These are the waits that ended in the window.
	waits       []fleet.Millis
	waitsBySize map[string][]fleet.Millis
}

func newQueueSums(key queueKey) *queueSums {
	return &queueSums{
		key:             key,
		longestWaiting:  fleet.NoMillis,
		waitingByReason: map[string]int{},
		waitsBySize:     map[string][]fleet.Millis{},
	}
}

// addLoad adds a job that runs or waits, as it was last seen at now.
func (q *queueSums) addLoad(job jobLoad, now fleet.Time) {
	q.heldGPUs += job.heldGPUs
	q.wantedGPUs += job.wantedGPUs
	q.runningJobs += job.runningJobs
	q.waitingJobs += job.waitingJobs
	if job.waitingJobs > 0 {
		q.waitingByReason[cmp.Or(job.reason, "unknown")] += job.waitingJobs
	}
	if job.waitingSince.Known() {
		q.longestWaiting = max(q.longestWaiting, 0, now.Sub(job.waitingSince))
	}
}

func (q *queueSums) addAdmission(a Admission) {
	q.waits = append(q.waits, a.Wait)
	q.waitsBySize[a.Size] = append(q.waitsBySize[a.Size], a.Wait)
}

func (q *queueSums) hasJobs() bool {
	return q.runningJobs > 0 || q.waitingJobs > 0 || len(q.waits) > 0
}

// hasQuota reports whether the queue's quota, or else its guarantee, is stated and is not 0.
func (q *queueSums) hasQuota() bool {
	gpus := cmp.Or(q.reported.Quota, q.reported.Guaranteed)
	return gpus != "" && gpus != "0"
}

func (q *queueSums) isOverQuota() bool {
	quota, isKnown := new(big.Rat).SetString(q.reported.Quota)
	held := big.NewRat(int64(q.heldGPUs), int64(fleet.OneGPU))
	return isKnown && held.Cmp(quota) > 0
}

func (q *queueSums) status() QueueStatus {
	s := QueueStatus{
		Cluster:    ledger.OrNull(q.key.cluster),
		Name:       ledger.OrNull(q.key.name),
		Kind:       ledger.OrNull(q.reported.Kind),
		State:      ledger.OrNull(q.reported.State),
		Guaranteed: ledger.OrNull(q.reported.Guaranteed),
		Quota:      ledger.OrNull(q.reported.Quota),
		Limits:     map[string]string{},
		Used:       q.heldGPUs.String(),
		OverQuota:  q.isOverQuota(),
		Running:    q.runningJobs,
		Waiting:    q.waitingJobs,
		Backlog:    q.wantedGPUs.String(),
		Reasons:    q.waitingByReason,
		Wait:       ledger.SummarizeWaits(q.waits),
		Sizes:      []SizeWait{},
	}
	maps.Copy(s.Limits, q.reported.Limits)
	if q.longestWaiting != fleet.NoMillis {
		s.Oldest = new(q.longestWaiting.Seconds())
	}
	for _, size := range sizeClasses {
		if waits := q.waitsBySize[size]; len(waits) > 0 {
			s.Sizes = append(s.Sizes, SizeWait{GPUs: size, Wait: ledger.SummarizeWaits(waits)})
		}
	}
	return s
}
