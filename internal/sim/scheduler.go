package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	// maxQueueWait is how long users let a job wait before they cancel it.
	maxQueueWait = 10 * fleet.Hour
	// targetLoad is the part of a pool that arriving jobs ask for, on a working day.
	targetLoad   = 0.95
	usersPerTeam = 4
)

// attempt is one try at running a job. All of its future is drawn when it starts.
type attempt struct {
	job        int
	name, user string
	team       *team
	pool       *pool
	requested  fleet.Share
	length     fleet.Millis // how long its work would take
	retries    int          // 0 for the job's first attempt
	// crashesLeft counts the job's attempts that will crash, including this one.
	crashesLeft int

	// start is when it gets its GPUs, and running is when its work begins. A time that is not yet
	// decided is Forever.
	submit, start, running, end fleet.Time
	state                       string // the scheduler's, at its end
	gpus                        []*gpu
	fate
}

func (a *attempt) held() fleet.Span { return fleet.Span{From: a.start, To: a.end} }

// sharePerGPU is how much the attempt holds of each of its GPUs.
func (a *attempt) sharePerGPU() fleet.Share { return min(a.requested, fleet.OneGPU) }

// scheduleUntil runs the scheduler up to a time, but not at it.
func (f *Fleet) scheduleUntil(until fleet.Time) {
	for next := f.nextChange(); next < until; next = f.nextChange() {
		f.clock = next
		for _, a := range slices.Clone(f.running) {
			if a.end == f.clock {
				f.finish(a)
			}
		}
		for _, p := range f.pools {
			if p.nextArrival == f.clock {
				f.drawNextArrival(p)
				f.submitNewJob(p)
			}
		}
		f.waiting = slices.DeleteFunc(f.waiting, f.startOrCancel)
	}
}

