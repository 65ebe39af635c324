package ledger

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// MaxLines bounds the memory that one statement can take.
const MaxLines = 2_000_000

// ErrTooManyLines refuses a grouping finer than MaxLines.
var ErrTooManyLines = fmt.Errorf("the statement would have more than %s; shorten the window or group by fewer keys", words.Count(MaxLines, "line"))

// tally is one pass over the records, for one query.
type tally struct {
	Query
	fleet  *fleet.Fleet
	extent fleet.Span // from the first start to the last end
	placer placer

	calendar *calendar
	lines    *grouping
	// filter groups everything by the keys of Where, kept or not, so that
	// rounding comes before filtering. It is nil if nothing is filtered.
	filter *grouping
	total  cell
	// listQueued gives jobs that never started a line too.
	listQueued bool

	rates, costs, idleCosts *tariffs
	// What amounts are over; charges differ when cost is spread.
	denominator, chargeDenominator *big.Int
	growth                         *big.Int // of amounts, from one to the other
	hasCosts                       bool
	gaps                           map[gapKind]*fleet.GPUTime
	capacity                       *capacity // nil if it is not known
	remarks                        remarks

	runs      runIndex
	sites     map[string]*site // by fleet.HostKey
	joiner    usage.Joiner
	sums      []used
	allEnergy int64
	audit     *audit // nil in a statement

	owners      map[*fleet.Owner]*owner
	classes     map[*fleet.Class]*class
	terms       map[[2]string]int32
	parts       map[partsKey][]part
	cachedParts int // how many those are
}

// job is the job being tallied; number counts from 1.
type job struct {
	number   int32
	attempts []*fleet.Attempt
	runs     []jobRun
	// An audit looks for blows once.
	examined bool
	blows    []blow
	// A job of many pods is asked for its outcome once for each.
	knownOutcome *outcome
}

func (j *job) outcome() outcome {
	if j.knownOutcome == nil {
		j.knownOutcome = new(outcomeOf(j.attempts))
	}
	return *j.knownOutcome
}

func (j *job) latest() *fleet.Attempt { return fleet.Current(j.attempts) }

func newTally(f *fleet.Fleet, q Query) *tally { return prepareTally(f, q, q.Usage != nil) }

// prepareTally takes whether it matters which nodes a job ran on, whatever the keys.
func prepareTally(f *fleet.Fleet, q Query, perNode bool) *tally {
	if !q.Scope.All() {
		q.Where = narrowToScope(q.Where, q.Scope)
	}
	t := &tally{
		Query: q, fleet: f,
		rates: newTariffs(q.Prices.Rates), costs: newTariffs(q.Prices.Costs), idleCosts: newTariffs(q.Prices.IdleCosts),
		hasCosts: q.Prices.HasCosts(),
		gaps:     map[gapKind]*fleet.GPUTime{},
		owners:   map[*fleet.Owner]*owner{}, classes: map[*fleet.Class]*class{},
		terms: map[[2]string]int32{}, parts: map[partsKey][]part{},
		sites: map[string]*site{}, allEnergy: activity.NoEnergy,
	}
	t.total.waits = make([]fleet.Millis, 0, f.Attempts())
	t.closeWindow()
	filterKeys := slices.Sorted(maps.Keys(q.Where))
	allKeys := slices.Concat(q.By, filterKeys)
	t.calendar = newCalendar(t.Window, q.Zone, allKeys)
	t.lines = newGrouping(q.By, t.calendar)
	if len(filterKeys) > 0 {
		t.filter = newGrouping(filterKeys, t.calendar)
	}
	t.placer = placer{newInventory(f.Machines), q.Prices, perNode || len(f.Machines) > 0 || slices.Contains(allKeys, Node)}
	if len(f.Machines) > 0 {
		t.capacity = newCapacity(t)
	}
	return t
}

func narrowToScope(where map[Key][]string, scope fleet.Scope) map[Key][]string {
	narrowed := map[Key][]string{}
	maps.Copy(narrowed, where)
	if asked, ok := where[Account]; ok {
		narrowed[Account] = slices.DeleteFunc(slices.Clone(asked), func(account string) bool { return !scope.Allows(account) })
	} else {
		narrowed[Account] = scope.List()
	}
	return narrowed
}

// closeWindow ends an open window where the records do.
func (t *tally) closeWindow() {
	if t.extent = t.fleet.Extent; t.fleet.OpenEnded {
		t.extent.To = max(t.extent.To, t.OpenUntil)
	}
	t.remarks.asked = t.Window
	if t.Window.From == fleet.NoTime {
		t.Window.From = min(t.extent.From, t.Window.To)
	}
	if t.Window.To == fleet.Forever {
		t.Window.To = max(t.extent.To, t.Window.From)
	} else if t.SoFar && t.Now.Known() {
		t.Window.To = min(t.Window.To, max(t.Now, t.extent.To, t.Window.From))
	}
}

func (t *tally) held(a *fleet.Attempt) fleet.Span { return t.fleet.Held(a, t.OpenUntil) }

// estimatedFrom is the instant from which the time that a held is inferred.
func (t *tally) estimatedFrom(a *fleet.Attempt) fleet.Time {
	if a.IsEstimated() {
		return fleet.NoTime
	} else if a.Status != fleet.Open || !a.Live() {
		return fleet.Forever
	} else if feed := t.fleet.FeedOf(a.Cluster); feed != nil && feed.Stale {
		return feed.Seen
	}
	return fleet.Forever
}

func (t *tally) run() error {
	if err := t.addJobs(); err != nil || t.capacity == nil {
		return err
	}
	return t.capacity.sweepAll()
}

