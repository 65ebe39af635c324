// Package dcgm makes GPUs of the samples that dcgm-exporter serves.
package dcgm

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/device"
	"github.com/gputally/gputally/internal/sample"
)

type metric struct {
	reading device.Reading
	unit    string
	// ofInstance is set if a MIG instance has a value of its own. The others are the
	// whole card's, repeated under each instance.
	ofInstance bool
}

var metrics = map[string]metric{
	"DCGM_FI_DEV_GPU_UTIL":                    {"utilization_percent", "", true},
	"DCGM_FI_DEV_MEM_COPY_UTIL":               {"memory_utilization_percent", "", true},
	"DCGM_FI_PROF_GR_ENGINE_ACTIVE":           {"engine_active_percent", "ratio", true},
	"DCGM_FI_PROF_SM_ACTIVE":                  {"sm_active_percent", "ratio", true},
	"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE":         {"tensor_active_percent", "ratio", true},
	"DCGM_FI_PROF_DRAM_ACTIVE":                {"dram_active_percent", "ratio", true},
	"DCGM_FI_DEV_FB_USED":                     {"memory_used_bytes", "MiB", true},
	"DCGM_FI_DEV_FB_FREE":                     {"memory_free_bytes", "MiB", true},
	"DCGM_FI_DEV_FB_TOTAL":                    {"memory_total_bytes", "MiB", true},
	"DCGM_FI_DEV_GPU_TEMP":                    {"temperature_celsius", "", false},
	"DCGM_FI_DEV_MEMORY_TEMP":                 {"memory_temperature_celsius", "", false},
	"DCGM_FI_DEV_FAN_SPEED":                   {"fan_percent", "", false},
	"DCGM_FI_DEV_POWER_USAGE":                 {"power_watts", "", false},
	"DCGM_FI_DEV_POWER_MGMT_LIMIT":            {"power_limit_watts", "", false},
	"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION":    {"energy_joules", "mJ", false},
	"DCGM_FI_DEV_SM_CLOCK":                    {"sm_clock_mhz", "", false},
	"DCGM_FI_DEV_MEM_CLOCK":                   {"memory_clock_mhz", "", false},
	"DCGM_FI_PROF_PCIE_TX_BYTES":              {"pcie_tx_bytes_per_second", "", false},
	"DCGM_FI_PROF_PCIE_RX_BYTES":              {"pcie_rx_bytes_per_second", "", false},
	"DCGM_FI_DEV_PCIE_REPLAY_COUNTER":         {"pcie_replays", "", false},
	"DCGM_FI_DEV_ECC_SBE_VOL_TOTAL":           {"ecc_corrected_errors", "", false},
	"DCGM_FI_DEV_ECC_DBE_VOL_TOTAL":           {"ecc_uncorrected_errors", "", false},
	"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS":   {"remapped_rows_correctable", "", false},
	"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": {"remapped_rows_uncorrectable", "", false},
	"DCGM_FI_DEV_ROW_REMAP_FAILURE":           {"row_remap_failed", "", false},
}

// Scrape collects the last value of each reading. The zero Scrape is ready.
type Scrape struct {
	GPUs []*Found
	byID map[[2]string]*Found
}

// Found is a GPU of a scrape.
type Found struct {
	device.GPU
	Line       int
	Impossible int
}

const (
	maxGPUs = 100_000
	// maxParts bounds a GPU's instances and holders, of which a history has no end.
	maxParts = 64
)

// Add takes any row, and heeds dcgm-exporter's.
func (s *Scrape) Add(row *sample.Row) {
	if !strings.HasPrefix(row.Table, "DCGM_") || len(row.Fields) != 1 {
		return
	}
	labels := labels(row.Tags)
	gpu := s.find(labels, row.Line)
	if gpu == nil {
		return
	}
	readings, holders := &gpu.Readings, &gpu.Holders
	m, known := metrics[row.Table]
	if instance := instanceOf(&gpu.GPU, labels); instance != nil {
		if holders = &instance.Holders; m.ofInstance {
			readings = &instance.Readings
		}
	}
	// Behind Prometheus, the plain names are those of the exporter's own pod.
	holder := device.Holder{Namespace: labels.first("namespace", "pod_namespace"), Pod: labels.first("pod", "pod_name"), Container: labels.first("container", "container_name")}
	if labels.first("exported_pod") != nil || holder.Pod != nil && strings.Contains(*holder.Pod, "dcgm-exporter") {
		holder = device.Holder{Namespace: labels.first("exported_namespace"), Pod: labels.first("exported_pod"), Container: labels.first("exported_container")}
	}
	holder.Job = labels.first("hpc_job")
	if cmp.Or(holder.Pod, holder.Job) != nil && len(*holders) < maxParts && !slices.ContainsFunc(*holders, func(h device.Holder) bool { return reflect.DeepEqual(h, holder) }) {
		*holders = append(*holders, holder)
	}
	if value, _ := device.Scale(row.Fields[0].Float(), m.unit); known && readings.Set(m.reading, value) != nil && value != 0 {
		gpu.Impossible++
	}
}

type labels []sample.Tag

func (l labels) first(keys ...string) *string {
	for _, key := range keys {
		if i := slices.IndexFunc(l, func(t sample.Tag) bool { return strings.EqualFold(t.Key, key) }); i >= 0 {
			return new(strings.Clone(l[i].Value))
		}
	}
	return nil
}

func (l labels) text(keys ...string) string { return *cmp.Or(l.first(keys...), new("")) }

func (s *Scrape) find(l labels, line int) *Found {
	id := [2]string{l.text("Hostname"), l.text("UUID", "gpu")}
	if s.byID[id] == nil && id[1] != "" && len(s.GPUs) < maxGPUs {
		gpu := device.NewGPU()
		gpu.UUID, gpu.Model, gpu.Node = l.first("UUID"), l.first("modelName"), l.first("Hostname")
		gpu.PCI, gpu.Index, gpu.Minor = device.PCI(l.text("pci_bus_id")), device.Count(l.text("gpu")), device.Count(strings.TrimPrefix(l.text("device"), "nvidia"))
		if s.byID == nil {
			s.byID = map[[2]string]*Found{}
		}
		s.byID[id] = &Found{GPU: gpu, Line: line}
		s.GPUs = append(s.GPUs, s.byID[id])
	}
	return s.byID[id]
}

func instanceOf(gpu *device.GPU, l labels) *device.Instance {
	id := device.Count(l.text("GPU_I_ID"))
	if id == nil {
		return nil
	}
	i := slices.IndexFunc(gpu.Instances, func(instance device.Instance) bool { return *instance.ID == *id })
	if i < 0 {
		i = min(len(gpu.Instances), maxParts-1)
		gpu.MIG, gpu.Instances = new(true), append(gpu.Instances[:i], device.Instance{ID: id, Profile: l.first("GPU_I_PROFILE"), Holders: []device.Holder{}})
	}
	return &gpu.Instances[i]
}
