package diagnose

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// lag follows how far one rank's own work lies over its peers', as a part of theirs.
type lag struct {
	Time  int64 // of its last step
	Steps int
	// Excess is the latest, Mean that of late, and Base that of its first steps.
	Excess, Mean, Base float64
	// Score is a cumulative sum, in deviations, of how far it lies over the bar.
	Score float64
	Named bool
	// Open is the steps since Score left zero, and Kept those up to the last that was late.
	Open, Kept episode
	// Spikes are the steps in which it was far over, however they were spread.
	Spikes episode
	Spiked bool
	Rhythm rhythm
	Memory trend
}

// episode is a stretch in which one rank was slow.
type episode struct {
	Stretch stretch
	Index   int32
	// Lost is the part of the excess that held the others up.
	Lost float64
	// Over is each phase's excess, and Of the peers' time in it.
	Over, Of [phaseCount + 1]float64
	Ongoing  bool
	// Period is the number of steps from one slow step to the next, if that is always the same.
	Period int64
	// Alone is set if the rank has no peers, and was held against its own first steps.
	Alone bool
}

// peerage is what is usual between the ranks.
type peerage struct {
	Noise  float64 // the deviation of a rank from step to step
	Spread float64 // and that between ranks' means
	Tail   float64 // how often a rank has a spike that its last step did not
	Steps  int
}

const (
	// alarm is the Score at which a rank is named. A step adds at most about two.
	alarm = 13
	// No rank is named for less than leastBar, and every rank for well over mostBar.
	leastBar, mostBar = 0.03, 0.05
	// changeBar is how far over its own first steps is enough. That needs no allowance for spread.
	changeBar  = 0.0175
	baseSteps  = 40
	leastNoise = 0.005
	// falseRate is the part of healthy runs in which some rank may lie over the bar by its fixed bias.
	falseRate = 2e-4
	// The spread is taken to be usualSpread, with the weight of that many ranks, until ranks show otherwise.
	usualSpread, usualWeight = 0.01, 60
	maxEpisodes              = 4096
)

// bar is the excess that no healthy rank of so many is likely to have.
func (p *peerage) bar(ranks int) float64 {
	n := float64(min(ranks, 256))
	spread := math.Sqrt((usualWeight*usualSpread*usualSpread + n*p.Spread*p.Spread) / (usualWeight + n))
	return min(max(math.Sqrt2*math.Erfcinv(2*falseRate/float64(ranks))*spread, leastBar), mostBar)
}

// gain is the most that a step adds to a Score. Where spikes wander from rank to rank, it is so
// low that chance takes a billion steps to raise an alarm.
func (p *peerage) gain() float64 { return min(2.7, -alarm*math.Log(min(max(p.Tail, 1e-9), 0.4))/20.7) }

func blend(mean *float64, value float64, count, memory int) {
	*mean += (value - *mean) / float64(min(count, memory))
}

// group is the ranks of one stage in one step.
type group struct {
	cells  []cell
	own    []float64
	sorted []float64 // a sample of own
	// expected stands for the peers of a rank that has none, or is 0.
	expected float64
}

// usual is the median own work.
func (g *group) usual() float64 { return g.sorted[(len(g.sorted)-1)/2] }

// peers is the median own work of the others.
func (g *group) peers(own float64) float64 {
	if g.expected > 0 {
		return g.expected
	}
	n := len(g.sorted)
	if n < len(g.own) {
		return g.sorted[n/2]
	}
	other := func(i int) float64 {
		if g.sorted[i] >= own {
			i++
		}
		return g.sorted[i]
	}
	return (other((n-2)/2) + other((n-1)/2)) / 2
}

func (f *folder) groupByStage(cells []cell) (groups []group) {
	for from, to := 0, 0; from < len(cells); from = to {
		for to < len(cells) && cells[to].Stage == cells[from].Stage {
			to++
		}
		g := group{cells: cells[from:to], own: f.own[from:to]}
		g.sorted = slices.Clone(f.sample(len(g.own), 255, func(i int) float64 { return g.own[i] }))
		groups = append(groups, g)
	}
	return groups
}

func (f *folder) compareRanks(s *summary, cells []cell) {
	groups := f.groupByStage(cells)
	total := 0.0
	for i := range groups {
		total += groups[i].usual()
	}
	if f.Stages == nil {
		f.Stages = map[int32]float64{}
	}

	heaviest := 0.0
	uneven := false
	for i := range groups {
		g := &groups[i]
		stage := g.cells[0].Stage
		usual := g.usual()
		uneven = uneven || slices.Max(g.own)-usual > unevenPart*s.length
		if len(g.cells) == 1 && len(groups) > 1 && s.whole {
			g.expected = f.expectedWork(stage, total-usual)
		}
		// What a lone rank adds later is its own doing, and not its stage's.
		if g.expected > 0 {
			usual = min(usual, g.expected)
		}
		f.Stages[stage] += usual
		heaviest = max(heaviest, usual)
	}
	if uneven {
		f.UnevenSteps++
	}
	if f.Compared == stageHistorySteps && len(f.Stages) > 1 {
		f.FirstStages = maps.Clone(f.Stages)
	}

	for i := range groups {
		g := &groups[i]
		if g.expected > 0 {
			f.compareGroup(s, g, max(0, heaviest-g.expected))
		} else if len(g.cells) > 1 {
			f.compareGroup(s, g, heaviest-g.usual())
		}
	}
}

