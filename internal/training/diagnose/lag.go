package diagnose

import "math"

// A rank's excess in a step is how far its own work lies over the median of its peers', as a fraction of theirs:
// 110 ms against 100 ms is an excess of 0.1. Stragglers are found by a CUSUM test on it. Each step adds to the
// rank's score the number of standard deviations by which the excess lies over a threshold, or subtracts those by
// which it lies under. The rank is blamed once its score reaches alarmScore.

const (
	// alarmScore takes several steps to reach, since one step adds at most 2.7.
	alarmScore = 13
	// No rank is blamed for an excess under minThreshold, and every rank is for one well over maxThreshold.
	minThreshold = 0.03
	maxThreshold = 0.05
	// changeThreshold is how far a rank may rise over the excess of its own first baseSteps. It needs no allowance
	// for the differences between healthy ranks.
	changeThreshold = 0.0175
	baseSteps       = 40
	// minNoise keeps a very steady run from making tiny differences look significant.
	minNoise = 0.005
	// falseAlarmRate is the fraction of healthy runs in which a rank's fixed bias may put it over the threshold.
	falseAlarmRate = 2e-4
	// The spread between ranks is assumed to be priorSpread, with the weight of priorRanks ranks, until the run's
	// own ranks show otherwise.
	priorSpread = 0.01
	priorRanks  = 60
	// spikeDeviations is how far over the threshold a single step has to be to count as a spike.
	spikeDeviations = 2
)

// lag follows one rank's excess.
type lag struct {
	// Time is when the rank's last step ended, and Steps counts those in which it was compared.
	Time  int64
	Steps int
	// Excess is the latest excess, Mean its moving mean, and Base its mean over the first baseSteps.
	Excess, Mean, Base float64
	// Score is the cumulative sum. Named is set once it has reached alarmScore, until it is back at zero.
	Score float64
	Named bool
	// Open has the steps since Score left zero. Kept has those up to the last that was over the threshold.
	Open, Kept episode
	// Spikes has all the steps that were spikes, however they were spread. Spiked is set if the last step was one.
	Spikes episode
	Spiked bool
	Rhythm rhythm
	// Memory follows the GPU memory that the rank uses.
	Memory trend
}

// threshold lowers the threshold that applies to all ranks, if this rank's first steps show what is usual for it.
func (l *lag) threshold(common, noise float64) float64 {
	if l.Steps < baseSteps/2 {
		return common
	}
	const standardErrors = 7
	uncertainty := standardErrors * noise / math.Sqrt(float64(min(l.Steps, baseSteps)))
	own := l.Base + max(changeThreshold, uncertainty)
	return min(common, max(minThreshold, own))
}

// addExcess updates the rank's means. Outliers are clipped, so that a spike hardly moves them.
func (l *lag) addExcess(excess, noise float64, isSpike bool) {
	const (
		stepsWithoutMean = 3
		meanWindow       = 100
	)
	l.Steps++
	l.Excess = excess
	l.Spiked = isSpike

	var clipped float64
	if l.Steps <= stepsWithoutMean {
		clipped = clamp(excess, -maxThreshold, maxThreshold)
	} else {
		clipped = clamp(excess, l.Mean-3*noise, l.Mean+3*noise)
	}
	l.Mean = movingMean(l.Mean, clipped, l.Steps, meanWindow)
	if l.Steps <= baseSteps {
		l.Base = l.Mean
	}
}

// addToScore takes the standard deviations by which a step lay over the threshold, which may be negative.
func (l *lag) addToScore(deviations, maxGain float64) {
	const (
		usualLimit = 2
		// Only a step that is this far beyond noise may add more than usualLimit.
		farBeyondNoise = 8
	)
	if deviations < farBeyondNoise {
		deviations = min(deviations, usualLimit)
	}
	l.Score = clamp(l.Score+clamp(deviations, -usualLimit, maxGain), 0, 2*alarmScore)
	if l.Score >= alarmScore {
		l.Named = true
	}
}

// peerage is what is usual between the ranks of an attempt.
type peerage struct {
	// Noise is the standard deviation of a rank's excess from step to step.
	Noise float64
	// Spread is the standard deviation between the ranks' mean excesses.
	Spread float64
	// Tail is how often a rank has a spike that its last step did not have.
	Tail float64
	// Steps counts the comparisons, of which a step has one for each stage.
	Steps int
}

// threshold returns the excess that no healthy rank among so many is likely to have.
func (p *peerage) threshold(ranks int) float64 {
	const maxWeight = 256 // Spread comes from a sample of about this many ranks.
	weight := float64(min(ranks, maxWeight))
	variance := (priorRanks*priorSpread*priorSpread + weight*p.Spread*p.Spread) / (priorRanks + weight)
	// A normal variable exceeds this many standard deviations with the probability falseAlarmRate/ranks.
	deviations := math.Sqrt2 * math.Erfcinv(2*falseAlarmRate/float64(ranks))
	return clamp(deviations*math.Sqrt(variance), minThreshold, maxThreshold)
}

// maxGain returns the most that one step may add to a score. Where spikes wander from rank to rank, it is so low
// that a series of spikes long enough for an alarm comes by chance only once in a billion steps.
func (p *peerage) maxGain() float64 {
	const (
		logOfBillion = 20.7
		highestGain  = 2.7
	)
	spikeRate := clamp(p.Tail, 1e-9, 0.4)
	return min(highestGain, -alarmScore*math.Log(spikeRate)/logOfBillion)
}
