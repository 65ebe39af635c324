package step

// Communication is the collectives of a window, for one rank on average. Its JSON is public.
type Communication struct {
	AllReduceOpsPerSec float64 `json:"allreduce_ops_per_sec"`
	AllGatherOpsPerSec float64 `json:"allgather_ops_per_sec"`
	BroadcastOpsPerSec float64 `json:"broadcast_ops_per_sec"`
	P2POpsPerSec       float64 `json:"p2p_ops_per_sec"`
	// AvgLatencyUS is the time that a rank was blocked, for each collective.
	AvgLatencyUS int64 `json:"avg_latency_us"`
	// BandwidthMBps is megabytes of buffers, for each second that a rank was blocked.
	BandwidthMBps  float64 `json:"comm_bandwidth_mbps"`
	FailedOpsCount int64   `json:"failed_ops_count" doc:"Of all ranks."`
	// EfficiencyScore is the part of the blocked time that went to moving data, and not to
	// waiting for a late rank, times bus bandwidth over the link's where that is known. It is
	// nil until some step is known of all ranks.
	EfficiencyScore *float64 `json:"efficiency_score" doc:"0 to 1; under 0.7 is degraded."`
	TimestampMS     int64    `json:"timestamp_ms"`
}

// Degraded reports whether the score is under 0.7.
func (c Communication) Degraded() bool { return c.EfficiencyScore != nil && *c.EfficiencyScore < 0.7 }

// Flow sums what a Communication is made of.
type Flow struct {
	Counts                        [CollectiveCount]float64
	StepMS, WaitMS, Bytes, Failed float64
	// Of steps that are known of all ranks: the mean wait, the least, and the bytes over the bus.
	Blocked, Moving, BusBytes float64
}

// Add takes one rank's line.
func (f *Flow) Add(v *Values) {
	for c := range CollectiveCount {
		f.Counts[c], f.Bytes = f.Counts[c]+v.Get(c.Count()), f.Bytes+v.Get(c.Bytes())
	}
	f.StepMS, f.WaitMS, f.Failed = f.StepMS+v.Get(StepMS), f.WaitMS+v.Get(WaitMS), f.Failed+v.Get(Failed)
}

// AddStep takes the waits of all ranks in a step. The last to arrive waits only for the data.
func (f *Flow) AddStep(meanWait, leastWait, busBytes float64) {
	f.Blocked, f.Moving, f.BusBytes = f.Blocked+meanWait, f.Moving+leastWait, f.BusBytes+busBytes
}

// MessageBytes is the mean size of a collective.
func (f *Flow) MessageBytes() float64 { return Ratio(f.Bytes, f.count()) }

func (f *Flow) count() (count float64) {
	for _, n := range f.Counts {
		count += n
	}
	return count
}

// BusGBps is the bandwidth while data moved. Work that hides a collective makes it look higher.
func (f *Flow) BusGBps() float64 { return Ratio(f.BusBytes/1e6, f.Moving) }

// Ratio is 0 where there is no whole to speak of.
func Ratio(part, whole float64) float64 {
	if whole < 1e-9 {
		return 0
	}
	return part / whole
}

// Record takes the link's gigabytes a second, or 0.
func (f *Flow) Record(linkGBps float64, at int64) Communication {
	rate := func(c Collective) float64 { return Ratio(1000*f.Counts[c], f.StepMS) }
	c := Communication{
		rate(AllReduce), rate(AllGather), rate(Broadcast), rate(P2P),
		int64(Ratio(1000*f.WaitMS, f.count())), Ratio(f.Bytes/1000, f.WaitMS), int64(f.Failed), nil, at,
	}
	if f.Blocked > 0 {
		score := min(1, f.Moving/f.Blocked)
		if linkGBps > 0 && f.BusBytes > 0 {
			score *= min(1, f.BusGBps()/linkGBps)
		}
		c.EfficiencyScore = &score
	}
	return c
}
