package store

import "time"

// NodeMetrics is a row of the node table, under TensorFusion's JSON names.
type NodeMetrics struct {
	NodeName                           *string   `json:"nodeName"`
	PoolName                           *string   `json:"poolName"`
	AllocatedTflops                    *float64  `json:"allocatedTflops"`
	AllocatedTflopsPercent             *float64  `json:"allocatedTflopsPercent"`
	AllocatedVramBytes                 *float64  `json:"allocatedVramBytes"`
	AllocatedVramPercent               *float64  `json:"allocatedVramPercent"`
	AllocatedTflopsPercentToVirtualCap *float64  `json:"allocatedTflopsPercentToVirtualCap"`
	AllocatedVramPercentToVirtualCap   *float64  `json:"allocatedVramPercentToVirtualCap"`
	RawCost                            *float64  `json:"rawCost" doc:"As its writer sent it. Statements do not use it."`
	GPUCount                           *int64    `json:"gpuCount"`
	LastRecordTime                     time.Time `json:"lastRecordTime"`
}

// NodeFloats are the node table's columns for the floats of NodeMetrics, in the same order.
var NodeFloats = []string{
	"allocated_tflops",
	"allocated_tflops_percent",
	"allocated_vram_bytes",
	"allocated_vram_percent",
	"allocated_tflops_percent_virtual",
	"allocated_vram_percent_virtual",
	"raw_cost",
}

// ScanTargets returns pointers for scanning the columns node, pool, NodeFloats and gpu_count.
func (n *NodeMetrics) ScanTargets() []any {
	return []any{
		&n.NodeName,
		&n.PoolName,
		&n.AllocatedTflops,
		&n.AllocatedTflopsPercent,
		&n.AllocatedVramBytes,
		&n.AllocatedVramPercent,
		&n.AllocatedTflopsPercentToVirtualCap,
		&n.AllocatedVramPercentToVirtualCap,
		&n.RawCost,
		&n.GPUCount,
	}
}
