// Package agent samples one node's GPUs and network ports, and watches for their faults.
//
// An [Agent] runs one loop for each kind of source (agent.go), and a guard keeps a source that fails or hangs from
// stopping the others (guard.go). For each GPU vendor it reads the best source that works (gpus.go, sources.go),
// and works out who holds each GPU from the kubelet, Slurm and the processes (holders.go, slurm.go). Faults go to
// package health, whose state is kept in a [Journal] (faults.go).
//
// Each round's readings go to a sink as rows, as does the agent's own status (status.go). [Exporter] serves the
// latest readings to Prometheus.
//
// A small binary is built from this package, so it must not import readers that it does not need.
package agent
