package sample

import (
	"slices"
	"strings"
)

// The tables that code refers to by name.
const (
	NodeTable = "tf_node_resources"
	LogTable  = "tf_system_log"
)

// Standard are the tables that exist from the start. Their names and types are
// TensorFusion's, so that its writers, dashboards and queries work unchanged.
var Standard = []Table{
	standard("tf_worker_resources", "worker workload pool namespace",
		"qos tflops_request tflops_limit vram_bytes_request vram_bytes_limit gpu_count raw_cost"),
	standard(NodeTable, "node pool",
		"allocated_tflops allocated_tflops_percent allocated_tflops_percent_virtual "+
			"allocated_vram_bytes allocated_vram_percent allocated_vram_percent_virtual raw_cost gpu_count"),
	standard("tf_system_metrics", "pool",
		"total_workers_cnt total_nodes_cnt total_allocation_fail_cnt total_allocation_success_cnt total_scale_up_cnt total_scale_down_cnt"),
	standard("tf_worker_usage", "workload worker pool node uuid",
		"compute_percentage memory_bytes compute_tflops compute_throttled_cnt vram_freezed_cnt vram_resumed_cnt"),
	standard("tf_gpu_usage", "node pool uuid",
		"compute_percentage memory_percentage memory_bytes compute_tflops rx tx temperature"),
	standard(LogTable, "component container namespace pod", "message stream timestamp"),
}

// aliases are other names under which writers send standard tables.
var aliases = map[string]string{"tf_node_metrics": NodeTable}

// Canonical returns the table that a name stands for.
func Canonical(name string) string {
	if table, ok := aliases[name]; ok {
		return table
	}
	return name
}

// IsStandard reports whether a table exists from the start.
func IsStandard(name string) bool {
	return slices.ContainsFunc(Standard, func(t Table) bool { return t.Name == name })
}

// SetMetric names the row's table and only field for protocols that have one
// value to a name. That is the field "value" of a table of that name, except that
// tf_gpu_usage_temperature and its like are fields of the standard tables.
func (r *Row) SetMetric(name string, value Value) {
	r.Table, r.Fields = name, append(r.Fields[:0], Field{"value", value})
	if !strings.HasPrefix(name, "tf_") {
		return
	}
	for end := range len(name) - 1 {
		if table := Canonical(name[:end]); name[end] == '_' && table != LogTable && IsStandard(table) {
			r.Table, r.Fields[0].Key = table, name[end+1:]
			return
		}
	}
}

func standard(name, tags, fields string) Table {
	t := Table{Name: name, SQL: name, TimeColumn: "ts"}
	if t.IsLog() {
		t.TimeColumn = "greptime_timestamp"
	}
	for tag := range strings.FieldsSeq(tags) {
		t.Columns = append(t.Columns, Column{Name: tag, SQL: tag, Kind: Text, Tag: true})
	}
	for field := range strings.FieldsSeq(fields) {
		kind := Float
		switch {
		case t.IsLog() || field == "qos":
			kind = Text
		case field == "gpu_count" || strings.HasSuffix(field, "_cnt"):
			kind = Int
		case field == "memory_bytes":
			kind = Uint
		}
		t.Columns = append(t.Columns, Column{Name: field, SQL: field, Kind: kind, Fixed: true})
	}
	return t
}
