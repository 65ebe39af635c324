package diagnose

import (
	"maps"
	"math"
	"slices"
)

// peerGroup is the ranks of one stage in one step.
type peerGroup struct {
	cells []cell
	// ownWork has the own work of each cell, and sample is a sorted sample of it.
	ownWork []float64
	sample  []float64
	// expectedWork stands in for the peers of a rank that is alone in its stage. It is 0 if it does not apply.
	expectedWork float64
}

func (g *peerGroup) medianWork() float64 { return lowerMedian(g.sample) }

// peersWork returns the median own work of the group without the rank whose own work is given.
func (g *peerGroup) peersWork(own float64) float64 {
	if g.expectedWork > 0 {
		return g.expectedWork
	}
	n := len(g.sample)
	if n < len(g.ownWork) {
		// In a group so large that it is sampled, one rank makes no difference.
		return g.sample[n/2]
	}

	// nthOther indexes the sample as if the rank's own value were not in it.
	nthOther := func(i int) float64 {
		if g.sample[i] >= own {
			i++
		}
		return g.sample[i]
	}
	return (nthOther((n-2)/2) + nthOther((n-1)/2)) / 2
}

// groupByStage takes a step's cells in the order of their stages.
func (acc *accumulator) groupByStage(cells []cell) []peerGroup {
	var groups []peerGroup
	for start := 0; start < len(cells); {
		end := start + 1
		for end < len(cells) && cells[end].Stage == cells[start].Stage {
			end++
		}
		ownWork := acc.ownWork[start:end]
		sample := acc.sample(len(ownWork), peerSampleSize, func(i int) float64 { return ownWork[i] })
		groups = append(groups, peerGroup{cells: cells[start:end], ownWork: ownWork, sample: slices.Clone(sample)})
		start = end
	}
	return groups
}

// compareRanks compares each rank of a step with its peers.
func (acc *accumulator) compareRanks(s *stepSummary, cells []cell) {
	groups := acc.groupByStage(cells)
	isUneven := func(g peerGroup) bool { return slices.Max(g.ownWork)-g.medianWork() > unevenFraction*s.length }
	if slices.ContainsFunc(groups, isUneven) {
		acc.UnevenSteps++
	}

	heaviest := acc.addStages(s, groups)
	for i := range groups {
		g := &groups[i]
		if g.expectedWork > 0 {
			acc.compareGroup(s, g, max(0, heaviest-g.expectedWork))
		} else if len(g.cells) > 1 {
			acc.compareGroup(s, g, heaviest-g.medianWork())
		}
	}
}

// addStages adds each stage's work to the tally, and sets the expected work of ranks that are alone in their stages.
// It returns the work of the heaviest stage.
func (acc *accumulator) addStages(s *stepSummary, groups []peerGroup) (heaviest float64) {
	total := 0.0
	for i := range groups {
		total += groups[i].medianWork()
	}
	if acc.Stages == nil {
		acc.Stages = map[int32]float64{}
	}

	for i := range groups {
		g := &groups[i]
		stage := g.cells[0].Stage
		work := g.medianWork()
		if len(g.cells) == 1 && len(groups) > 1 && s.hasAllRanks {
			g.expectedWork = acc.expectedWork(stage, total-work)
		}
		// If a lone rank slows down later in the run, that is blamed on the rank and not on its stage.
		if g.expectedWork > 0 {
			work = min(work, g.expectedWork)
		}
		acc.Stages[stage] += work
		heaviest = max(heaviest, work)
	}

	if acc.Compared == stageHistorySteps && len(acc.Stages) > 1 {
		acc.FirstStages = maps.Clone(acc.Stages)
	}
	return heaviest
}

// excessOf returns how far a rank's own work lies over its peers', as a fraction of theirs. Their work counts as
// at least a tenth of the step, so that noise does not look large where there is next to no work.
func excessOf(own, peers float64, s *stepSummary) float64 {
	return (own - peers) / max(peers, s.length/10, 1e-6)
}

