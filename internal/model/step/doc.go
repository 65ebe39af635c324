// Package step defines what a training run reports about itself.
//
// A run has many ranks, usually one process for each GPU. Each rank writes a [Line] when it finishes a step, now and
// then as a heartbeat, and when it exits. Lines travel as JSON Lines:
//
//	{"run":"llama","rank":3,"step":120,"step_ms":812.5,"wait_ms":95,"allreduce_count":14}
//
// [Decoder] reads that form, and [Line.Append] writes it. Each number in a line is a [Field]. [Flow] sums the
// collectives of many lines into a [Communication].
//
// The package also has plain types for the other files that a run leaves behind: pipeline traces ([Op]), NCCL's flight
// recorder ([FlightRecorderDump]), the output of nccl-tests ([Link]) and PyTorch's profiler ([Profile]).
//
// The public package train imports this one, so it must have few dependencies.
package step
