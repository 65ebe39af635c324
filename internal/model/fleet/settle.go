package fleet

import (
	"cmp"
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
	"strings"
)

// Records are versions of what events describe, in any order and with any repeats.
type Records struct {
	Attempts    []*Attempt
	Nodes       []Node
	Faults      []Fault
	Marks       []Mark
	Queues      []Queue
	PoolChanges []PoolChange
	Verdicts    []Verdict
	Losses      []Losses
	Outages     []Outage
	Coverage    []Coverage
	// Feeds are not versions: they go to Fleet.WithFeeds.
	Feeds []Feed
}

// Append adds more to r.
func (r *Records) Append(more Records) {
	r.Attempts = append(r.Attempts, more.Attempts...)
	r.Nodes = append(r.Nodes, more.Nodes...)
	r.Faults = append(r.Faults, more.Faults...)
	r.Marks = append(r.Marks, more.Marks...)
	r.Queues = append(r.Queues, more.Queues...)
	r.PoolChanges = append(r.PoolChanges, more.PoolChanges...)
	r.Verdicts = append(r.Verdicts, more.Verdicts...)
	r.Losses = append(r.Losses, more.Losses...)
	r.Outages = append(r.Outages, more.Outages...)
	r.Coverage = append(r.Coverage, more.Coverage...)
	r.Feeds = append(r.Feeds, more.Feeds...)
}

// Fleet is a settled set of records: one version of each attempt and node.
// It never changes, so any number of readers may share it.
type Fleet struct {
	Machines    []Machine
	Faults      []Fault // by start
	Queues      []Queue
	PoolChanges []PoolChange
	Losses      []Losses
	Feeds       []Feed
	// Clusters are the names that the records mention, sorted.
	Clusters []string
	// Disputed are attempts of which two equally recent final versions disagree
	// on what was held, or by whom.
	Disputed map[*Attempt]bool
	// Extent runs from the first start to the last instant known to be held. Its
	// From is Forever if nothing started.
	Extent Span
	// OpenEnded is set when some attempt is.
	OpenEnded bool

	// dumped is the time that dumps cover, and undumped that of the attempts which are in none.
	dumped   Spans
	undumped Span

	attempts []*Attempt // grouped by job
	jobEnds  []int32
	// grouped are the attempts that belong to a JobGroup, until Settle makes jobs of them.
	grouped         []*Attempt
	hasSharedClaims bool
}

// Jobs yields the attempts of each job, earliest first. The order of jobs
// follows the input, so no result may depend on it.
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

// Only returns f with one of its jobs and no other.
func (f *Fleet) Only(job []*Attempt) *Fleet {
	only := *f
	only.attempts, only.jobEnds, only.Extent = job, []int32{int32(len(job))}, Span{Forever, NoTime}
	for _, a := range job {
		if a.Start.Known() {
			only.Extent = Span{min(only.Extent.From, a.Start), max(only.Extent.To, f.Held(a, NoTime).To)}
		}
	}
	return &only
}

// Attempts counts the attempts of all jobs.
func (f *Fleet) Attempts() int { return len(f.attempts) }

// ClusterOf resolves a record's cluster: one that names none belongs to the
// only cluster known.
func (f *Fleet) ClusterOf(named string) string {
	if named == "" && len(f.Clusters) == 1 {
		return f.Clusters[0]
	}
	return named
}