// compareGroup scores each rank of a group. The slack is how much longer the group may work before it holds up
// the heaviest stage.
func (acc *accumulator) compareGroup(s *stepSummary, g *peerGroup, slack float64) {
	acc.learnNoise(s, g)
	noise := max(acc.Peers.Noise, minNoise)
	maxGain := acc.Peers.maxGain()
	commonThreshold := acc.Peers.threshold(len(acc.Lags))

	// Most steps have no suspect rank, so the peers' phases are worked out only when the first is found.
	var peersPhases phaseTimes
	hasPeersPhases := false

	newSpikes := 0
	for i := range g.cells {
		c := &g.cells[i]
		l := &acc.Lags[c.Index]
		own := g.ownWork[i]
		peers := g.peersWork(own)
		excess := excessOf(own, peers, s)
		threshold := max(l.threshold(commonThreshold, noise), noise)
		deviations := (excess - threshold) / noise
		isSpike := deviations >= spikeDeviations
		if isSpike && !l.Spiked {
			newSpikes++
		}
		l.addExcess(excess, noise, isSpike)
		if l.Score == 0 && deviations <= 0 {
			continue
		}

		if !hasPeersPhases {
			peersPhases = acc.medianPhases(g)
			hasPeersPhases = true
		}
		l.addToEpisodes(&suspectStep{
			summary:         s,
			cell:            c,
			own:             own,
			peers:           peers,
			peersPhases:     &peersPhases,
			slack:           slack,
			isAlone:         g.expectedWork > 0,
			isLate:          excess > threshold/2,
			isOverThreshold: deviations > 0,
			isSpike:         isSpike,
		})
		l.addToScore(deviations, maxGain)
		if l.Score == 0 {
			acc.closeEpisode(l)
		}
	}

	// The rate starts as if a few steps without spikes had come first, so that one early spike does not set it.
	const (
		priorSteps = 4
		tailWindow = 200
	)
	spikeRate := float64(newSpikes) / float64(len(g.cells))
	acc.Peers.Tail = movingMean(acc.Peers.Tail, spikeRate, acc.Peers.Steps+priorSteps, tailWindow)
}

// learnNoise estimates the noise from how the ranks' excesses change from step to step. Neither a rank's fixed
// bias nor a steady straggler affects that.
func (acc *accumulator) learnNoise(s *stepSummary, g *peerGroup) {
	const (
		priorNoise  = 0.015
		noiseWindow = 100
		// In a normal distribution, this is the median distance between two draws, in standard deviations.
		medianChange = 0.954
		// After this many comparisons the estimate is trusted enough to reject outliers.
		settledAfter = 10
	)
	p := &acc.Peers
	p.Steps++
	if acc.Compared == 1 {
		p.Noise = priorNoise
		p.Spread = priorSpread
		return
	}

	changes := acc.sample(len(g.cells), noiseSampleSize, func(i int) float64 {
		own := g.ownWork[i]
		previous := acc.Lags[g.cells[i].Index].Excess
		return math.Abs(excessOf(own, g.peersWork(own), s) - previous)
	})
	noise := median(changes) / medianChange
	if p.Steps > settledAfter {
		// A sudden change of many ranks is not noise.
		noise = min(noise, 4*max(p.Noise, minNoise))
	}
	p.Noise = movingMean(p.Noise, noise, p.Steps, noiseWindow)

	if acc.Compared%spreadInterval == 0 {
		acc.learnSpread(g)
	}
}

// spreadInterval is the number of steps between estimates of the spread, which changes slowly.
const spreadInterval = 4

func (acc *accumulator) learnSpread(g *peerGroup) {
	const (
		spreadWindow = 5
		// In a normal distribution, this is the median distance from the mean, in standard deviations.
		medianDeviation = 0.6745
	)
	biases := acc.sample(len(g.cells), peerSampleSize, func(i int) float64 {
		return math.Abs(acc.Lags[g.cells[i].Index].Mean)
	})
	spread := min(lowerMedian(biases)/medianDeviation, 2*priorSpread)
	acc.Peers.Spread = movingMean(acc.Peers.Spread, spread, acc.Compared/spreadInterval, spreadWindow)
}

// medianPhases returns the group's median time in each phase.
func (acc *accumulator) medianPhases(g *peerGroup) phaseTimes {
	var medians phaseTimes
	for phase := range medians {
		times := acc.sample(len(g.cells), phaseSampleSize, func(i int) float64 {
			return g.cells[i].divideByPhase(g.ownWork[i])[phase]
		})
		medians[phase] = lowerMedian(times)
	}
	return medians
}
