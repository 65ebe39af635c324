// Package dcgm understands the metrics of NVIDIA's dcgm-exporter, which serves one series for each reading of each GPU:
//
//	DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-1f",Hostname="gpu01",namespace="ns",pod="train-0"} 97
//
// [Metric] translates between its names and gputally's. [Labels] works out the node and the holder from the labels
// of a series, and [Scrape] assembles many series into GPUs. The package does no I/O.
package dcgm

import "github.com/gputally/gputally/internal/model/device"

// metric says which reading one of the exporter's metrics is, and in which unit, as device.ConvertUnit names it.
type metric struct {
	reading device.Reading
	unit    string
}

// instanceMetrics are those for which each MIG instance has a value of its own.
var instanceMetrics = map[string]metric{
	"DCGM_FI_DEV_GPU_UTIL":            {reading: "utilization_percent"},
	"DCGM_FI_DEV_MEM_COPY_UTIL":       {reading: "memory_utilization_percent"},
	"DCGM_FI_PROF_GR_ENGINE_ACTIVE":   {reading: "engine_active_percent", unit: "ratio"},
	"DCGM_FI_PROF_SM_ACTIVE":          {reading: "sm_active_percent", unit: "ratio"},
	"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": {reading: "tensor_active_percent", unit: "ratio"},
	"DCGM_FI_PROF_DRAM_ACTIVE":        {reading: "dram_active_percent", unit: "ratio"},
	"DCGM_FI_DEV_FB_USED":             {reading: "memory_used_bytes", unit: "MiB"},
	"DCGM_FI_DEV_FB_FREE":             {reading: "memory_free_bytes", unit: "MiB"},
	"DCGM_FI_DEV_FB_TOTAL":            {reading: "memory_total_bytes", unit: "MiB"},
}

// cardMetrics are those that belong to the whole card. The exporter repeats their values under each MIG instance.
var cardMetrics = map[string]metric{
	"DCGM_FI_DEV_GPU_TEMP":                    {reading: "temperature_celsius"},
	"DCGM_FI_DEV_MEMORY_TEMP":                 {reading: "memory_temperature_celsius"},
	"DCGM_FI_DEV_FAN_SPEED":                   {reading: "fan_percent"},
	"DCGM_FI_DEV_POWER_USAGE":                 {reading: "power_watts"},
	"DCGM_FI_DEV_POWER_MGMT_LIMIT":            {reading: "power_limit_watts"},
	"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION":    {reading: "energy_joules", unit: "mJ"},
	"DCGM_FI_DEV_SM_CLOCK":                    {reading: "sm_clock_mhz"},
	"DCGM_FI_DEV_MEM_CLOCK":                   {reading: "memory_clock_mhz"},
	"DCGM_FI_PROF_PCIE_TX_BYTES":              {reading: "pcie_tx_bytes_per_second"},
	"DCGM_FI_PROF_PCIE_RX_BYTES":              {reading: "pcie_rx_bytes_per_second"},
	"DCGM_FI_DEV_PCIE_REPLAY_COUNTER":         {reading: "pcie_replays"},
	"DCGM_FI_DEV_ECC_SBE_VOL_TOTAL":           {reading: "ecc_corrected_errors"},
	"DCGM_FI_DEV_ECC_DBE_VOL_TOTAL":           {reading: "ecc_uncorrected_errors"},
	"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS":   {reading: "remapped_rows_correctable"},
	"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": {reading: "remapped_rows_uncorrectable"},
	"DCGM_FI_DEV_ROW_REMAP_FAILURE":           {reading: "row_remap_failed"},
	"DCGM_FI_DEV_XID_ERRORS":                  {reading: "last_xid"},
}

// Metric returns the name of the exporter's metric for a reading, and converts a value of the reading to that metric's
// unit. It reports false if the exporter has no such metric.
func Metric(reading device.Reading, value float64) (name string, converted float64, ok bool) {
	for _, metrics := range []map[string]metric{instanceMetrics, cardMetrics} {
		for name, m := range metrics {
			if m.reading == reading {
				oneUnit, _ := device.ConvertUnit(1, m.unit)
				return name, value / oneUnit, true
			}
		}
	}
	return "", 0, false
}
