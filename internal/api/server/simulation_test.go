package server_test

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
)

var (
	seeds     = flag.Int("seeds", 8, "how many simulated fleets to check")
	firstSeed = flag.Int("first-seed", 0, "and the seed of the first")
)

// score is GPU-seconds: that were lost on purpose, that findings named, and that are both.
type score struct{ injected, blamed, right float64 }

func (s *score) add(other score) {
	s.injected, s.blamed, s.right = s.injected+other.injected, s.blamed+other.blamed, s.right+other.right
}

func (s score) String() string {
	return fmt.Sprintf("%8.0f GPU-hours injected, %6.2f%% recovered, %5.2f%% falsely blamed", s.injected/3600, 100*s.right/s.injected, 100*(1-s.right/s.blamed))
}

func TestSimulatedFleets(t *testing.T) {
	var mutex sync.Mutex
	var total score
	var lateAccounts, restarts int
	kinds := map[string]*score{}
	t.Cleanup(func() {
		if total.injected == 0 {
			return // it was skipped
		}
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			t.Logf("%-12s %s", kind, kinds[kind])
		}
		t.Logf("%-12s %s; %d restarts, %d corrections for late records", "all", total, restarts, lateAccounts)
		if total.right < 0.95*total.injected || total.right < 0.98*total.blamed {
			t.Error("findings are to recover 95% of the loss, and at most 2% of them may be false")
		}
		if *seeds >= 8 && (lateAccounts == 0 || restarts == 0) {
			t.Error("no record came after its month was closed, or no server restarted")
		}
	})
	for seed := range *seeds {
		t.Run(fmt.Sprint(*firstSeed+seed), func(t *testing.T) {
			t.Parallel()
			r := newTrial(t, uint64(*firstSeed+seed))
			r.play()
			r.checkAgainstTruth()
			r.checkSums()
			r.checkBlamedOnce()
			late, scores := r.checkBills(), r.score()
			mutex.Lock()
			defer mutex.Unlock()
			lateAccounts, restarts = lateAccounts+late, restarts+r.restarts
			for kind, s := range scores {
				kinds[kind] = cmp.Or(kinds[kind], new(score))
				kinds[kind].add(*s)
				total.add(*s)
			}
		})
	}
}

// trial is a simulated fleet around the end of a month, which reports over a bad network.
type trial struct {
	*site
	fleet    *sim.Fleet
	random   *rand.Rand
	whole    fleet.Span
	restarts int
	// What is on its way is kept by the time at which it arrives.
	events   map[fleet.Time][]fleet.Event
	samples  map[fleet.Time][][]byte
	spooled  [][]byte // steps, which a run sends in order
	asClosed []string
}

var monthEnd = at("2026-11-01 00:00")

func newTrial(t *testing.T, seed uint64) *trial {
	open := fleet.Span{From: monthEnd.Add(-9 * fleet.Hour), To: monthEnd.Add(3 * fleet.Hour)}
	r := &trial{
		site: newSite(t, open.From, app.Options{CreditFaults: seed%2 == 0}), random: rand.New(rand.NewPCG(seed, 1)),
		fleet:  sim.NewFleet(sim.Config{Seed: seed, Nodes: [3]int{2, 1, 1}, Open: open, Trouble: 0.6, Pace: 2.5}),
		events: map[fleet.Time][]fleet.Event{}, samples: map[fleet.Time][][]byte{},
	}
	r.needSamples()
	r.whole = fleet.Span{From: open.From, To: open.From.Add((r.fleet.Drain().Sub(open.From)/fleet.Hour + 1) * fleet.Hour)}
	r.prices(r.fleet.Prices())
	return r
}

func (r *trial) chance(percent int) bool { return r.random.IntN(100) < percent }

// arrivals are when something that is sent now gets there: mostly at once, and sometimes twice.
func (r *trial) arrivals() (times []fleet.Time) {
	for len(times) == 0 || r.chance(12) {
		if times = append(times, r.now()); r.chance(12) {
			times[len(times)-1] = r.now().Add(fleet.Millis(1+r.random.IntN(5)) * fleet.Hour)
		}
	}
	return times
}

