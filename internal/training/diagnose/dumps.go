package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// meeting is the collectives of one process group.
type meeting struct {
	step.Group
	reached map[int]int64 // the highest that each rank entered
	// open are the first and the last that each has not finished.
	open map[int][2]*step.Entry
}

func meetingsOf(dumps []step.Dump) map[string]*meeting {
	all := map[string]*meeting{}
	at := func(name string) *meeting {
		if all[name] == nil {
			all[name] = &meeting{reached: map[int]int64{}, open: map[int][2]*step.Entry{}}
		}
		return all[name]
	}
	for _, d := range dumps {
		for name, group := range d.Groups {
			if m := at(name); len(group.Ranks) >= len(m.Ranks) {
				m.Group = group
			}
		}
		for i := range d.Entries {
			// Sends and receives are counted for each pair, so they cannot be compared.
			if e := &d.Entries[i]; !e.P2P {
				m := at(e.Group)
				if m.reached[d.Rank] = max(m.reached[d.Rank], e.Seq); !e.Finished {
					m.open[d.Rank] = [2]*step.Entry{cmp.Or(m.open[d.Rank][0], e), e}
				}
			}
		}
	}
	for _, m := range all {
		if len(m.Ranks) == 0 { // gloo lists none
			for _, d := range dumps {
				if _, entered := m.reached[d.Rank]; entered || m.Description == "default_pg" {
					m.Ranks = append(m.Ranks, d.Rank)
				}
			}
		}
	}
	return all
}

// inquest follows who waits for whom.
type inquest struct {
	dumps map[int]*step.Dump
	// awaited say of each rank where it is missed. waiting are those that miss another.
	awaited   map[int]string
	waiting   map[int]bool
	mismatch  string
	since     int64
	openRanks map[int]bool
}

func (q *inquest) examine(name string, m *meeting) {
	var furthest *step.Entry
	lowest := int64(1 << 62)
	for _, rank := range m.Ranks {
		if q.dumps[rank] != nil {
			lowest = min(lowest, m.reached[rank])
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(m.open)) {
		first, last := m.open[rank][0], m.open[rank][1]
		if q.openRanks[rank], q.since = true, max(q.since, last.Time); last.Seq > lowest {
			q.waiting[rank] = true
		}
		if furthest != nil && last.Seq == furthest.Seq && last.Name != furthest.Name && first == last {
			q.mismatch = fmt.Sprintf("Collective %d of group %s is %s on rank %d, and %s on another.", last.Seq, name, last.Name, rank, furthest.Name)
		}
		if furthest == nil || last.Seq > furthest.Seq {
			furthest = last
		}
	}
	for _, rank := range m.Ranks {
		if reached, entered := m.reached[rank]; furthest != nil && reached < furthest.Seq && q.awaited[rank] == "" {
			own := fmt.Sprint("has entered ", reached)
			if q.dumps[rank] == nil {
				own = "left no dump"
			} else if !entered {
				own = "has recorded none"
			}
			q.awaited[rank] = fmt.Sprintf("In group %s (%s), others are in collective %d, %s, and rank %d %s.", name, cmp.Or(m.Description, "no description"), furthest.Seq, furthest.Name, rank, own)
		}
	}
}

// Dumps judges the flight recorder's dumps of a run, one for each rank. The culprits are the
// ranks that others wait for, and that wait for nobody themselves.
func Dumps(name string, dumps []step.Dump, o Options) *Report {
	q := &inquest{dumps: map[int]*step.Dump{}, awaited: map[int]string{}, waiting: map[int]bool{}, openRanks: map[int]bool{}}
	dumps = slices.SortedFunc(slices.Values(dumps), func(a, b step.Dump) int { return a.Rank - b.Rank })
	for i := range dumps {
		q.dumps[dumps[i].Rank] = &dumps[i]
	}
	report, meetings := newReport(name), meetingsOf(dumps)
	report.Ranks, report.Attempts = len(q.dumps), 1
	for _, group := range slices.Sorted(maps.Keys(meetings)) {
		q.examine(group, meetings[group])
		report.Ranks = max(report.Ranks, len(meetings[group].Ranks))
	}
	f, most := &report.Finding, 2*len(q.dumps) > report.Ranks
	for _, rank := range slices.Sorted(maps.Keys(q.awaited)) {
		if !q.waiting[rank] && (q.dumps[rank] != nil || most) {
			f.Culprits = append(f.Culprits, rank)
		}
	}
	// A dump may be missing for many reasons, so a rank that shows itself to be behind comes first.
	if present := slices.DeleteFunc(slices.Clone(f.Culprits), func(rank int) bool { return q.dumps[rank] == nil }); len(present) > 0 {
		f.Culprits = present
	}
	if missing := report.Ranks - len(q.dumps); missing > 0 {
		report.Warnings = append(report.Warnings, fmt.Sprintf("The dumps of %d of the %d ranks are missing.", missing, report.Ranks))
	}
	q.conclude(f, most)
	f.from = q.since
	f.finish(&Options{Zone: cmp.Or(o.Zone, time.UTC)})
	return report
}

func (q *inquest) conclude(f *Finding, most bool) {
	stacks := map[string][]int{}
	for _, rank := range slices.Sorted(maps.Keys(q.dumps)) {
		if q.openRanks[rank] && !slices.Contains(f.Culprits, rank) {
			f.Waiting = append(f.Waiting, rank)
		}
		if entries := q.dumps[rank].Entries; len(entries) > 0 && entries[len(entries)-1].Stack != "" {
			stacks[entries[len(entries)-1].Stack] = append(stacks[entries[len(entries)-1].Stack], rank)
		}
	}
	f.Verdict, f.Stacks, f.NextStep = Hang, groupStacks(stacks, f), "Check that all ranks call the same collectives in the same order, and then the network."
	switch {
	case len(f.Culprits) > 0:
		f.Summary = fmt.Sprintf("%s never arrived at a collective, which leaves %s waiting", f.subject(), words.Count(len(f.Waiting), "other rank"))
		f.NextStep = "Restart from the last checkpoint. Look first at the log of " + rankList(f.Culprits) + ", and at that GPU's faults."
		for _, rank := range f.Culprits[:min(len(f.Culprits), 8)] {
			f.note("%s", q.awaited[rank])
		}
	case !most:
		f.Verdict, f.Summary, f.NextStep = Unknown, "Most ranks' dumps are missing, and none of these is behind another", "Give the dumps of all ranks."
	case len(q.openRanks) == 0:
		f.Verdict, f.Summary, f.NextStep = None, "No rank is in a collective that has not finished", ""
	case len(q.waiting) > 0:
		f.Summary = "The ranks wait for each other in different process groups"
	case q.mismatch != "":
		f.Summary = "The ranks are in different collectives"
	default:
		f.Summary = "Every rank entered its collective, and none has finished"
	}
	if q.mismatch != "" {
		f.note("%s", q.mismatch)
	}
}
