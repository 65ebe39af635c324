package fleet

import (
	"cmp"
	"slices"
)

// What a Coverage is of.
const (
	OfJobs  = "jobs"
	OfPods  = "pods"
	OfNodes = "nodes"
)

// CoverageEvent says what a file had all of. Times are RFC 3339.
type CoverageEvent struct {
	Of        string   `json:"of" enum:"jobs,pods,nodes" doc:"A dump has the jobs of a span. A list has the pods or the nodes of one moment, so those that it lacks have ended."`
	From      string   `json:"from,omitempty" doc:"Of a dump."`
	To        string   `json:"to" doc:"The latest time that the file mentions."`
	Namespace string   `json:"namespace,omitempty" doc:"Of a list of one namespace's pods."`
	Pools     []string `json:"pools,omitempty" doc:"Of a list that may have only these partitions' nodes."`
	Marks     []string `json:"marks,omitempty" maxItems:"200" doc:"Digests of some things in the list. Two lists that share one are of the same cluster."`
	Oldest    string   `json:"oldest,omitempty" doc:"When the oldest thing in a Kubernetes list was made."`
}

// Coverage is a CoverageEvent that was checked. The From of a list is NoTime.
type Coverage struct {
	Span
	Of, Cluster, Namespace string
	Pools, Marks           []string
	Oldest                 Time
}

// NewCoverage returns one with no times.
func NewCoverage(of string) Coverage {
	return Coverage{Of: of, Span: Span{NoTime, NoTime}, Oldest: NoTime}
}

// Event returns c in its wire form.
func (c *Coverage) Event() Event {
	coverage := &CoverageEvent{
		Of:        c.Of,
		From:      wireTime(c.From),
		To:        wireTime(c.To),
		Namespace: c.Namespace,
		Pools:     c.Pools,
		Marks:     c.Marks,
		Oldest:    wireTime(c.Oldest),
	}
	return Event{Kind: KindCoverage, Cluster: c.Cluster, ID: c.Of + " at " + coverage.To, Coverage: coverage}
}

func (f *fields) coverage(e Event) Coverage {
	c := Coverage{
		Span:      Span{f.time("from", e.Coverage.From), f.time("to", e.Coverage.To)},
		Of:        e.Coverage.Of,
		Cluster:   e.Cluster,
		Namespace: e.Coverage.Namespace,
		Pools:     e.Coverage.Pools,
		Marks:     e.Coverage.Marks,
		Oldest:    f.time("oldest", e.Coverage.Oldest),
	}
	f.check(slices.Contains([]string{OfJobs, OfPods, OfNodes}, c.Of), "of must be jobs, pods or nodes")
	f.check(c.To.Known() && c.To >= c.From, "coverage needs a to, which is not before its from")
	f.check(c.Of != OfJobs || c.From.Known(), "coverage of jobs needs a from")
	return c
}

// Spans are stretches of time in order, none of which touch.
type Spans []Span

// Union joins the spans that overlap, or that are at most a gap apart. It reorders spans.
func Union(spans []Span, gap Millis) Spans {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	var union Spans
	for _, span := range spans {
		last := len(union) - 1
		switch {
		case span.Empty():
		case last >= 0 && (span.From <= union[last].To || span.From.Sub(union[last].To) <= gap):
			union[last].To = max(union[last].To, span.To)
		default:
			union = append(union, span)
		}
	}
	return union
}

// Within returns the parts of s that lie in bounds.
func (s Spans) Within(bounds Span) Spans {
	var parts Spans
	for _, span := range s {
		if part := span.Clip(bounds); !part.Empty() {
			parts = append(parts, part)
		}
	}
	return parts
}

// GapsIn returns the parts of bounds that s leaves out.
func (s Spans) GapsIn(bounds Span) Spans {
	var gaps Spans
	for _, span := range s.Within(bounds) {
		if bounds.From < span.From {
			gaps = append(gaps, Span{bounds.From, span.From})
		}
		bounds.From = span.To
	}
	if !bounds.Empty() {
		gaps = append(gaps, bounds)
	}
	return gaps
}

// Length adds up the lengths of s.
func (s Spans) Length() (total Millis) {
	for _, span := range s {
		total += span.Length()
	}
	return total
}

// QuietSpell is how long a cluster may go without a job's start or end. A file has no record of
// such a time, so only a longer one is taken to be missing from it.
const QuietSpell = Day

// Covered returns the time for which the records have all the jobs. That is what the dumps cover, and
// for other records the time from the first of them to when their source was last heard from.
func (f *Fleet) Covered() Spans {
	spans := slices.Clone(f.dumped)
	if f.undumped.From != Forever {
		others := f.undumped
		for _, feed := range f.Feeds {
			others.To = max(others.To, feed.Seen)
		}
		spans = append(spans, others)
	}
	return Union(spans, QuietSpell)
}

// noteCoverage is called once the attempts are settled.
func (f *Fleet) noteCoverage(coverage []Coverage) {
	var dumps []Span
	lastList := NoTime
	for _, c := range coverage {
		switch c.Of {
		case OfJobs:
			dumps = append(dumps, c.Span)
		case OfPods:
			lastList = max(lastList, c.To)
		}
	}
	f.dumped = Union(dumps, QuietSpell)
	f.undumped = Span{Forever, NoTime}
	for _, a := range f.attempts {
		if !a.Start.Known() || len(a.Devices) == 0 || f.isDumped(a) {
			continue
		}
		until := a.Held().To
		switch a.Source {
		case SourcePodList:
			until = max(until, lastList)
		case SourceOther, SourcePoints, SourceProcesses:
			until = Forever // they are sent as they happen, so silence is no gap
		}
		f.undumped = Span{min(f.undumped.From, a.Start), max(f.undumped.To, until)}
	}
}

func (f *Fleet) isDumped(a *Attempt) bool {
	if a.Course != nil {
		return false
	}
	end := a.Held().To
	return slices.ContainsFunc(f.dumped, func(dump Span) bool { return dump.From <= end && end <= dump.To })
}
