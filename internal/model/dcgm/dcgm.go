// Package dcgm makes GPUs of the samples that dcgm-exporter serves.
package dcgm

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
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
	"DCGM_FI_DEV_XID_ERRORS":                  {"last_xid", "", false},
}

// Metric returns a reading under dcgm-exporter's name and in its unit, if it has one.
func Metric(reading device.Reading, value float64) (name string, _ float64, ok bool) {
	for name, m := range metrics {
		if m.reading == reading {
			scale, _ := device.Scale(1, m.unit)
			return name, value / scale, true
		}
	}
	return "", 0, false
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

	// ofDevice has the time at which each reading last came in a series with no pod.
	ofDevice map[seriesOfDevice]int64
}

type seriesOfDevice struct {
	instance string
	reading  device.Reading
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
	labels := Labels(row.Tags)
	gpu := s.find(labels, row.Line)
	if gpu == nil {
		return
	}
	m, known := metrics[row.Table]
	readings, holders := &gpu.Readings, &gpu.Holders
	if instance := instanceOf(&gpu.GPU, labels); instance != nil {
		holders = &instance.Holders
		if m.ofInstance {
			readings = &instance.Readings
		}
	}
	holder := labels.Holder()
	if len(*holders) < maxParts {
		*holders = device.WithHolder(*holders, holder)
	}
	if !known {
		return
	}

	value, _ := device.Scale(row.Fields[0].Float(), m.unit)
	if gpu.isShare(labels, m.reading, row.Time) {
		setShare(*holders, holder, m.reading, value)
	} else if readings.Set(m.reading, value) != nil && value != 0 {
		gpu.Impossible++
	}
}

// isShare reports whether a sample is one holder's part of a device. The exporter gives the utilisation
// and the memory of a shared device with no holder, and then each pod's part. Where it gives only
// series with holders, each repeats the whole device's reading.
func (f *Found) isShare(labels Labels, reading device.Reading, at int64) bool {
	if reading != "utilization_percent" && reading != "memory_used_bytes" {
		return false
	}
	series := seriesOfDevice{strings.Clone(labels.Text("GPU_I_ID")), reading}
	if labels.Holder().Pod != nil {
		sampled, seen := f.ofDevice[series]
		return seen && sampled == at
	}
	if len(f.ofDevice) < 2*maxParts {
		f.ofDevice[series] = at
	}
	return false
}

func setShare(holders []device.Holder, holder device.Holder, reading device.Reading, value float64) {
	i := slices.IndexFunc(holders, func(other device.Holder) bool { return other.String() == holder.String() })
	switch {
	case i < 0 || !reading.Possible(value):
	case reading == "utilization_percent":
		holders[i].Utilization = &value
	default:
		holders[i].MemoryUsed = &value
	}
}

func (s *Scrape) find(l Labels, line int) *Found {
	id := [2]string{strings.Clone(l.Node()), strings.Clone(l.Text("UUID", "gpu"))}
	if s.byID[id] == nil && id[1] != "" && len(s.GPUs) < maxGPUs {
		gpu := device.NewGPU()
		gpu.UUID, gpu.Model, gpu.Node = l.first("UUID"), l.first("modelName"), device.Text(id[0])
		gpu.PCI, gpu.Index, gpu.Minor = device.PCI(l.Text("pci_bus_id")), device.Count(l.Text("gpu")), device.Count(strings.TrimPrefix(l.Text("device"), "nvidia"))
		if s.byID == nil {
			s.byID = map[[2]string]*Found{}
		}
		s.byID[id] = &Found{GPU: gpu, Line: line, ofDevice: map[seriesOfDevice]int64{}}
		s.GPUs = append(s.GPUs, s.byID[id])
	}
	return s.byID[id]
}

func instanceOf(gpu *device.GPU, l Labels) *device.Instance {
	id := device.Count(l.Text("GPU_I_ID"))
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