// mangle drops some lines, and shuffles the rest.
func (r *trial) mangle(text []byte, dropPercent int) []byte {
	lines := slices.DeleteFunc(slices.Collect(bytes.Lines(text)), func([]byte) bool { return r.chance(dropPercent) })
	r.random.Shuffle(len(lines), func(i, k int) { lines[i], lines[k] = lines[k], lines[i] })
	return slices.Concat(lines...)
}

func (r *trial) dispatch(traffic sim.Traffic) {
	for _, e := range traffic.Events {
		// A follower that misses a job's end finds it later. One that misses a step on the way never does.
		if e.Job != nil && e.Job.End == "" && r.chance(20) {
			continue
		}
		for _, when := range r.arrivals() {
			r.events[when] = append(r.events[when], e)
		}
	}
	for _, lines := range traffic.Samples {
		lines = r.mangle(lines, 3)
		if r.random.IntN(200) == 0 {
			continue // a node's whole hour
		}
		for _, when := range r.arrivals() {
			r.samples[when] = append(r.samples[when], lines)
		}
	}
	if lines := r.mangle(slices.Concat(traffic.Steps...), 1); len(lines) > 0 {
		if r.spooled = append(r.spooled, lines); r.chance(12) {
			r.spooled = append(r.spooled, lines)
		}
	}
}

func (r *trial) deliver() {
	events := r.events[r.now()]
	r.random.Shuffle(len(events), func(i, k int) { events[i], events[k] = events[k], events[i] })
	deliveries := []func(){
		func() { r.post(sim.EventsRoute, string(sim.EventsBody(append([]fleet.Event{}, events...)))) },
		func() { r.post(sim.SamplesRoute, string(slices.Concat(r.samples[r.now()]...))) },
		func() {
			for ; len(r.spooled) > 0 && !r.chance(12); r.spooled = r.spooled[1:] {
				r.post(sim.StepsRoute, string(r.spooled[0]))
			}
		},
	}
	for _, i := range r.random.Perm(len(deliveries)) {
		if deliveries[i](); r.random.IntN(40) == 0 {
			r.restart()
			r.restarts++
		}
	}
	delete(r.events, r.now())
	delete(r.samples, r.now())
}

func (r *trial) play() {
	for r.now() < r.whole.To || len(r.events)+len(r.samples)+len(r.spooled) > 0 {
		hour := fleet.Span{From: r.now(), To: r.now().Add(fleet.Hour)}
		if r.setClock(hour.To); hour.To <= r.whole.To {
			r.dispatch(r.fleet.Traffic(hour, fleet.Minute))
		}
		if r.deliver(); hour.From == monthEnd {
			r.post("/api/v1/periods", `{"month": "2026-10", "force": true}`)
		}
		if hour.From == monthEnd || hour.From > monthEnd && r.chance(20) {
			r.checkClosed()
		}
	}
	r.checkClosed()
	if verified := get[wire.Verifications](r.site, "/api/v1/periods/verify"); !verified.OK || len(verified.Periods) != 1 {
		r.t.Errorf("%+v", verified)
	}
}

func (r *trial) checkClosed() {
	for i, route := range []string{"statement?month=2026-10&by=account,job", "invoices?month=2026-10", "findings?month=2026-10", "periods"} {
		if answer := r.send("GET", "/api/v1/"+route, ""); i == len(r.asClosed) {
			r.asClosed = append(r.asClosed, answer)
		} else if answer != r.asClosed[i] {
			r.t.Errorf("%s has changed since it was closed, from\n%s\nto\n%s", route, r.asClosed[i], answer)
		}
	}
}

func (r *trial) statement(window fleet.Span, by string) ledger.Statement {
	return get[ledger.Statement](r.site, "/api/v1/statement?live=true&by=%s&from=%s&to=%s", by, rfc(window.From), rfc(window.To))
}

func (r *trial) findings(window fleet.Span) []findings.Finding {
	list := get[findings.FindingList](r.site, "/api/v1/findings?live=true&limit=0&from=%s&to=%s", rfc(window.From), rfc(window.To))
	return slices.DeleteFunc(list.Findings, func(f findings.Finding) bool { return f.Kind == findings.KindStranded })
}

