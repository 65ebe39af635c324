package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// JudgeDumps judges the flight recorder's dumps of a run, one for each rank. The culprits are the
// ranks that others wait for, and that wait for nobody themselves.
func JudgeDumps(name string, dumps []step.FlightRecorderDump, options Options) *Report {
	dumps = slices.SortedFunc(slices.Values(dumps), func(a, b step.FlightRecorderDump) int { return a.Rank - b.Rank })
	analysis := analyseDumps(dumps)

	report := newReport(name)
	report.Attempts = 1
	report.Ranks = analysis.ranks
	if missing := analysis.ranks - len(analysis.dumps); missing > 0 {
		warning := fmt.Sprintf("The dumps of %d of the %d ranks are missing.", missing, analysis.ranks)
		report.Warnings = append(report.Warnings, warning)
	}
	report.RunFinding = *analysis.finding()
	report.finish(&Options{Zone: cmp.Or(options.Zone, time.UTC)})
	return report
}

// processGroup is what the dumps say of the collectives of one process group.
type processGroup struct {
	step.Group
	// reached has the highest sequence number that each rank has entered.
	reached map[int]int64
	// unfinished has an entry for each rank that has not finished all that it entered.
	unfinished map[int]unfinishedEntries
}

// unfinishedEntries are the first and the last collective that a rank has entered and not finished.
type unfinishedEntries struct{ first, last *step.FlightRecorderEntry }

// processGroupsOf returns the groups by name. It takes the dumps in the order of their ranks.
func processGroupsOf(dumps []step.FlightRecorderDump) map[string]*processGroup {
	groups := map[string]*processGroup{}
	groupNamed := func(name string) *processGroup {
		if groups[name] == nil {
			groups[name] = &processGroup{reached: map[int]int64{}, unfinished: map[int]unfinishedEntries{}}
		}
		return groups[name]
	}

	for _, dump := range dumps {
		for name, config := range dump.Groups {
			group := groupNamed(name)
			if len(config.Ranks) >= len(group.Ranks) {
				group.Group = config
			}
		}
		for i := range dump.Entries {
			// Sends and receives are numbered for each pair of ranks, so their numbers cannot be compared.
			if entry := &dump.Entries[i]; !entry.P2P {
				groupNamed(entry.Group).add(dump.Rank, entry)
			}
		}
	}
	for _, group := range groups {
		if len(group.Ranks) == 0 {
			group.inferRanks(dumps)
		}
	}
	return groups
}

func (g *processGroup) add(rank int, entry *step.FlightRecorderEntry) {
	g.reached[rank] = max(g.reached[rank], entry.Seq)
	if !entry.Finished {
		g.unfinished[rank] = unfinishedEntries{first: cmp.Or(g.unfinished[rank].first, entry), last: entry}
	}
}

// inferRanks is for gloo, whose dumps do not list the ranks of a group. The default group has all of them.
func (g *processGroup) inferRanks(dumps []step.FlightRecorderDump) {
	for _, dump := range dumps {
		_, hasEntered := g.reached[dump.Rank]
		if hasEntered || g.Description == "default_pg" {
			g.Ranks = append(g.Ranks, dump.Rank)
		}
	}
}

// dumpAnalysis says who waits for whom, over all process groups. Its maps are by rank.
type dumpAnalysis struct {
	dumps map[int]*step.FlightRecorderDump
	// ranks is the size of the run, including the ranks that left no dump.
	ranks int
	// awaited has a sentence for each rank that others wait for, which says where they do.
	awaited map[int]string
	// inCollective has the ranks with an unfinished collective, and waitsForOther has those of them that are
	// ahead of another rank.
	inCollective, waitsForOther map[int]bool
	// mismatch is a sentence about two ranks that called different collectives at the same point, or "".
	mismatch string
	// since is when the last of the unfinished collectives was entered.
	since int64
}

func analyseDumps(dumps []step.FlightRecorderDump) *dumpAnalysis {
	a := &dumpAnalysis{
		dumps:         map[int]*step.FlightRecorderDump{},
		awaited:       map[int]string{},
		inCollective:  map[int]bool{},
		waitsForOther: map[int]bool{},
	}
	for i := range dumps {
		a.dumps[dumps[i].Rank] = &dumps[i]
	}
	a.ranks = len(a.dumps)

	groups := processGroupsOf(dumps)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		a.ranks = max(a.ranks, len(group.Ranks))
		if furthest := a.findWaiting(name, group); furthest != nil {
			a.findAwaited(name, group, furthest)
		}
	}
	return a
}

func (a *dumpAnalysis) hasDump(rank int) bool { return a.dumps[rank] != nil }

func (a *dumpAnalysis) hasMostDumps() bool { return 2*len(a.dumps) > a.ranks }

