package step

// Communication describes the collectives of a window of steps, for the average rank. Its JSON is public.
type Communication struct {
	AllReduceOpsPerSec float64 `json:"allreduce_ops_per_sec"`
	AllGatherOpsPerSec float64 `json:"allgather_ops_per_sec"`
	BroadcastOpsPerSec float64 `json:"broadcast_ops_per_sec"`
	P2POpsPerSec       float64 `json:"p2p_ops_per_sec"`
	// AvgLatencyUS is the mean time that a rank was blocked in one collective, in microseconds.
	AvgLatencyUS int64 `json:"avg_latency_us"`
	// BandwidthMBps is the megabytes of buffers that were exchanged for each second that a rank was blocked.
	BandwidthMBps  float64 `json:"comm_bandwidth_mbps"`
	FailedOpsCount int64   `json:"failed_ops_count" doc:"Of all ranks."`
	// EfficiencyScore is the fraction of the blocked time that went to moving data, and not to waiting for a late
	// rank. If the link's bandwidth is known, it is multiplied by the fraction of that which was achieved. It is nil
	// until all ranks have reported the same step.
	EfficiencyScore *float64 `json:"efficiency_score" doc:"0 to 1; under 0.7 is degraded."`
	TimestampMS     int64    `json:"timestamp_ms"`
}

const degradedBelow = 0.7

// Degraded reports whether the efficiency score is known, and is under 0.7.
func (c Communication) Degraded() bool {
	return c.EfficiencyScore != nil && *c.EfficiencyScore < degradedBelow
}

// Flow has the running totals that a Communication is worked out from. The zero value is ready to use. The names of
// the type and its fields are stored, in the saved state of a run.
type Flow struct {
	// These are sums over the lines of all ranks.
	Counts                        [CollectiveCount]float64
	StepMS, WaitMS, Bytes, Failed float64

	// These are sums over the steps that all ranks have reported.
	Blocked  float64 // the mean wait of the ranks, in milliseconds
	Moving   float64 // the shortest wait of any rank, in milliseconds
	BusBytes float64 // the bytes that crossed the busiest link
}

// Add adds one rank's line to the totals.
func (f *Flow) Add(v *Values) {
	for c := range CollectiveCount {
		f.Counts[c] += v.Get(c.Count())
		f.Bytes += v.Get(c.Bytes())
	}
	f.StepMS += v.Get(StepMS)
	f.WaitMS += v.Get(WaitMS)
	f.Failed += v.Get(FailedCollectives)
}

// AddStep adds a step that all ranks have reported. The rank that arrives last waits for nobody, so the shortest wait
// is the time that the data took to move.
func (f *Flow) AddStep(meanWait, shortestWait, busBytes float64) {
	f.Blocked += meanWait
	f.Moving += shortestWait
	f.BusBytes += busBytes
}

// MessageBytes returns the mean size of a collective.
func (f *Flow) MessageBytes() float64 { return Ratio(f.Bytes, f.collectives()) }

func (f *Flow) collectives() float64 {
	var total float64
	for _, count := range f.Counts {
		total += count
	}
	return total
}

// BusGBps returns the bandwidth while data was moving, in gigabytes a second. Computation that overlaps a collective
// makes it look higher than it is.
func (f *Flow) BusGBps() float64 {
	megabytes := f.BusBytes / 1e6
	return Ratio(megabytes, f.Moving) // MB/ms is GB/s
}

// Communication returns the Communication that the totals amount to, with a timestamp in Unix milliseconds. linkGBps is the
// bandwidth that the link should reach, or 0 if that is not known.
func (f *Flow) Communication(linkGBps float64, timestampMS int64) Communication {
	perSecond := func(c Collective) float64 { return Ratio(1000*f.Counts[c], f.StepMS) }
	waitMicroseconds := 1000 * f.WaitMS
	kilobytes := f.Bytes / 1000
	return Communication{
		AllReduceOpsPerSec: perSecond(AllReduce),
		AllGatherOpsPerSec: perSecond(AllGather),
		BroadcastOpsPerSec: perSecond(Broadcast),
		P2POpsPerSec:       perSecond(P2P),
		AvgLatencyUS:       int64(Ratio(waitMicroseconds, f.collectives())),
		BandwidthMBps:      Ratio(kilobytes, f.WaitMS), // kB/ms is MB/s
		FailedOpsCount:     int64(f.Failed),
		EfficiencyScore:    f.efficiency(linkGBps),
		TimestampMS:        timestampMS,
	}
}

func (f *Flow) efficiency(linkGBps float64) *float64 {
	if f.Blocked <= 0 {
		return nil
	}
	score := min(1, f.Moving/f.Blocked)
	if linkGBps > 0 && f.BusBytes > 0 {
		score *= min(1, f.BusGBps()/linkGBps)
	}
	return &score
}

// Ratio returns part/whole, or 0 if whole is zero, negative or too small to divide by.
func Ratio(part, whole float64) float64 {
	const negligible = 1e-9
	if whole < negligible {
		return 0
	}
	return part / whole
}