// excessOf is measured against a tenth of the step at least, so that work which is
// next to nothing does not make noise look large.
func excessOf(own, peers float64, s *summary) float64 {
	return (own - peers) / max(peers, s.length/10, 1e-6)
}

// slack is how much longer the group may work before it holds the heaviest stage up.
func (f *folder) compareGroup(s *summary, g *group, slack float64) {
	p := &f.Peers
	f.learnNoise(s, g)
	noise, gain, spikes := max(p.Noise, leastNoise), p.gain(), 0
	bar := p.bar(len(f.Lags))
	var usual [phaseCount + 1]float64
	sampled := false
	for i := range g.cells {
		c, peers := &g.cells[i], g.peers(g.own[i])
		l, excess := &f.Lags[c.Index], excessOf(g.own[i], peers, s)
		own := bar
		if l.Steps >= baseSteps/2 {
			own = min(bar, max(leastBar, l.Base+max(changeBar, 7*noise/math.Sqrt(float64(min(l.Steps, baseSteps))))))
		}
		x := (excess - max(own, noise)) / noise
		spike := x >= 2
		if spike && !l.Spiked {
			spikes++
		}
		l.follow(excess, noise, spike)
		if l.Score == 0 && x <= 0 {
			continue
		} else if !sampled {
			usual, sampled = f.usualPhases(g), true
		}
		l.Open.add(s, c, g.own[i], peers, slack, &usual, excess > max(own, noise)/2)
		l.Open.Alone = g.expected > 0
		if x > 0 {
			l.Kept = l.Open
		}
		if spike {
			l.Spikes.add(s, c, g.own[i], peers, slack, &usual, true)
			l.Spikes.Alone = l.Open.Alone
		}
		if size := g.own[i] - peers; spike && size > unevenPart*s.length && l.Rhythm.fits(s.number, size) {
			l.Rhythm.Episode.add(s, c, g.own[i], peers, slack, &usual, true)
		}
		if x < 8 { // only what is far beyond noise is given more
			x = min(x, 2)
		}
		l.Score = min(max(l.Score+min(max(x, -2), gain), 0), 2*alarm)
		if l.Named = l.Named || l.Score >= alarm; l.Score == 0 {
			f.closeEpisode(l)
		}
	}
	blend(&p.Tail, float64(spikes)/float64(len(g.cells)), p.Steps+4, 200)
}

func (l *lag) follow(excess, noise float64, spike bool) {
	if l.Steps++; l.Steps <= 3 {
		blend(&l.Mean, min(max(excess, -mostBar), mostBar), l.Steps, 100)
	} else {
		blend(&l.Mean, min(max(excess, l.Mean-3*noise), l.Mean+3*noise), l.Steps, 100)
	}
	if l.Excess, l.Spiked = excess, spike; l.Steps <= baseSteps {
		l.Base = l.Mean
	}
}

// learnNoise goes by how ranks change from step to step, which a fixed bias or a straggler does not touch.
func (f *folder) learnNoise(s *summary, g *group) {
	p := &f.Peers
	if p.Steps++; f.Compared == 1 {
		p.Noise, p.Spread = 0.015, usualSpread
		return
	}
	changes := f.sample(len(g.cells), 63, func(i int) float64 {
		return math.Abs(excessOf(g.own[i], g.peers(g.own[i]), s) - f.Lags[g.cells[i].Index].Excess)
	})
	const medianChange, medianDeviation = 0.954, 0.6745 // of a normal distribution
	// A sudden change of many ranks is no noise.
	change := middle(changes) / medianChange
	if p.Steps > 10 {
		change = min(change, 4*max(p.Noise, leastNoise))
	}
	blend(&p.Noise, change, p.Steps, 100)
	if f.Compared%4 == 0 {
		means := f.sample(len(g.cells), 255, func(i int) float64 { return math.Abs(f.Lags[g.cells[i].Index].Mean) })
		blend(&p.Spread, min(means[(len(means)-1)/2]/medianDeviation, 2*usualSpread), f.Compared/4, 5)
	}
}