func (r *trial) equal(what string, got, want *big.Rat) {
	if r.t.Helper(); got.Cmp(want) != 0 {
		r.t.Errorf("%s is %s, and not %s", what, got.FloatString(9), want.FloatString(9))
	}
}

// near allows only for the 18 decimals of cost_precise.
func (r *trial) near(what string, got, want *big.Rat) {
	if r.t.Helper(); got.FloatString(15) != want.FloatString(15) {
		r.equal(what, got, want)
	}
}

func (r *trial) instant() fleet.Time {
	return r.whole.From.Add(fleet.Millis(r.random.Int64N(int64(r.whole.Length()))))
}

func (r *trial) checkAgainstTruth() {
	a, b := r.instant(), r.instant()
	for _, window := range []fleet.Span{r.whole, {From: min(a, b), To: max(a, b) + 1}} {
		truth, s := r.fleet.Truth(window), r.statement(window, "account")
		r.equal("capacity", sum(s.Total.Split.Capacity), truth.Capacity)
		r.equal("oversold", sum(s.Total.Split.Oversold), new(big.Rat))
		r.equal("unavailable", sum(s.Total.Split.Unavailable), truth.Unavailable)
		r.equal("starting", sum(&s.Total.Split.Starting), truth.Starting)
		if len(s.Lines) != len(truth.Allocated) {
			r.t.Fatalf("%d accounts, and not %d", len(s.Lines), len(truth.Allocated))
		}
		for _, line := range s.Lines {
			account := *line.Key[ledger.Account]
			r.equal(account+"'s time", sum(&line.GPUSeconds), truth.Allocated[account])
			r.near(account+"'s cost", sum(line.CostPrecise), truth.Cost[account])
		}
	}
}

func terms(f *ledger.Figures) map[string]*string {
	s := &f.Split
	return map[string]*string{"allocated": &f.GPUSeconds, "starting": &s.Starting, "active": &s.Active, "idle": &s.Idle, "hung": &s.Hung, "unknown": &s.Unknown}
}

func (r *trial) checkSums() {
	cut := r.instant() + 1
	whole, before, after := r.statement(r.whole, "job"), r.statement(fleet.Span{From: r.whole.From, To: cut}, "node"), r.statement(fleet.Span{From: cut, To: r.whole.To}, "pool,day")
	for _, s := range []*ledger.Statement{&whole, &before, &after} {
		figures, costs, added := []*ledger.Figures{&s.Total.Figures}, []*string{}, map[string][]*string{}
		for i := range s.Lines {
			figures, costs = append(figures, &s.Lines[i].Figures), append(costs, s.Lines[i].Cost)
			for name, value := range terms(&s.Lines[i].Figures) {
				added[name] = append(added[name], value)
			}
		}
		for _, f := range figures {
			r.equal("the split of allocated", sum(&f.Split.Starting, &f.Split.Active, &f.Split.Idle, &f.Split.Hung, &f.Split.Unknown), sum(&f.GPUSeconds))
			if f.Split.Capacity != nil {
				r.equal("the split of capacity", sum(f.Split.Unavailable, f.Split.Unallocated, &f.GPUSeconds), sum(f.Split.Capacity, f.Split.Oversold))
			}
			if c := f.SplitCost; c != nil {
				r.equal("the split of the cost", sum(&c.Starting, &c.Active, &c.Idle, &c.Hung, &c.Unknown), sum(f.Cost))
			}
		}
		r.equal("the lines' cost", sum(costs...), sum(s.Total.Cost))
		for name, value := range terms(&s.Total.Figures) {
			r.equal("the lines' "+name, sum(added[name]...), sum(value))
		}
	}
	for name, value := range terms(&whole.Total.Figures) {
		r.equal("two windows' "+name, sum(terms(&before.Total.Figures)[name], terms(&after.Total.Figures)[name]), sum(value))
	}
	r.near("two windows' cost", sum(before.Total.CostPrecise, after.Total.CostPrecise), sum(whole.Total.CostPrecise))
}