// Settle picks the version of each attempt and node that counts. The order of
// the records and their repeats make no difference.
func Settle(records Records) *Fleet {
	versions := records.Attempts
	if len(records.Marks) > 0 {
		versions = slices.Concat(versions, attemptsOf(records.Marks))
	}
	lists := newLists(records.Coverage)
	f := &Fleet{
		Queues:      settleQueues(records.Queues),
		PoolChanges: settlePoolChanges(records.PoolChanges),
		Machines:    settleNodes(records.Nodes, lists),
		Faults:      settleFaults(records.Faults),
		Losses:      settleLosses(slices.Clone(records.Losses)),
		Disputed:    map[*Attempt]bool{},
		Extent:      Span{Forever, NoTime},
		attempts:    make([]*Attempt, 0, len(versions)),
		jobEnds:     make([]int32, 0, len(versions)),
	}
	for i := range records.Nodes {
		f.noteCluster(records.Nodes[i].Cluster)
	}
	for i := range f.Queues {
		f.noteCluster(f.Queues[i].Cluster)
	}
	hashes, idOf, anyGrouped := f.survey(versions)
	next, follows := chainByID(versions, hashes, idOf)
	var group []*Attempt
	for first := range versions {
		if follows[first] {
			continue
		}
		group = append(group[:0], versions[first])
		for i := next[first]; i != 0; i = next[i] {
			group = append(group, versions[i])
		}
		if len(group) == 1 && (!anyGrouped || !group[0].Grouped()) {
			f.attempts = append(f.attempts, group[0])
			f.endJob()
		} else {
			f.addJobs(f.dropSuperseded(group))
		}
	}
	f.addGroups()
	if len(records.Outages) > 0 {
		f.applyOutages(records.Outages)
	}
	hasLists := len(lists.pods)+len(lists.nodes) > 1
	if hasLists {
		f.endVanishedPods(lists)
	}
	if f.hasSharedClaims {
		f.takeTurns()
	}
	f.applyPower()
	f.noteCoverage(records.Coverage)
	if len(f.attempts) < len(versions) || hasLists {
		f.Extent, f.OpenEnded = Span{Forever, NoTime}, false
		for _, a := range f.attempts {
			f.noteExtent(a)
		}
	}
	return f
}

func (f *Fleet) noteExtent(a *Attempt) {
	if a.Start.Known() {
		f.Extent = Span{min(f.Extent.From, a.Start), max(f.Extent.To, a.Held().To)}
		f.OpenEnded = f.OpenEnded || a.OpenEnded()
	}
}

func (f *Fleet) noteCluster(name string) {
	if at, found := slices.BinarySearch(f.Clusters, name); !found && name != "" {
		f.Clusters = slices.Insert(f.Clusters, at, name)
	}
}

// survey is the one pass that touches every version: each is a cache miss. It
// notes their clusters and extent, and returns the hash of the id that each goes under.
func (f *Fleet) survey(versions []*Attempt) (hashes []uint64, idOf func(*Attempt) string, anyGrouped bool) {
	seed := maphash.MakeSeed()
	hashes = make([]uint64, len(versions))
	cluster, anyAliasOnly := "", false
	for i, a := range versions {
		hashes[i] = maphash.String(seed, a.ID)
		f.noteExtent(a)
		anyAliasOnly, anyGrouped = anyAliasOnly || aliasOnly(a), anyGrouped || a.Grouped()
		f.hasSharedClaims = f.hasSharedClaims || a.SharedClaim != ""
		if a.Cluster != cluster {
			cluster = a.Cluster
			f.noteCluster(cluster)
		}
	}
	if !anyAliasOnly {
		return hashes, func(a *Attempt) string { return a.ID }, anyGrouped
	}
	idOf = rawIDs(versions)
	for i, a := range versions {
		hashes[i] = maphash.String(seed, idOf(a))
	}
	return hashes, idOf, anyGrouped
}

// chainByID links the versions that share an id: next[i] is another of them or
// 0, and follows[i] is false for the head of each chain. The table is
// hand-rolled because a map of a million ids takes four times the memory.
func chainByID(versions []*Attempt, hashes []uint64, idOf func(*Attempt) string) (next []int32, follows []bool) {
	type slot struct {
		hash uint32
		head int32 // index + 1
	}
	table := make([]slot, 1<<bits.Len(uint(len(versions)*3/2)))
	mask := uint64(len(table) - 1)
	next, follows = make([]int32, len(versions)), make([]bool, len(versions))
	for i, hash := range hashes {
		for at := hash & mask; ; at = (at + 1) & mask {
			entry := table[at]
			if entry.head == 0 {
				table[at] = slot{uint32(hash >> 32), int32(i + 1)}
				break
			}
			if head := entry.head - 1; entry.hash == uint32(hash>>32) && idOf(versions[head]) == idOf(versions[i]) {
				next[i], next[head], follows[i] = next[head], int32(i), true
				break
			}
		}
	}
	return next, follows
}

