package fleet

import "iter"

// Fleet is everything that is known of some clusters once their records are settled: each attempt once,
// grouped into jobs, and the history of each node. Settle makes one. It is never modified afterwards, so any
// number of goroutines may read it.
//
// For example, this prints what each attempt held, and when:
//
//	for attempts := range f.Jobs() {
//		for _, a := range attempts {
//			if a.HeldGPUs() {
//				fmt.Println(a.Job(), a.Devices, f.Held(a, NoTime))
//			}
//		}
//	}
type Fleet struct {
	NodeHistories []NodeHistory
	Faults        []Fault // in order of start
	Queues        []Queue
	PoolChanges   []PoolChange
	Losses        []Losses
	Feeds         []Feed
	// Clusters has the names of the clusters that the records mention, sorted.
	Clusters []string
	// Disputed has the attempts for which two equally recent final versions disagree on what was held, or
	// by whom.
	Disputed map[*Attempt]bool
	// Extent runs from the first start of an attempt to the last instant at which one is known to have been
	// running. Its From is Forever if nothing has started.
	Extent Span
	// OpenEnded is set if any attempt is open-ended.
	OpenEnded bool

	// dumped is the time that dumps cover. undumped is the extent of the attempts that are in no dump.
	dumped   Spans
	undumped Span

	// attempts has the attempts of one job after another, and jobEnds the index at which each job ends.
	// For a million jobs, that takes far less memory than a slice for each.
	attempts []*Attempt
	jobEnds  []int32
}

// Jobs yields the attempts of each job, earliest first. The order of the jobs follows that of the input, so
// no result may depend on it.
func (f *Fleet) Jobs() iter.Seq[[]*Attempt] {
	return func(yield func([]*Attempt) bool) {
		var start int32
		for _, end := range f.jobEnds {
			if !yield(f.attempts[start:end]) {
				return
			}
			start = end
		}
	}
}

// OnlyJob returns a copy of f that has one of its jobs and no other.
func (f *Fleet) OnlyJob(job []*Attempt) *Fleet {
	only := *f
	only.attempts = job
	only.jobEnds = []int32{int32(len(job))}
	only.Extent = NoExtent()
	for _, a := range job {
		if a.Start.Known() {
			only.Extent = only.Extent.Extend(f.Held(a, NoTime))
		}
	}
	return &only
}

// AttemptCount returns the number of attempts of all jobs.
func (f *Fleet) AttemptCount() int { return len(f.attempts) }

// ClusterOf returns the cluster that a record belongs to, given the one that it names. If it names none and
// only one cluster is known, it belongs to that one.
func (f *Fleet) ClusterOf(named string) string {
	if named == "" && len(f.Clusters) == 1 {
		return f.Clusters[0]
	}
	return named
}

// mayBeSameCluster reports whether two records may be of one cluster. A record that names none may be of any.
func mayBeSameCluster(a, b string) bool { return a == b || a == "" || b == "" }
