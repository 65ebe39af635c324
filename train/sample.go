// Package train records the steps of a training run from Go.
//
// Fill a [Sample] for each step. A [Monitor] holds the latest of every rank and publishes
// them to Prometheus, and a [Sender] passes them to a gputally server, which says why the
// run is slow or stuck:
//
//	monitor, err := train.NewMonitor(train.Options{})
//	go monitor.Serve(ctx)
//	sender := train.NewSender(train.SenderOptions{Run: "r1", Rank: rank, World: 8})
//	defer sender.Close(ctx)
//	sample := train.Sample{Rank: rank}
//	for ; ; sample.Next() {
//		sample.Set(train.ForwardMS, 10.5)
//		sample.AddCollective(train.AllReduce, bytes, blocked, err)
//		sample.Set(train.StepMS, 100)
//		monitor.Record(&sample)
//		sender.Send(&sample)
//	}
//
// Once the buffers have grown, nothing in that loop allocates. Nothing in it waits for the network.
package train

import (
	"time"

	"github.com/gputally/gputally/internal/model/step"
)

// Metric is a number that a step may have. The phases are a rank's own work, and leave out WaitMS.
type Metric uint8

// The metrics. MB is 2^20 bytes of memory, and 10^6 in a rate.
const (
	StepMS            = Metric(step.StepMS)
	DataMS            = Metric(step.DataMS)
	PreprocessMS      = Metric(step.PreprocessMS)
	ForwardMS         = Metric(step.ForwardMS)
	BackwardMS        = Metric(step.BackwardMS)
	OptimizerMS       = Metric(step.OptimizerMS)
	WaitMS            = Metric(step.WaitMS) // AddCollective adds to it
	CheckpointMS      = Metric(step.CheckpointMS)
	EvalMS            = Metric(step.EvalMS)
	CompileMS         = Metric(step.CompileMS)
	GPUPercent        = Metric(step.GPUPercent)
	CPUPercent        = Metric(step.CPUPercent)
	TensorCorePercent = Metric(step.TensorPercent)
	GFLOPS            = Metric(step.GFLOPS)
	GPUMemoryUsedMB   = Metric(step.GPUMemoryMB)
	GPUMemoryPeakMB   = Metric(step.PeakMemoryMB)
	GPUMemoryTotalMB  = Metric(step.TotalMemoryMB)
	CPUMemoryMB       = Metric(step.CPUMemoryMB)
	MemoryGBps        = Metric(step.MemoryGBps)
	Allocations       = Metric(step.Allocations) // so far
	OOMs              = Metric(step.OOMs)        // so far
	DiskReadMBps      = Metric(step.DiskReadMBps)
	DiskWriteMBps     = Metric(step.DiskWriteMBps)
	Tokens            = Metric(step.Tokens) // the whole run's so far
)

func (m Metric) valid() bool { return m <= Tokens }

// Collective is a kind of operation between ranks.
type Collective uint8

// The kinds.
const (
	AllReduce     = Collective(step.AllReduce)
	AllGather     = Collective(step.AllGather)
	ReduceScatter = Collective(step.ReduceScatter)
	Broadcast     = Collective(step.Broadcast)
	AllToAll      = Collective(step.AllToAll)
	P2P           = Collective(step.P2P)
	Other         = Collective(step.Other)
)

// kind takes a value that is none of the constants for Other.
func (c Collective) kind() step.Collective { return min(step.Collective(c), step.Other) }

// BusBandwidth returns bytes a second as nccl-tests works them out, given the size of the whole buffer.
func BusBandwidth(c Collective, bytes int64, took time.Duration, ranks int) float64 {
	return step.Ratio(float64(bytes)*c.kind().BusFactor(ranks), took.Seconds())
}

// Sample is one rank's step. What is not set is missing, and is not exported as zero.
type Sample struct {
	Rank int
	// Step must rise. A step that a rank has had already is taken for a repeat.
	Step int64

	line step.Line
}

// Set sets a metric. It ignores a value that is negative or not finite.
func (s *Sample) Set(m Metric, value float64) {
	if m.valid() && value >= 0 {
		s.line.Set(step.Field(m), value)
	}
}

// Get returns a metric, if it was set.
func (s *Sample) Get(m Metric) (_ float64, known bool) {
	if !m.valid() {
		return 0, false
	}
	return s.line.Get(step.Field(m)), s.line.Has(step.Field(m))
}

// SetCustom sets one of up to 32 values that have names of your own.
func (s *Sample) SetCustom(name string, value float64) { s.line.SetCustom(name, value) }

// AddCollective counts a collective, with the size of its whole buffer, the time for which it blocked
// this rank, and its error if it failed.
func (s *Sample) AddCollective(c Collective, bytes int64, blocked time.Duration, err error) {
	kind := c.kind()
	ms := float64(max(blocked, 0)) / float64(time.Millisecond)
	s.line.Add(kind.Count(), 1)
	s.line.Add(kind.Bytes(), float64(max(bytes, 0)))
	s.line.Add(kind.MS(), ms)
	s.line.Add(step.WaitMS, ms)
	if err != nil {
		s.line.Add(step.FailedCollectives, 1)
	}
}

// Next empties the sample, and adds one to Step.
func (s *Sample) Next() {
	s.Step++
	s.line.Values = step.Values{}
	s.line.Custom = s.line.Custom[:0]
}