// aliasOnly reports whether a comes from a Slurm dump without JobIDRaw, which
// knows an array task only as "7_3".
func aliasOnly(a *Attempt) bool {
	for i := range len(a.ID) {
		if a.ID[i] == '_' || a.ID[i] == '+' {
			return a.Source == SourceSlurm
		}
	}
	return false
}

// rawIDs returns the id to group each version under: its raw one, where another
// dump gives it.
func rawIDs(versions []*Attempt) func(*Attempt) string {
	type alias struct {
		name string
		when Time
	}
	raw := map[alias]string{}
	for _, a := range versions {
		if a.Source != SourceSlurm || a.Alias == "" {
			continue
		}
		for _, when := range [...]Time{a.Submit, a.Start} {
			if key := (alias{a.Alias, when}); when.Known() {
				raw[key] = max(raw[key], a.ID)
			}
		}
	}
	return func(a *Attempt) string {
		if !aliasOnly(a) {
			return a.ID
		}
		return cmp.Or(raw[alias{a.ID, a.Start}], raw[alias{a.ID, a.Submit}], a.ID)
	}
}

// addJobs records the attempts that share an id, as one job or, where clusters
// differ or the id came round again, as several.
func (f *Fleet) addJobs(attempts []*Attempt) {
	for _, a := range attempts {
		if a.Grouped() {
			f.grouped = append(f.grouped, a)
		}
	}
	if attempts = slices.DeleteFunc(attempts, (*Attempt).Grouped); len(attempts) == 0 {
		return
	}
	slices.SortStableFunc(attempts, func(a, b *Attempt) int {
		return cmp.Or(cmp.Compare(f.ClusterOf(a.Cluster), f.ClusterOf(b.Cluster)),
			cmp.Compare(max(a.Submit, a.Start), max(b.Submit, b.Start)), cmp.Compare(a.Submit, b.Submit))
	})
	for i, a := range attempts {
		if i > 0 && !f.continues(attempts[i-1], a) {
			f.endJob()
		}
		f.attempts = append(f.attempts, a)
	}
	f.endJob()
}

// addGroups makes a job of the attempts of each JobGroup.
func (f *Fleet) addGroups() {
	byGroup := func(a, b *Attempt) int {
		return cmp.Or(cmp.Compare(a.Course.Group.ID, b.Course.Group.ID), cmp.Compare(f.ClusterOf(a.Cluster), f.ClusterOf(b.Cluster)))
	}
	slices.SortFunc(f.grouped, func(a, b *Attempt) int {
		if order := byGroup(a, b); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.Submit, b.Submit), cmp.Compare(a.Start, b.Start), cmp.Compare(a.Alias, b.Alias), cmp.Compare(a.ID, b.ID))
	})
	for i, a := range f.grouped {
		if f.attempts = append(f.attempts, a); i+1 == len(f.grouped) || byGroup(a, f.grouped[i+1]) != 0 {
			f.endJob()
		}
	}
	f.grouped = nil
}

// continues reports whether next is a further attempt of the job of previous.
func (f *Fleet) continues(previous, next *Attempt) bool {
	if f.ClusterOf(previous.Cluster) != f.ClusterOf(next.Cluster) || !strings.EqualFold(previous.User, next.User) {
		return false
	}
	begun := next.Submit
	if !begun.Known() {
		begun = next.Start
	}
	return previous.requeued() || begun < max(previous.Latest(), MinTime).Add(Day)
}

func (f *Fleet) endJob() { f.jobEnds = append(f.jobEnds, int32(len(f.attempts))) }