// checkBlamedOnce looks at single seconds too, in which a job has no other time to hide an overlap in.
func (r *trial) checkBlamedOnce() {
	windows := []fleet.Span{r.whole}
	for _, f := range r.findings(r.whole) {
		for _, edge := range []string{f.From, f.To} {
			if moment := parseTime(r.t, edge); r.chance(50) {
				windows = append(windows, fleet.Span{From: moment - 500, To: moment + 500})
			}
		}
	}
	for _, window := range windows {
		blamed := map[string][]*string{}
		for _, f := range r.findings(window) {
			if f.Job != nil {
				blamed[f.Job.ID] = append(blamed[f.Job.ID], &f.GPUSeconds)
			}
		}
		for _, line := range r.statement(window, "job").Lines {
			if lost := sum(blamed[line.Job.ID]...); lost.Cmp(sum(&line.GPUSeconds)) > 0 {
				r.t.Errorf("job %s held %s GPU-seconds from %s, and is blamed for %s", line.Job.ID, line.GPUSeconds, rfc(window.From), lost.FloatString(3))
			}
			delete(blamed, line.Job.ID)
		}
		if len(blamed) > 0 {
			r.t.Errorf("jobs are blamed that held nothing from %s: %v", rfc(window.From), blamed)
		}
	}
}

// checkBills returns how many corrections there are. With them, each account pays for just what it held.
func (r *trial) checkBills() (late int) {
	billed := map[string][]*string{}
	for _, invoice := range get[billing.InvoiceList](r.site, "/api/v1/invoices?month=2026-10").Invoices {
		for _, line := range invoice.Lines {
			billed[*invoice.Account] = append(billed[*invoice.Account], line.CostPrecise)
		}
	}
	for _, invoice := range get[billing.InvoiceList](r.site, "/api/v1/invoices?month=2026-11").Invoices {
		for _, a := range invoice.Adjustments {
			if a.Kind == ledger.LateFacts && !a.Corrects.Credit {
				billed[*a.Account], late = append(billed[*a.Account], a.AmountPrecise), late+1
			}
		}
	}
	truth := r.fleet.Truth(fleet.Span{From: r.whole.From, To: monthEnd})
	for _, account := range slices.Concat(slices.Collect(maps.Keys(billed)), slices.Collect(maps.Keys(truth.Cost))) {
		r.near(account+"'s bills for October", sum(billed[account]...), cmp.Or(truth.Cost[account], new(big.Rat)))
	}
	return late
}

// score counts a finding as right only as far as that job lost time in that way, and only if it
// names the node that was at fault. Hardware must be blamed for its faults, and for no others.
func (r *trial) score() map[string]*score {
	scores, left := map[string]*score{}, r.fleet.Losses()
	of := func(kind string) *score {
		scores[kind] = cmp.Or(scores[kind], new(score))
		return scores[kind]
	}
	for blame, loss := range left {
		of(blame.Kind).injected += loss.GPUSeconds
	}
	for _, f := range r.findings(r.whole) {
		blame := sim.Blame{Job: cmp.Or(f.Job, new(ledger.JobName)).ID, Kind: f.Kind}
		seconds, _ := sum(&f.GPUSeconds).Float64()
		loss, right := left[blame], 0.0
		if (loss.Node == "" || slices.Equal(f.Nodes, []string{loss.Node})) && (f.Kind != findings.KindFault || (f.Cause == "hardware") == (loss.Node != "")) {
			right = min(seconds, loss.GPUSeconds)
		}
		if seconds-right > 1800 {
			r.t.Logf("false: %.0f of %.0f GPU-seconds: %s %v", seconds-right, seconds, f.Summary, f.Evidence)
		}
		loss.GPUSeconds -= right
		left[blame] = loss
		of(f.Kind).add(score{blamed: seconds, right: right})
	}
	for blame, loss := range left {
		if loss.GPUSeconds > 3600 {
			r.t.Logf("missed: %v %v", blame, loss)
		}
	}
	return scores
}