func phasesOf(c *cell, own float64) (phases [phaseCount + 1]float64) {
	for i, ms := range c.Phases {
		phases[i], own = float64(ms), own-float64(ms)
	}
	phases[phaseCount] = max(0, own)
	return phases
}

func (f *folder) usualPhases(g *group) (usual [phaseCount + 1]float64) {
	for phase := range usual {
		sorted := f.sample(len(g.cells), 15, func(i int) float64 { return phasesOf(&g.cells[i], g.own[i])[phase] })
		usual[phase] = sorted[(len(sorted)-1)/2]
	}
	return usual
}

func (e *episode) add(s *summary, c *cell, own, peers, slack float64, usual *[phaseCount + 1]float64, late bool) {
	e.Stretch.add(s, own, peers, late)
	e.Index, e.Lost = c.Index, e.Lost+max(0, own-peers-slack)
	for phase, ms := range phasesOf(c, own) {
		e.Over[phase], e.Of[phase] = e.Over[phase]+ms-usual[phase], e.Of[phase]+usual[phase]
	}
}

func (e *episode) part() float64 { return e.Stretch.excess() / max(e.Stretch.Usual, 1e-6) }

func (f *folder) closeEpisode(l *lag) {
	// One that is over has to have been long or steep to be worth a word.
	if l.Named && (l.Kept.Stretch.Steps >= 30 || l.Kept.part() >= 0.15) {
		if len(f.Episodes) == maxEpisodes {
			slices.SortStableFunc(f.Episodes, func(a, b episode) int { return cmp.Compare(b.Lost, a.Lost) })
			f.Episodes = f.Episodes[:maxEpisodes/2]
		}
		f.Episodes = append(f.Episodes, l.Kept)
	}
	l.Named, l.Open, l.Kept = false, episode{}, episode{}
}

// episodes returns all in which a rank is to blame. With final, a few steps are enough if all of
// them agree, since no more will come.
func (t *tally) episodes(final bool) (all []episode) {
	all = slices.Clone(t.Episodes)
	spikes, delays := 0, 0
	for i := range t.Lags {
		spikes += t.Lags[i].Spikes.Stretch.Steps
		delays += t.Lags[i].Rhythm.Delays
	}
	for i := range t.Lags {
		l := &t.Lags[i]
		own := l.Spikes.Stretch.Steps
		if l.Score == 0 && own == 0 {
			continue
		}
		e, others := l.Kept, float64(spikes-own)/float64(len(t.Lags)-1)
		recurs := own >= 12 && 10*own >= l.Steps && float64(own) >= 5*(others+1)
		isOfThisRank := func(past episode) bool { return past.Index == int32(i) }
		switch {
		case l.Rhythm.isRegular(float64(delays-l.Rhythm.Delays)/float64(len(t.Lags)-1)) && l.Rhythm.Episode.Lost >= l.Kept.Lost/2:
			all = slices.DeleteFunc(all, isOfThisRank)
			e = l.Rhythm.whole(t.Last)
		case recurs && 10*own > 15*e.Stretch.Steps && 2*own < int(l.Spikes.Stretch.Last-l.Spikes.Stretch.First)*3/2:
			// It is slow only now and then, but far more often than the others.
			all = slices.DeleteFunc(all, isOfThisRank)
			e = l.Spikes
			steps := min(l.Steps, int(e.Stretch.Last-e.Stretch.First)+1)
			e.Stretch.Measured += float64(steps-own) * max(0, e.Stretch.Measured-e.Lost) / float64(own)
			e.Stretch.Steps, e.Ongoing = steps, t.Last-e.Stretch.Last < 20
		case l.Named:
			e.Ongoing = l.Score >= alarm || t.Last-e.Stretch.Last < 3
		case final && own >= 3 && own == l.Steps && e.part() >= 0.15:
			e.Ongoing = true
		default:
			continue
		}
		all = append(all, e)
	}
	return slices.DeleteFunc(all, func(e episode) bool { return e.Lost < 0.015*e.Stretch.Measured })
}

// trend fits a line to the latest few hundred readings.
type trend struct{ Weight, X, Y, XX, XY, YY, Latest float64 }

func (t *trend) add(x, y float64) {
	t.Weight, t.Latest = min(t.Weight+1, 200), y
	share, dx, dy := 1/t.Weight, x-t.X, y-t.Y
	t.X, t.Y = t.X+share*dx, t.Y+share*dy
	t.XX, t.XY, t.YY = (1-share)*(t.XX+share*dx*dx), (1-share)*(t.XY+share*dx*dy), (1-share)*(t.YY+share*dy*dy)
}

// slope is 0 unless a line explains the readings, which one jump does not.
func (t *trend) slope() float64 {
	if t.Weight < 20 || t.XY <= 0 || t.XY*t.XY < 0.85*t.XX*t.YY {
		return 0
	}
	return t.XY / t.XX
}