// findWaiting notes the ranks that are stuck in a group. It returns the furthest collective that any of them is in,
// or nil.
func (a *dumpAnalysis) findWaiting(name string, group *processGroup) (furthest *step.FlightRecorderEntry) {
	reachedByAll := int64(math.MaxInt64)
	for _, rank := range group.Ranks {
		if a.hasDump(rank) {
			reachedByAll = min(reachedByAll, group.reached[rank])
		}
	}

	for _, rank := range slices.Sorted(maps.Keys(group.unfinished)) {
		entries := group.unfinished[rank]
		last := entries.last
		a.inCollective[rank] = true
		a.since = max(a.since, last.Time)
		if last.Seq > reachedByAll {
			a.waitsForOther[rank] = true
		}

		if furthest == nil || last.Seq > furthest.Seq {
			furthest = last
			continue
		}
		if last.Seq == furthest.Seq && last.Name != furthest.Name && entries.first == last {
			a.mismatch = fmt.Sprintf("Collective %d of group %s is %s on rank %d, and %s on another.",
				last.Seq, name, last.Name, rank, furthest.Name)
		}
	}
	return furthest
}

// findAwaited notes the ranks of a group that have not reached its furthest collective.
func (a *dumpAnalysis) findAwaited(name string, group *processGroup, furthest *step.FlightRecorderEntry) {
	for _, rank := range group.Ranks {
		reached, hasEntered := group.reached[rank]
		if reached >= furthest.Seq || a.awaited[rank] != "" {
			continue
		}

		var position string
		switch {
		case !a.hasDump(rank):
			position = "left no dump"
		case !hasEntered:
			position = "has recorded none"
		default:
			position = fmt.Sprint("has entered ", reached)
		}
		a.awaited[rank] = fmt.Sprintf("In group %s (%s), others are in collective %d, %s, and rank %d %s.",
			name, cmp.Or(group.Description, "no description"), furthest.Seq, furthest.Name, rank, position)
	}
}

// culprits returns the awaited ranks that wait for nobody. A dump may be missing for many reasons, so a rank without
// one is blamed only if most ranks have dumps and none of those shows a culprit.
func (a *dumpAnalysis) culprits() []int {
	var withDump, withoutDump []int
	for _, rank := range slices.Sorted(maps.Keys(a.awaited)) {
		if a.waitsForOther[rank] {
			continue
		}
		if a.hasDump(rank) {
			withDump = append(withDump, rank)
		} else {
			withoutDump = append(withoutDump, rank)
		}
	}
	if len(withDump) == 0 && a.hasMostDumps() {
		return withoutDump
	}
	return withDump
}

func (a *dumpAnalysis) finding() *RunFinding {
	f := newFinding(Hang)
	f.from = a.since
	f.Culprits = append(f.Culprits, a.culprits()...)

	ranksByStack := map[string][]int{}
	for _, rank := range slices.Sorted(maps.Keys(a.dumps)) {
		if a.inCollective[rank] && !slices.Contains(f.Culprits, rank) {
			f.Waiting = append(f.Waiting, rank)
		}
		if stack := lastStack(a.dumps[rank]); stack != "" {
			ranksByStack[stack] = append(ranksByStack[stack], rank)
		}
	}
	f.Stacks = groupStacks(ranksByStack, f)

	a.describe(f)
	if a.mismatch != "" {
		f.Evidence = append(f.Evidence, a.mismatch)
	}
	return f
}

func lastStack(dump *step.FlightRecorderDump) string {
	if len(dump.Entries) == 0 {
		return ""
	}
	return dump.Entries[len(dump.Entries)-1].Stack
}

func (a *dumpAnalysis) describe(f *RunFinding) {
	const checkOrder = "Check that all ranks call the same collectives in the same order, and then the network."
	switch {
	case len(f.Culprits) > 0:
		f.Summary = fmt.Sprintf("%s never arrived at a collective, which leaves %s waiting",
			f.subject(), words.Count(len(f.Waiting), "other rank"))
		f.NextStep = "Restart from the last checkpoint. Look first at the log of " +
			rankList(f.Culprits) + ", and at that GPU's faults."
		for _, rank := range firstFew(f.Culprits, maxExplainedCulprits) {
			f.Evidence = append(f.Evidence, a.awaited[rank])
		}
	case !a.hasMostDumps():
		f.Verdict = Unknown
		f.Summary = "Most ranks' dumps are missing, and none of these is behind another"
		f.NextStep = "Give the dumps of all ranks."
	case len(a.inCollective) == 0:
		f.Verdict = None
		f.Summary = "No rank is in a collective that has not finished"
	case len(a.waitsForOther) > 0:
		f.Summary = "The ranks wait for each other in different process groups"
		f.NextStep = checkOrder
	case a.mismatch != "":
		f.Summary = "The ranks are in different collectives"
		f.NextStep = checkOrder
	default:
		f.Summary = "Every rank entered its collective, and none has finished"
		f.NextStep = checkOrder
	}
}
