package diagnose

import "fmt"

func newAdvice(kind, format string, args ...any) Advice {
	return Advice{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// advice returns what is worth a look although it blames nobody. It is never nil.
func (j *judgement) advice() []Advice {
	all := append([]Advice{}, j.speedAdvice()...)
	if growth, found := j.memoryGrowthAdvice(); found {
		all = append(all, growth)
	}
	if pressure, found := j.memoryPressureAdvice(); found {
		all = append(all, pressure)
	}
	return all
}

func (j *judgement) speedAdvice() []Advice {
	const (
		highTransferFraction = 0.3
		highInputFraction    = 0.1
		lowBusyPercent       = 60
	)
	t := j.tally
	if t.Compared < minSteps || t.Measured <= 0 {
		return nil
	}

	var all []Advice
	if t.Transfer > highTransferFraction*t.Measured && len(t.Stages) == 1 {
		all = append(all, newAdvice("communication-bound",
			"Moving data takes %s of a step. Use larger batches or gradient accumulation, or compress the gradients.",
			percent(t.Transfer/t.Measured)))
	}
	if t.Input > highInputFraction*t.Measured {
		all = append(all, newAdvice("input-bound",
			"Waiting for input takes %s of a step. Give the data loader more workers or prefetching.",
			percent(t.Input/t.Measured)))
	}
	if t.BusySteps > 0 && t.Busy < lowBusyPercent*t.BusySteps {
		all = append(all, newAdvice("low-gpu-use",
			"The GPUs are %.0f%% busy. Use larger batches, or fuse kernels with torch.compile or CUDA graphs.",
			t.Busy/t.BusySteps))
	}
	if slow := t.Pace.Worst; slow.Steps > 0 {
		all = append(all, newAdvice("slower-than-history",
			"From step %d to %d, a step took %s in place of %s.",
			slow.First, slow.Last, duration(slow.meanValue()), duration(slow.meanUsual())))
	}
	return all
}

// memoryGrowthAdvice names the rank whose GPU memory will run out first, if any rank's keeps growing.
func (j *judgement) memoryGrowthAdvice() (Advice, bool) {
	var soonest *rank
	var fewestStepsLeft, itsGrowth float64
	for i := range j.tally.Lags {
		r := &j.Ranks[i]
		memory := &j.tally.Lags[i].Memory
		growth := memory.slope()
		// Memory that has risen steadily by a fiftieth of the card lies a hundredth over its own mean.
		hasRisen := memory.Latest-memory.Y > r.TotalMB/100
		if r.TotalMB == 0 || growth <= 0 || !hasRisen {
			continue
		}
		stepsLeft := max(0, r.TotalMB-memory.Latest) / growth
		if soonest == nil || stepsLeft < fewestStepsLeft {
			soonest = r
			fewestStepsLeft = stepsLeft
			itsGrowth = growth
		}
	}
	if soonest == nil {
		return Advice{}, false
	}
	return newAdvice("memory-growth",
		"Rank %d's memory grows by %s MB a step, and runs out in about %s steps (%s). "+
			"Look for tensors that are kept across steps.",
		soonest.Number, figure(itsGrowth), figure(fewestStepsLeft), duration(fewestStepsLeft*j.usualStep)), true
}

// memoryPressureAdvice names the lowest rank that has run out of GPU memory, or else one that is about to.
func (j *judgement) memoryPressureAdvice() (Advice, bool) {
	const (
		kind       = "memory-pressure"
		remedy     = "Use smaller batches, activation checkpointing or sharding."
		nearlyFull = 0.9
	)
	var outOfMemory, fullest *rank
	highestUse := 0.0
	for i := range j.tally.Lags {
		r := &j.Ranks[i]
		if r.OOMs > 0 && (outOfMemory == nil || r.Number < outOfMemory.Number) {
			outOfMemory = r
		}
		if r.TotalMB == 0 {
			continue
		}
		if use := j.tally.Lags[i].Memory.Latest / r.TotalMB; use > highestUse {
			fullest = r
			highestUse = use
		}
	}

	switch {
	case outOfMemory != nil:
		return newAdvice(kind, "Rank %d has run out of memory. %s", outOfMemory.Number, remedy), true
	case highestUse > nearlyFull:
		use := percent(highestUse)
		return newAdvice(kind, "Rank %d uses %s of its GPU's memory. %s", fullest.Number, use, remedy), true
	}
	return Advice{}, false
}