func (t *tally) addJobs() error {
	t.indexRuns()
	var current job
	for attempts := range t.fleet.Jobs() {
		current = job{number: current.number + 1, attempts: attempts, runs: t.runsOf(attempts)}
		started := false
		for _, a := range current.attempts {
			if a.Start.Known() {
				started = true
				t.addAttempt(&current, a)
			}
		}
		if !started {
			t.addQueued(&current)
		}
		if t.overfull() {
			return ErrTooManyLines
		}
	}
	if t.Usage != nil {
		return t.join()
	}
	return nil
}

func (t *tally) overfull() bool {
	return len(t.lines.cells) > MaxLines || t.filter != nil && len(t.filter.cells) > MaxLines
}

func (t *tally) addAttempt(j *job, a *fleet.Attempt) {
	span := t.held(a).Clip(t.Window)
	// An attempt of no length still counts as a job, in the window it starts in.
	if span.Empty() && !t.remarks.asked.Contains(a.Start) {
		return
	}
	h := t.holderOf(a.Owner, a.Class)
	parts := t.partsOf(a, h)
	var more *detail
	if t.audit != nil {
		more = &detail{t.hangsOf(j, a), t.audit.suspect(j, a, parts)}
	} else if len(j.runs) > 0 {
		more = &detail{hung: t.hangsOf(j, a)}
	}
	kept := false
	for i := range parts {
		p := &parts[i]
		if t.capacity != nil {
			t.capacity.demand(p, h, span)
		}
		keptPart := false
		for rest := span; ; {
			within, period := t.calendar.cut(rest)
			within, rate := p.rates.cut(within)
			pc := piece{rate: rate, share: p.share, units: p.share, running: a.Running, detail: more}
			if rate != nil && rate.PerUnit {
				pc.units = p.units
			} else if p.unsized {
				pc.rate = nil
			}
			if pc.line = t.addPiece(j, a, h, p, within, period, &pc); pc.line != nil && t.audit != nil {
				more.suspect.charge(&pc, within)
			}
			t.claim(a, p, within, pc)
			keptPart = keptPart || pc.line != nil
			if rest.From = within.To; rest.Empty() || t.overfull() {
				break
			}
		}
		if keptPart {
			kept = true
			t.remarks.notePart(a, p, t.capacity != nil)
		}
	}
	if kept {
		t.remarks.noteAttempt(a, t.fleet.Disputed[a])
	}
}

// addPiece returns the line that it added to, or nil if the filter drops the piece.
func (t *tally) addPiece(j *job, a *fleet.Attempt, h holder, p *part, span fleet.Span, period int32, pc *piece) *cell {
	held, billed, rate := p.share.For(span.Length()), pc.units.For(span.Length()), pc.rate
	if t.filter != nil {
		group := t.filter.cell(h.inFilter(p.labels), period, j)
		if group.charged.add(rate, billed); !t.keeps(group) {
			return nil
		}
	}
	from := h.onLine(p.labels)
	from.countUse()
	line := t.lines.cell(from, period, j)
	var estimated fleet.GPUTime
	if a.Status != fleet.Final {
		estimated = p.share.For(span.Clip(fleet.Span{From: t.estimatedFrom(a), To: fleet.Forever}).Length())
	}
	for _, c := range [...]*cell{line, &t.total} {
		c.count(j.number, a, span.From == a.Start)
		c.held.Add(held)
		c.estimated.Add(estimated)
		c.charged.add(rate, billed)
		if t.hasCosts {
			c.heldCost.addSpan(p.costs, p.share, span)
		}
	}
	if rate == nil {
		p.gap.Add(held)
	} else {
		rate.held.Add(held)
		rate.billed.Add(billed)
	}
	return line
}

// addQueued counts a job that never started, in the window it was submitted in.
func (t *tally) addQueued(j *job) {
	a := j.latest()
	// A backlog is a part of any window that it lasts into.
	waitsOn := t.listQueued && a.Status == fleet.Open && a.Live() && a.Submit < t.remarks.asked.To
	if !t.remarks.asked.Contains(a.Submit) && !waitsOn {
		return
	}
	h := t.holderOf(a.Owner, a.Class)
	parts := t.partsOf(a, h)
	if len(parts) == 0 {
		return
	}
	period := t.calendar.periodAt(min(max(a.Submit, t.Window.From), t.Window.To, fleet.Forever-1))
	if t.filter != nil && !t.keeps(t.filter.cell(h.inFilter(parts[0].labels), period, j)) {
		return
	}
	t.remarks.neverStarted++
	if t.listQueued {
		t.lines.cell(h.onLine(parts[0].labels), period, j)
	}
}

// IsJob reports whether name is an id of a job or of one of its attempts.
func IsJob(attempts []*fleet.Attempt, name string) bool {
	return slices.ContainsFunc(attempts, func(a *fleet.Attempt) bool {
		return a.ID == name || a.JobID() == name || strings.EqualFold(a.Alias, name) || strings.EqualFold(a.Job(), name)
	})
}

// keeps reports whether a cell of the filter passes it.
func (t *tally) keeps(group *cell) bool {
	if !group.judged {
		group.judged, group.kept = true, true
		for i, key := range t.filter.keys {
			group.kept = group.kept && slices.ContainsFunc(t.Where[key], func(wanted string) bool {
				return fleet.Fold(wanted) == fleet.Fold(group.values[i]) || key == Job && IsJob(group.attempts, wanted)
			})
		}
	}
	return group.kept
}
