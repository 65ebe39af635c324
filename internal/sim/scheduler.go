package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// attempt is one turn of a job. All of its future is drawn when it starts.
type attempt struct {
	job        int
	name, user string
	team       *team
	pool       *pool
	asks       fleet.Share
	length     fleet.Millis // that its work would take
	round      int          // 0 is the job's first
	crashes    int          // that are still to come

	// What has not happened is Forever.
	submit, start, running, end fleet.Time
	state                       string
	gpus                        []*gpu
	fate
}

func (a *attempt) held() fleet.Span { return fleet.Span{From: a.start, To: a.end} }

// patience is how long users let a job wait.
const patience = 10 * fleet.Hour

// plan runs the scheduler up to, and not at, a time.
func (f *Fleet) plan(until fleet.Time) {
	for next := f.nextChange(); next < until; next = f.nextChange() {
		f.clock = next
		for _, a := range slices.Clone(f.running) {
			if a.end == f.clock {
				f.finish(a)
			}
		}
		for _, p := range f.pools {
			if p.nextArrival == f.clock {
				f.arrive(p)
			}
		}
		f.waiting = slices.DeleteFunc(f.waiting, f.try)
	}
}

func (f *Fleet) nextChange() fleet.Time {
	next := fleet.Forever
	for _, a := range f.running {
		next = min(next, a.end)
	}
	for _, a := range f.waiting {
		next = min(next, a.submit.Add(patience))
	}
	for _, p := range f.pools {
		next = min(next, p.nextArrival)
		for _, n := range p.nodes {
			if n.downUntil > f.clock {
				next = min(next, n.downUntil)
			}
		}
	}
	return next
}

// Drain runs the scheduler until the last job has ended, and returns when that is. Config.Open
// must have an end.
func (f *Fleet) Drain() fleet.Time {
	f.plan(fleet.Forever)
	return f.clock
}

// rhythm is how many jobs come at a time, where 1 is the mean of a working day.
func rhythm(at fleet.Time) float64 {
	t := at.In(time.UTC)
	daily := 1 + 0.6*math.Cos(2*math.Pi*float64(t.Hour()-13)/24)
	if t.Weekday() == time.Saturday || t.Weekday() == time.Sunday {
		return 0.7 * daily
	}
	return daily
}

func (f *Fleet) arrive(p *pool) {
	var asked fleet.Share
	for _, size := range p.sizes {
		asked += size
	}
	const load = 0.95
	mean := fleet.Millis(p.meanJobHours * float64(fleet.Hour) / f.Pace)
	gap := float64(mean) * float64(asked) / float64(len(p.sizes)) / float64(p.gpus()) / load / rhythm(f.clock)
	if f.clock < f.Showcase && f.Showcase.Sub(f.clock) < showcaseLead && len(f.toShow) > 0 {
		gap /= 3
	}
	if p.nextArrival = f.clock.Add(fleet.Second * fleet.Millis(1+gap*f.random.ExpFloat64()/1000)); p.nextArrival >= f.Open.To {
		p.nextArrival = fleet.Forever
	}
	t, lot := teams[0], f.random.IntN(100)
	for _, t = range teams {
		if lot -= t.weight; lot < 0 {
			break
		}
	}
	f.jobs++
	f.submit(attempt{
		job: 1000 + f.jobs, name: fmt.Sprint(pick(f.random, t.works), "-", 1000+f.jobs), user: fmt.Sprint(t.name, "-user", 1+f.random.IntN(4)),
		team: t, pool: p, asks: pick(f.random, p.sizes), length: f.between(mean*3/10, mean*17/10),
	})
}

func (f *Fleet) submit(a attempt) {
	a.submit, a.start, a.running, a.end, a.gpus = f.clock, fleet.Forever, fleet.Forever, fleet.Forever, nil
	f.attempts, f.waiting = append(f.attempts, &a), append(f.waiting, &a)
}

// try reports whether a job has stopped waiting.
func (f *Fleet) try(a *attempt) bool {
	if f.clock.Sub(a.submit) >= patience {
		a.end, a.state = f.clock, "CANCELLED"
		return true
	}
	held := a.asks
	for _, other := range f.running {
		if other.team == a.team {
			held += other.asks
		}
	}
	if held <= f.quota(a.team) {
		a.gpus = f.place(a)
	}
	if a.gpus == nil {
		return false
	}
	for _, g := range a.gpus {
		g.free -= a.each()
	}
	a.start, f.running = f.clock, append(f.running, a)
	f.decide(a)
	return true
}

// each is what it holds of each of its GPUs.
func (a *attempt) each() fleet.Share { return min(a.asks, fleet.OneGPU) }

// place mostly packs. Now and then it spreads, which strands GPUs.
func (f *Fleet) place(a *attempt) (placed []*gpu) {
	count := int(max(a.asks/fleet.OneGPU, 1))
	together := min(count, a.pool.gpusEach)
	var offers [][]*gpu
	for _, n := range a.pool.nodes {
		free := slices.DeleteFunc(slices.Clone(n.gpus), func(g *gpu) bool { return g.free < a.each() })
		if len(free) >= together && n.downUntil <= f.clock {
			offers = append(offers, free)
		}
	}
	if len(offers) < count/together {
		return nil
	}
	if f.random.Shuffle(len(offers), func(i, k int) { offers[i], offers[k] = offers[k], offers[i] }); f.random.IntN(4) > 0 {
		slices.SortStableFunc(offers, func(a, b []*gpu) int { return cmp.Compare(len(a), len(b)) })
	}
	for _, free := range offers[:count/together] {
		placed = append(placed, free[:together]...)
	}
	return placed
}

func (f *Fleet) finish(a *attempt) {
	f.running = slices.DeleteFunc(f.running, func(other *attempt) bool { return other == a })
	for _, g := range a.gpus {
		g.free += a.each()
	}
	again := *a
	switch again.round++; {
	case a.trouble == hardwareFault:
		a.culpritGPU().node.downUntil = a.repaired
		f.submit(again)
	case a.crashes > 1:
		again.crashes--
		f.submit(again)
	}
}
