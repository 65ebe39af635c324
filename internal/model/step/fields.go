package step

// Field is one of the numbers of a Line.
type Field uint8

// The fields. Stored state refers to none by number.
const (
	StepMS Field = iota
	DataMS
	ForwardMS
	BackwardMS
	OptimizerMS
	WaitMS
	CheckpointMS
	EvalMS
	CompileMS
	PreprocessMS
	GPUPercent
	CPUPercent
	TensorPercent
	GFLOPS
	GPUMemoryMB
	PeakMemoryMB
	TotalMemoryMB
	CPUMemoryMB
	MemoryGBps
	Allocations
	OOMs
	DiskReadMBps
	DiskWriteMBps
	Tokens
	Entered
	Progress
	ExitCode
	Failed
	Upstream
	HiddenWaits
	BetweenSteps
	firstCollective
	FieldCount = firstCollective + 3*Field(CollectiveCount)
)

// Collective is a kind of operation between ranks.
type Collective uint8

// The kinds.
const (
	AllReduce Collective = iota
	AllGather
	ReduceScatter
	Broadcast
	AllToAll
	P2P
	Other
	CollectiveCount
)

var collectiveNames = [...]string{"allreduce", "allgather", "reducescatter", "broadcast", "alltoall", "p2p", "other"}

func (c Collective) String() string { return collectiveNames[c] }

// Count is the field for how many there were in a step.
func (c Collective) Count() Field { return firstCollective + 3*Field(c) }

// Bytes is the field for their sizes, each as that of its whole buffer.
func (c Collective) Bytes() Field { return c.Count() + 1 }

// MS is the field for the time that the rank was blocked in them.
func (c Collective) MS() Field { return c.Count() + 2 }

// BusFactor turns bytes of a buffer into bytes over the busiest link, as nccl-tests does.
func (c Collective) BusFactor(ranks int) float64 {
	n := float64(max(ranks, 1))
	switch c {
	case AllReduce:
		return 2 * (n - 1) / n
	case AllGather, ReduceScatter, AllToAll:
		return (n - 1) / n
	}
	return 1
}

// Traffic sums the collectives of a step.
func (v *Values) Traffic(ranks int) (count, bytes, busBytes float64) {
	for c := range CollectiveCount {
		count, bytes, busBytes = count+v.Get(c.Count()), bytes+v.Get(c.Bytes()), busBytes+v.Get(c.Bytes())*c.BusFactor(ranks)
	}
	return count, bytes, busBytes
}

// Names are a field's in JSON and, if it has one, as a gauge.
type Names struct{ Key, Gauge, Help string }

var names = func() [FieldCount]Names {
	all := [FieldCount]Names{
		StepMS:        {"step_ms", "step_time_ms", "The whole step."},
		DataMS:        {"data_ms", "io_data_load_time_ms", "Waiting for input."},
		ForwardMS:     {"forward_ms", "compute_forward_time_ms", "Own work in the forward pass."},
		BackwardMS:    {"backward_ms", "compute_backward_time_ms", "Own work in the backward pass."},
		OptimizerMS:   {"optimizer_ms", "compute_optimizer_time_ms", "Own work in the optimizer."},
		WaitMS:        {"wait_ms", "communication_wait_time_ms", "Blocked in collectives."},
		CheckpointMS:  {"checkpoint_ms", "io_checkpoint_time_ms", "Saving a checkpoint."},
		EvalMS:        {"eval_ms", "compute_eval_time_ms", "Evaluation."},
		CompileMS:     {"compile_ms", "compute_compile_time_ms", "Compilation."},
		PreprocessMS:  {"preprocess_ms", "io_preprocessing_time_ms", "Preparing input."},
		GPUPercent:    {"gpu_percent", "compute_gpu_utilization_percent", "GPU utilisation."},
		CPUPercent:    {"cpu_percent", "compute_cpu_utilization_percent", "CPU time, as a percentage of one core."},
		TensorPercent: {"tensor_percent", "compute_tensor_core_utilization_percent", "Tensor core utilisation."},
		GFLOPS:        {"gflops", "compute_gflops", "Billions of operations a second."},
		GPUMemoryMB:   {"gpu_memory_mb", "memory_gpu_used_mb", "GPU memory in use."},
		PeakMemoryMB:  {"peak_memory_mb", "memory_peak_mb", "The most GPU memory that was in use."},
		TotalMemoryMB: {"total_memory_mb", "memory_gpu_total_mb", "The GPU's memory."},
		CPUMemoryMB:   {"cpu_memory_mb", "memory_cpu_used_mb", "Resident memory of the process."},
		MemoryGBps:    {"memory_gbps", "memory_bandwidth_gbps", "Gigabytes of GPU memory moved a second."},
		Allocations:   {"allocations", "memory_allocations", "Allocations of GPU memory so far."},
		OOMs:          {"ooms", "memory_ooms", "Allocations that have failed so far."},
		DiskReadMBps:  {"disk_read_mbps", "io_disk_read_mbps", "Megabytes read a second."},
		DiskWriteMBps: {"disk_write_mbps", "io_disk_write_mbps", "Megabytes written a second."},
		Tokens:        {"tokens", "tokens", "The run's count of tokens."},
		Entered:       {Key: "collective"},
		Progress:      {Key: "progress"},
		ExitCode:      {Key: "exit_code"},
		Upstream:      {Key: "upstream"},
		HiddenWaits:   {Key: "hidden_waits"},
		BetweenSteps:  {Key: "between_steps"},
		Failed:        {"failed_collectives", "communication_failed_operations", "Collectives that failed in the step."},
	}
	for c := range CollectiveCount {
		name := c.String()
		all[c.Count()] = Names{name + "_count", "communication_" + name + "_operations", "Collectives of this kind in the step."}
		all[c.Bytes()] = Names{name + "_bytes", "communication_" + name + "_bytes", "Their buffers."}
		all[c.MS()] = Names{name + "_ms", "communication_" + name + "_time_ms", "Blocked in collectives of this kind."}
	}
	return all
}()

// Names returns those of f.
func (f Field) Names() Names { return names[f] }

var fieldsByKey = func() map[string]Field {
	fields := map[string]Field{}
	for f := range FieldCount {
		fields[names[f].Key] = f
	}
	return fields
}()
