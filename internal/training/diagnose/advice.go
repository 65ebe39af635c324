package diagnose

import "fmt"

func (j *judged) advice() []Advice {
	t, all := j.tally, []Advice{}
	give := func(kind, format string, args ...any) {
		all = append(all, Advice{kind, fmt.Sprintf(format, args...)})
	}
	if t.Compared >= leastSteps && t.Measured > 0 {
		if t.Transfer > 0.3*t.Measured && len(t.Stages) == 1 {
			give("communication-bound", "Moving data takes %s of a step. Use larger batches or gradient accumulation, or compress the gradients.", percent(t.Transfer/t.Measured))
		}
		if t.Input > 0.1*t.Measured {
			give("input-bound", "Waiting for input takes %s of a step. Give the data loader more workers or prefetching.", percent(t.Input/t.Measured))
		}
		if t.BusySteps > 0 && t.Busy < 60*t.BusySteps {
			give("low-gpu-use", "The GPUs are %.0f%% busy. Use larger batches, or fuse kernels with torch.compile or CUDA graphs.", t.Busy/t.BusySteps)
		}
		if s := t.Pace.Worst; s.Steps > 0 {
			give("slower-than-history", "From step %d to %d, a step took %s in place of %s.", s.First, s.Last, lengthOf(s.Value/float64(s.Steps)), lengthOf(s.Usual/float64(s.Steps)))
		}
	}
	var fullest, soonest, failing *rank
	var part, steps, slope float64
	for i := range t.Lags {
		r, memory := &j.Ranks[i], &t.Lags[i].Memory
		if r.OOMs > 0 && (failing == nil || r.Number < failing.Number) {
			failing = r
		}
		if r.TotalMB == 0 {
			continue
		}
		if used := memory.Latest / r.TotalMB; used > part {
			fullest, part = r, used
		}
		// It has to have risen by a fiftieth of the card, and to be rising still.
		if rise := memory.slope(); rise > 0 && memory.Latest-memory.Y > r.TotalMB/100 {
			if left := max(0, r.TotalMB-memory.Latest) / rise; soonest == nil || left < steps {
				soonest, steps, slope = r, left, rise
			}
		}
	}
	if soonest != nil {
		give("memory-growth", "Rank %d's memory grows by %s MB a step, and runs out in about %s steps (%s). Look for tensors that are kept across steps.",
			soonest.Number, figure(slope), figure(steps), lengthOf(steps*j.usual))
	}
	if failing != nil {
		give("memory-pressure", "Rank %d has run out of memory. Use smaller batches, activation checkpointing or sharding.", failing.Number)
	} else if part > 0.9 {
		give("memory-pressure", "Rank %d uses %s of its GPU's memory. Use smaller batches, activation checkpointing or sharding.", fullest.Number, percent(part))
	}
	return all
}
