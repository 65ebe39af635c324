package fleet

import (
	"hash/maphash"
	"strings"
)

// A host list of a dozen bytes can stand for 100,000 names, and each name costs memory in every
// statement. These limits are far above any real cluster's needs.
const (
	// MaxRangedHosts is how many different names the ranges in jobs' host lists may stand for,
	// beside those of known nodes.
	MaxRangedHosts = 250_000
	// maxWideHoldsADay bounds the hosts, added up, of the wide jobs that are running or that ended on one day.
	maxWideHoldsADay = 2_000_000
	wideJobHosts     = 64
)

// HostBudget says which host lists can be spelt out within those limits. The zero value is ready.
// It is not safe for concurrent use.
type HostBudget struct {
	names  map[uint64]struct{} // hashes of the names that are paid for
	ranged int                 // how many of those came from ranges
	sizes  map[string]int      // of recent lists whose names are all paid for

	holdsByDay map[Time]int
	wideJobs   map[wideJob]wideHold
}

type wideJob struct {
	cluster, id string
	submit      Time
}

type wideHold struct {
	day   Time
	hosts int
}

var hostSeed = maphash.MakeSeed()

func (b *HostBudget) init() {
	if b.names == nil {
		b.names = map[uint64]struct{}{}
		b.sizes = map[string]int{}
		b.holdsByDay = map[Time]int{}
		b.wideJobs = map[wideJob]wideHold{}
	}
}

// KnowNode makes a node's name free of charge.
func (b *HostBudget) KnowNode(name string) {
	b.init()
	b.names[maphash.String(hostSeed, name)] = struct{}{}
}

// Admit reports whether the names of a list fit, and if so how many hosts its ranges make it.
func (b *HostBudget) Admit(list string) (hosts int, fits bool) {
	if !strings.Contains(list, "[") {
		return 0, true
	}
	b.init()
	if hosts, known := b.sizes[list]; known {
		return hosts, true
	}

	names, _ := ExpandHosts(list) // a list that cannot be expanded is taken as one name
	var unpaid []uint64
	for _, name := range names {
		hash := maphash.String(hostSeed, name)
		if _, paid := b.names[hash]; !paid {
			unpaid = append(unpaid, hash)
		}
	}
	if b.ranged+len(unpaid) > MaxRangedHosts {
		return 0, false
	}
	for _, hash := range unpaid {
		b.names[hash] = struct{}{}
	}
	b.ranged += len(unpaid)

	const recentLists = 1 << 16
	if len(b.sizes) == recentLists {
		clear(b.sizes)
	}
	b.sizes[list] = len(names)
	return len(names), true
}

// Bound makes one name of the host list of an attempt that does not fit. The attempt is still billed.
func (b *HostBudget) Bound(a *Attempt) {
	day := Forever
	if a.Status != Open {
		day = a.Latest() / Time(Day)
	}
	if a.Start.Known() {
		a.Nodes = b.bounded(a.Nodes, wideJob{a.Cluster, a.ID, a.Submit}, day)
	} else if _, fits := b.Admit(a.Nodes); !fits {
		a.Nodes = asOneName.Replace(a.Nodes)
	}
}

// BoundMark is Bound for a job that is reported by its points.
func (b *HostBudget) BoundMark(m *Mark) {
	m.Nodes = b.bounded(m.Nodes, wideJob{m.Cluster, m.Job, Time(m.Attempt)}, m.at/Time(Day))
}

var asOneName = strings.NewReplacer("[", "(", "]", ")")

func (b *HostBudget) bounded(list string, job wideJob, day Time) string {
	hosts, fits := b.Admit(list)
	if fits && (hosts < wideJobHosts || b.admitWide(job, wideHold{day, hosts})) {
		return list
	}
	return asOneName.Replace(list)
}

// admitWide counts a job once, as its latest version has it.
func (b *HostBudget) admitWide(job wideJob, hold wideHold) bool {
	earlier := b.wideJobs[job]
	b.holdsByDay[earlier.day] -= earlier.hosts
	delete(b.wideJobs, job)
	if b.holdsByDay[hold.day]+hold.hosts > maxWideHoldsADay {
		return false
	}
	b.holdsByDay[hold.day] += hold.hosts
	b.wideJobs[job] = hold
	return true
}
