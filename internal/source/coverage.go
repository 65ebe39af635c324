package source

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Contents are the things that a list names. The zero value has none.
type Contents struct{ created map[string]fleet.Time }

// Add notes a thing, and when it was made if that is known.
func (c *Contents) Add(name string, created fleet.Time) {
	if c.created == nil {
		c.created = map[string]fleet.Time{}
	}
	if known, isThere := c.created[name]; !isThere || created > known {
		c.created[name] = created
	}
}

// marksOfEach is how many things of each of two sorts stand for a list.
const marksOfEach = 16

// Coverage describes the list by the things that a later list of the same cluster is likeliest to have
// too: the oldest, and those whose digests come first.
func (c *Contents) Coverage(of string, at fleet.Time) fleet.Coverage {
	created := make(map[string]fleet.Time, len(c.created))
	for name, t := range c.created {
		digest := sha256.Sum256([]byte(name))
		created[hex.EncodeToString(digest[:6])] = t
	}
	marks := slices.Sorted(maps.Keys(created))
	dated := slices.DeleteFunc(slices.Clone(marks), func(mark string) bool { return !created[mark].Known() })
	slices.SortStableFunc(dated, func(a, b string) int { return cmp.Compare(created[a], created[b]) })

	coverage := fleet.NewCoverage(of)
	coverage.To = at
	chosen := slices.Concat(marks[:min(len(marks), marksOfEach)], dated[:min(len(dated), marksOfEach)])
	coverage.Marks = slices.Compact(slices.Sorted(slices.Values(chosen)))
	if len(dated) > 0 {
		coverage.Oldest = created[dated[0]]
	}
	return coverage
}

// ListNodes marks the nodes of r as a list of one moment, which may be of only some partitions.
func (r *Result) ListNodes() {
	var contents Contents
	pools := map[string]bool{}
	for i := range r.Records.Nodes {
		node := &r.Records.Nodes[i]
		if node.Unnamed {
			return
		}
		contents.Add("node "+node.Name, fleet.NoTime)
		for _, pool := range node.Pools {
			pools[pool] = true
		}
	}
	for i := range r.Records.Nodes {
		r.Records.Nodes[i].Listed = true
	}
	// One node is most likely `scontrol show node NAME`, which says nothing of the others.
	if len(r.Records.Nodes) > 1 && r.Unreadables == 0 {
		coverage := contents.Coverage(fleet.OfNodes, r.Span.To)
		coverage.Pools = slices.Sorted(maps.Keys(pools))
		r.Coverage = append(r.Coverage, coverage)
	}
}

// beginning finds the time from which a dump has every job. A dump has the jobs that ended after
// some time, which the first end is no earlier than, however long before that they started.
type beginning struct {
	firstEnd fleet.Time
	// starts has at least those that are not after firstEnd.
	starts []fleet.Time
}

func (b *beginning) note(a *fleet.Attempt) {
	if a.End.Known() {
		b.firstEnd = min(b.firstEnd, a.End)
	}
	if a.Start.Known() && a.Start <= b.firstEnd {
		b.starts = append(b.starts, a.Start)
	}
}

// CoverDump notes that r has all the jobs from its beginning to the latest time that it mentions.
func (r *Result) CoverDump() {
	lastStart := fleet.NoTime
	for _, start := range r.beginning.starts {
		if start <= r.beginning.firstEnd {
			lastStart = max(lastStart, start)
		}
	}
	if lastStart.Known() && lastStart.Sub(slices.Min(r.beginning.starts)) > fleet.QuietSpell {
		r.CoverJobs(lastStart)
	} else {
		r.CoverJobs(r.Span.From)
	}
}

// CoverJobs notes that r has all the jobs from a time to the latest that it mentions.
func (r *Result) CoverJobs(from fleet.Time) {
	if r.Span.To.Known() {
		coverage := fleet.NewCoverage(fleet.OfJobs)
		coverage.Span = fleet.Span{From: min(from, r.Span.To), To: r.Span.To}
		r.Coverage = append(r.Coverage, coverage)
	}
}
