package sample

import (
	"slices"
	"strings"
)

// StepsTable has the steps of training runs. CustomPrefix starts the name of each of a run's own numbers.
const (
	StepsTable   = "training_steps"
	CustomPrefix = "custom_"
)

// AgentTables are those that an agent writes.
var AgentTables = []string{"gpu_readings", "gpu_instance_readings", "tf_gpu_usage", "tf_worker_usage", "network_ports", "agent_status"}

// family is a group of tables that share a limit on series. Those that gputally itself reads or
// writes have families of their own, so that no other table can crowd them out.
type family uint8

const (
	otherTables family = iota
	agentTables
	exporterTables // those of GPUs that other programs may write too
	stepTables
	logTables
	recorderTables
	familyCount
)

func familyOf(table string) family {
	switch {
	case strings.HasPrefix(table, "DCGM_FI_"), table == "gpu_probes", table == "tf_gpu_usage", table == "tf_worker_usage":
		return exporterTables
	case slices.Contains(AgentTables, table):
		return agentTables
	case table == StepsTable:
		return stepTables
	case table == LogTable:
		return logTables
	case IsStandard(table):
		return recorderTables
	}
	return otherTables
}