// nextChange returns when an attempt next ends or gives up, a job arrives, or a node comes back.
func (f *Fleet) nextChange() fleet.Time {
	next := fleet.Forever
	for _, a := range f.running {
		next = min(next, a.end)
	}
	for _, a := range f.waiting {
		next = min(next, a.submit.Add(maxQueueWait))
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
	f.scheduleUntil(fleet.Forever)
	return f.clock
}

// arrivalRate is how fast jobs arrive at a time, where 1 is the mean of a working day.
func arrivalRate(at fleet.Time) float64 {
	const (
		busiestHour   = 13
		dailySwing    = 0.6
		weekendFactor = 0.7
	)
	t := at.In(time.UTC)
	rate := 1 + dailySwing*math.Cos(2*math.Pi*float64(t.Hour()-busiestHour)/24)
	if t.Weekday() == time.Saturday || t.Weekday() == time.Sunday {
		return weekendFactor * rate
	}
	return rate
}

func (f *Fleet) meanJobLength(p *pool) fleet.Millis {
	return fleet.Millis(p.meanJobHours * float64(fleet.Hour) / f.Pace)
}

// drawNextArrival makes jobs arrive as a Poisson process, at the rate that gives a pool its targetLoad.
func (f *Fleet) drawNextArrival(p *pool) {
	var sumOfSizes fleet.Share
	for _, size := range p.jobSizes {
		sumOfSizes += size
	}
	meanGPUTime := float64(f.meanJobLength(p)) * float64(sumOfSizes) / float64(len(p.jobSizes))
	meanGap := meanGPUTime / float64(p.capacity()) / targetLoad / arrivalRate(f.clock)

	// More jobs come before the showcase, so that each of its troubles finds one that suits it.
	isBeforeShowcase := f.clock < f.Showcase && f.Showcase.Sub(f.clock) < showcaseLead
	if isBeforeShowcase && len(f.toShow) > 0 {
		meanGap /= 3
	}

	gapSeconds := 1 + meanGap*f.random.ExpFloat64()/float64(fleet.Second)
	p.nextArrival = f.clock.Add(fleet.Second * fleet.Millis(gapSeconds))
	if p.nextArrival >= f.Open.To {
		p.nextArrival = fleet.Forever
	}
}

func (f *Fleet) drawTeam() *team {
	percent := f.random.IntN(100)
	for _, t := range teams {
		if percent < t.jobPercent {
			return t
		}
		percent -= t.jobPercent
	}
	return teams[len(teams)-1]
}

func (f *Fleet) submitNewJob(p *pool) {
	f.lastJobID++
	t := f.drawTeam()
	meanLength := f.meanJobLength(p)
	f.submit(attempt{
		job:       f.lastJobID,
		name:      fmt.Sprint(pick(f.random, t.jobNames), "-", f.lastJobID),
		user:      fmt.Sprint(t.name, "-user", 1+f.random.IntN(usersPerTeam)),
		team:      t,
		pool:      p,
		requested: pick(f.random, p.jobSizes),
		length:    f.drawDuration(meanLength*3/10, meanLength*17/10),
	})
}

func (f *Fleet) submit(a attempt) {
	a.submit = f.clock
	a.start = fleet.Forever
	a.running = fleet.Forever
	a.end = fleet.Forever
	a.gpus = nil
	f.attempts = append(f.attempts, &a)
	f.waiting = append(f.waiting, &a)
}

// startOrCancel starts a waiting attempt if it fits, or cancels it if it has waited too long. It
// reports whether it did either.
func (f *Fleet) startOrCancel(a *attempt) bool {
	if f.clock.Sub(a.submit) >= maxQueueWait {
		a.end = f.clock
		a.state = "CANCELLED"
		return true
	}
	if f.heldBy(a.team)+a.requested > f.quota(a.team) {
		return false
	}
	a.gpus = f.place(a)
	if a.gpus == nil {
		return false
	}

	for _, g := range a.gpus {
		g.free -= a.sharePerGPU()
	}
	a.start = f.clock
	f.running = append(f.running, a)
	f.drawFate(a)
	return true
}

func (f *Fleet) heldBy(t *team) fleet.Share {
	var held fleet.Share
	for _, a := range f.running {
		if a.team == t {
			held += a.requested
		}
	}
	return held
}

// place chooses GPUs for an attempt, or returns nil if it does not fit. Three times in four it takes
// the fullest nodes. Otherwise it takes any, which strands GPUs.
func (f *Fleet) place(a *attempt) []*gpu {
	gpuCount := int(max(a.requested/fleet.OneGPU, 1))
	gpusPerNode := min(gpuCount, a.pool.gpusPerNode)
	nodeCount := gpuCount / gpusPerNode

	var candidates [][]*gpu // the free GPUs of each node that has enough
	for _, n := range a.pool.nodes {
		free := slices.DeleteFunc(slices.Clone(n.gpus), func(g *gpu) bool { return g.free < a.sharePerGPU() })
		if len(free) >= gpusPerNode && n.downUntil <= f.clock {
			candidates = append(candidates, free)
		}
	}
	if len(candidates) < nodeCount {
		return nil
	}

	f.random.Shuffle(len(candidates), func(i, k int) { candidates[i], candidates[k] = candidates[k], candidates[i] })
	if packs := f.random.IntN(4) > 0; packs {
		slices.SortStableFunc(candidates, func(a, b []*gpu) int { return cmp.Compare(len(a), len(b)) })
	}
	var placed []*gpu
	for _, free := range candidates[:nodeCount] {
		placed = append(placed, free[:gpusPerNode]...)
	}
	return placed
}

// finish frees an attempt's GPUs, and submits its job again after a hardware fault or a crash.
func (f *Fleet) finish(a *attempt) {
	f.running = slices.DeleteFunc(f.running, func(other *attempt) bool { return other == a })
	for _, g := range a.gpus {
		g.free += a.sharePerGPU()
	}

	retry := *a
	retry.retries++
	switch {
	case a.trouble == hardwareFault:
		a.culpritGPU().node.downUntil = a.repaired
		f.submit(retry)
	case a.crashesLeft > 1:
		retry.crashesLeft--
		f.submit(retry)
	}
}
