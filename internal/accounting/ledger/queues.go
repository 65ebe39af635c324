package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// QueueList is every queue that has a quota or a job. Its JSON is public.
type QueueList struct {
	From     *string         `json:"from" doc:"Start of the window of the waits."`
	To       *string         `json:"to"`
	Zone     string          `json:"zone"`
	Queues   []QueueStatus   `json:"queues"`
	Clusters []ClusterStatus `json:"clusters"`
	Warnings []string        `json:"warnings"`
	Problems []fleet.Problem `json:"problems"`
}

// QueueStatus is a queue as it was last seen, and its waits in the window.
type QueueStatus struct {
	Cluster    *string           `json:"cluster"`
	Name       *string           `json:"name" doc:"Null for the jobs that name no queue."`
	Kind       *string           `json:"kind" doc:"kueue, volcano, partition or qos; null if only jobs name it. A Slurm job is in a partition and in a QoS."`
	State      *string           `json:"state"`
	Guaranteed *string           `json:"guaranteed_gpus"`
	Quota      *string           `json:"quota_gpus" doc:"Null if there is none, or it is not known."`
	Limits     map[string]string `json:"limits"`
	Used       string            `json:"used_gpus"`
	OverQuota  bool              `json:"over_quota" doc:"It uses more than its quota, as it may once that is lowered or is not enforced."`
	Running    int               `json:"running_jobs"`
	Waiting    int               `json:"waiting_jobs"`
	Backlog    string            `json:"waiting_gpus"`
	Oldest     *string           `json:"longest_waiting_seconds"`
	Reasons    map[string]int    `json:"waiting_reasons" doc:"Waiting jobs, by the scheduler's reason."`
	Wait       Wait              `json:"wait" doc:"A group of pods counts once, from its request to its first pod."`
	Sizes      []SizeWait        `json:"wait_by_size"`
}

// SizeWait is the waits of the jobs of one size.
type SizeWait struct {
	GPUs string `json:"gpus" enum:"1,2-4,5-8,9-32,33+"`
	Wait
}

type queueKey struct {
	cluster, name string
	qos           bool
}

type queueTally struct {
	fleet.QueueEvent
	standing
	oldest  fleet.Millis
	reasons map[string]int
	all     cell
	sizes   map[string]*cell
}

type queueTallies map[queueKey]*queueTally

func (all queueTallies) at(key queueKey) *queueTally {
	if all[key] == nil {
		all[key] = &queueTally{oldest: fleet.NoMillis, reasons: map[string]int{}, sizes: map[string]*cell{}}
	}
	return all[key]
}

// of returns the queue of a, and its QoS if that is known as one.
func (all queueTallies) of(f *fleet.Fleet, a *fleet.Attempt) []*queueTally {
	cluster := f.ClusterOf(a.Cluster)
	tallies := make([]*queueTally, 1, 2)
	tallies[0] = all.at(queueKey{cluster, a.Queue, false})
	if qos := all[queueKey{cluster, a.QoS, true}]; qos != nil {
		tallies = append(tallies, qos)
	}
	return tallies
}

// ListQueues uses the window, the scope, the paging and the filters on accounts, clusters and
// queues of q. A reader limited to some accounts sees only their jobs.
func ListQueues(f *fleet.Fleet, q Query) (*QueueList, error) {
	for key := range q.Where {
		if key != Account && key != Cluster && key != Queue {
			return nil, fmt.Errorf("where: queues can be filtered by account, cluster and queue, not by %s", key)
		}
	}
	t, all := newTally(f, q), queueTallies{}
	passes := func(key Key, value string) bool {
		wanted, filtered := t.Where[key]
		return !filtered || slices.ContainsFunc(wanted, func(name string) bool { return fleet.Fold(name) == fleet.Fold(value) })
	}
	for _, queue := range f.Queues {
		all.at(queueKey{f.ClusterOf(queue.Cluster), queue.Name, queue.Kind == fleet.QueueQoS}).QueueEvent = queue.QueueEvent
	}
	for attempts := range f.Jobs() {
		if a := fleet.Current(attempts); a.Status == fleet.Open && len(a.Devices) > 0 && passes(Account, a.Account) {
			now := t.placer.standingOf(f, attempts)
			for _, queue := range all.of(f, a) {
				queue.add(now, seenUntil(f, a))
			}
		}
	}
	for admission := range Admissions(f) {
		if a := admission.Attempt; q.Window.Contains(a.Start) && passes(Account, a.Account) {
			for _, queue := range all.of(f, a) {
				queue.admit(admission)
			}
		}
	}

	list := &QueueList{
		From: t.timeOrNull(q.Window.From), To: t.timeOrNull(q.Window.To), Zone: q.Zone.String(), Queues: []QueueStatus{}, Problems: []fleet.Problem{},
		Clusters: Clusters(f, q.Zone, q.Scope), Warnings: FeedWarnings(f, NewQuery().Window, q.Zone, q.Scope),
	}
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b queueKey) int {
		return cmp.Or(cmp.Compare(a.cluster, b.cluster), cmp.Compare(all[a].Kind, all[b].Kind), cmp.Compare(a.name, b.name))
	}) {
		queue := all[key]
		inUse := queue.running+queue.waiting+len(queue.all.waits) > 0
		if passes(Cluster, key.cluster) && passes(Queue, key.name) && (inUse || q.Scope.All() && cmp.Or(queue.Quota, queue.Guaranteed, "0") != "0") {
			list.Queues = append(list.Queues, queue.status(key))
		}
	}
	if list.Queues = list.Queues[min(q.Offset, len(list.Queues)):]; q.Limit > 0 {
		list.Queues = list.Queues[:min(q.Limit, len(list.Queues))]
	}
	return list, nil
}

func (q *queueTally) add(job standing, now fleet.Time) {
	q.held, q.wanted, q.running, q.waiting = q.held+job.held, q.wanted+job.wanted, q.running+job.running, q.waiting+job.waiting
	if job.waiting > 0 {
		q.reasons[cmp.Or(job.reason, "unknown")] += job.waiting
	}
	if job.since.Known() {
		q.oldest = max(q.oldest, 0, now.Sub(job.since))
	}
}

func (q *queueTally) admit(a Admission) {
	if q.sizes[a.Size] == nil {
		q.sizes[a.Size] = &cell{}
	}
	q.all.waits, q.sizes[a.Size].waits = append(q.all.waits, a.Wait), append(q.sizes[a.Size].waits, a.Wait)
}

func (q *queueTally) status(key queueKey) QueueStatus {
	s := QueueStatus{
		Cluster: orNull(key.cluster), Name: orNull(key.name), Kind: orNull(q.Kind), State: orNull(q.State),
		Guaranteed: orNull(q.Guaranteed), Quota: orNull(q.Quota), Limits: map[string]string{},
		Used: q.held.String(), Running: q.running, Waiting: q.waiting, Backlog: q.wanted.String(), Reasons: q.reasons,
		Wait: waitOver(q.all.waits), Sizes: []SizeWait{},
	}
	maps.Copy(s.Limits, q.Limits)
	if quota, isKnown := new(big.Rat).SetString(q.Quota); isKnown {
		s.OverQuota = big.NewRat(int64(q.held), int64(fleet.OneGPU)).Cmp(quota) > 0
	}
	if q.oldest != fleet.NoMillis {
		s.Oldest = new(q.oldest.Seconds())
	}
	for _, size := range Sizes {
		if c := q.sizes[size]; c != nil {
			s.Sizes = append(s.Sizes, SizeWait{size, waitOver(c.waits)})
		}
	}
	return s
}
