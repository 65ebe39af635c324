// Package nvidiasmi reads what nvidia-smi prints: its plain table, -q -x, --query-gpu and
// --query-compute-apps as CSV, dmon, and -L.
package nvidiasmi

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// The kinds of file.
const (
	KindXML     = "nvidia-smi-xml"
	KindCSV     = "nvidia-smi-csv"
	KindApps    = "nvidia-smi-apps"
	KindList    = "nvidia-smi-list"
	KindSummary = "nvidia-smi-table"
	KindDmon    = "nvidia-smi-dmon"
)

// IsXML reports whether a file that starts with top is of -q -x.
func IsXML(top []byte) bool { return bytes.Contains(top, []byte("<nvidia_smi_log>")) }

// powerKeys follow the drivers, oldest first. Other blocks use the same names for
// the whole module's or the memory's power.
var powerKeys = []string{"power_readings/power_draw", "gpu_power_readings/power_draw", "gpu_power_readings/instant_power_draw", "gpu_power_readings/average_power_draw"}

var xmlOrigins = []device.Origin{
	{Reading: "utilization_percent", Keys: []string{"utilization/gpu_util"}},
	{Reading: "memory_utilization_percent", Keys: []string{"utilization/memory_util"}},
	{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/used"}},
	{Reading: "memory_free_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/free"}},
	{Reading: "memory_total_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/total"}},
	{Reading: "temperature_celsius", Keys: []string{"temperature/gpu_temp"}},
	{Reading: "memory_temperature_celsius", Keys: []string{"temperature/memory_temp"}},
	{Reading: "fan_percent", Keys: []string{"fan_speed"}},
	{Reading: "power_watts", Keys: powerKeys},
	{Reading: "power_limit_watts", Keys: []string{"power_readings/enforced_power_limit", "power_readings/power_limit", "gpu_power_readings/current_power_limit"}},
	{Reading: "sm_clock_mhz", Keys: []string{"clocks/sm_clock"}},
	{Reading: "memory_clock_mhz", Keys: []string{"clocks/mem_clock"}},
	{Reading: "pcie_tx_bytes_per_second", Unit: "KB/s", Keys: []string{"pci/tx_util"}},
	{Reading: "pcie_rx_bytes_per_second", Unit: "KB/s", Keys: []string{"pci/rx_util"}},
	{Reading: "pcie_replays", Keys: []string{"pci/replay_counter"}},
	{Reading: "remapped_rows_correctable", Keys: []string{"remapped_rows/remapped_row_corr"}},
	{Reading: "remapped_rows_uncorrectable", Keys: []string{"remapped_rows/remapped_row_unc"}},
	{Reading: "row_remap_failed", Keys: []string{"remapped_rows/remapped_row_failure"}},
}

// element is any XML element.
type element struct {
	XMLName  xml.Name
	ID       string    `xml:"id,attr"`
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

// values returns the text of each element below e, by its path.
func (e *element) values() map[string]string {
	values := map[string]string{}
	var add func(prefix string, parent *element, depth int)
	add = func(prefix string, parent *element, depth int) {
		for i := 0; i < len(parent.Children) && depth < 5; i++ {
			child := &parent.Children[i]
			values[prefix+child.XMLName.Local] = strings.TrimSpace(child.Text)
			add(prefix+child.XMLName.Local+"/", child, depth+1)
		}
	}
	add("", e, 0)
	return values
}

// items returns the children of a child.
func (e *element) items(list string) []element {
	if i := slices.IndexFunc(e.Children, func(child element) bool { return child.XMLName.Local == list }); i >= 0 {
		return e.Children[i].Children
	}
	return nil
}

// ReadXML reads one log, or several in a row as --loop prints them.
func ReadXML(text *stream.Text, zone *time.Location, samples *source.Samples) error {
	start := bytes.Index(text.Head, []byte("<nvidia_smi_log>"))
	text.Skip(start)
	skipped, budget := bytes.Count(text.Head[:start], []byte("\n")), &io.LimitedReader{R: text}
	decoder := xml.NewDecoder(budget)
	decoder.Strict = false // it does not escape the names of processes
	decoder.CharsetReader = func(_ string, in io.Reader) (io.Reader, error) { return in, nil }
	var taken *time.Time
	for {
		budget.N = stream.MaxRecord
		token, err := decoder.Token()
		line, _ := decoder.InputPos()
		var e element
		opening, _ := token.(xml.StartElement)
		if name := opening.Name.Local; name == "gpu" || name == "timestamp" {
			err = decoder.DecodeElement(&e, &opening)
		}
		var syntax *xml.SyntaxError
		switch line += skipped; {
		case err != nil && budget.N == 0:
			return samples.Errorf(line, stream.TooLong)
		case errors.Is(err, io.EOF):
			return nil
		case errors.As(err, &syntax):
			samples.Problem(syntax.Line+skipped, "the XML is cut off or damaged here, and the rest was not read: "+syntax.Msg)
			return nil
		case err != nil:
			return stream.Failed(samples.Result, line, err)
		case opening.Name.Local == "timestamp":
			taken = nil
			if at, err := time.ParseInLocation(time.ANSIC, strings.Join(strings.Fields(e.Text), " "), zone); err == nil {
				taken = &at
			}
		case opening.Name.Local == "gpu":
			gpu, impossible, bad := gpuOf(&e)
			gpu.Time = taken
			if err := samples.AddGPU(line, gpu, impossible, bad); err != nil {
				return err
			}
		}
	}
}

func gpuOf(e *element) (gpu device.GPU, impossible int, bad error) {
	gpu = device.NewGPU()
	values := e.values()
	gpu.UUID, gpu.Model, gpu.PCI = device.Text(values["uuid"]), device.Text(values["product_name"]), device.PCI(e.ID)
	gpu.Minor, gpu.MIG = device.Count(values["minor_number"]), device.Switch(values["mig_mode/current_mig"])
	gpu.Throttled = throttleReasons(values, "clocks_event_reasons/clocks_event_reason_", "clocks_throttle_reasons/clocks_throttle_reason_")
	impossible, bad = gpu.Fill(xmlOrigins, values)
	gpu.ECCCorrected = sumOf(values, "single_bit/total", "sram_correctable", "dram_correctable")
	gpu.ECCUncorrected = sumOf(values, "double_bit/total", "sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded", "dram_uncorrectable")
	for _, item := range e.items("mig_devices") {
		values := item.values()
		instance := device.Instance{
			ID: device.Count(values["gpu_instance_id"]), ComputeID: device.Count(values["compute_instance_id"]),
			SMs: device.Count(values["device_attributes/shared/multiprocessor_count"]), Holders: []device.Holder{},
		}
		more, err := instance.Fill(xmlOrigins, values)
		gpu.Instances, impossible, bad = append(gpu.Instances, instance), impossible+more, cmp.Or(bad, err)
	}
	for _, item := range e.items("processes") {
		values := item.values()
		process := processOf(values["pid"], values["process_name"], values["used_memory"], values["gpu_instance_id"])
		process.Display = values["type"] == "G"
		gpu.Processes = append(gpu.Processes, process)
	}
	return gpu, impossible, bad
}

// sumOf adds the counts of ECC errors that a driver has, or returns nil if it has none.
func sumOf(values map[string]string, kinds ...string) (sum *float64) {
	for _, kind := range kinds {
		if count := device.Count(values["ecc_errors/volatile/"+kind]); count != nil {
			sum = new(*cmp.Or(sum, new(0.0)) + float64(*count))
		}
	}
	return sum
}

func processOf(pid, name, memory, instance string) device.Process {
	var readings device.Readings
	_, _ = readings.Fill(memoryOfProcess, map[string]string{"": memory}) // what cannot be read is unknown
	return device.Process{PID: device.Count(pid), Name: device.Text(name), MemoryUsed: readings.MemoryUsed, Instance: device.Count(instance)}
}

var memoryOfProcess = []device.Origin{{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{""}}}

// throttleReasons returns those that are active, or nil if none is stated. Being
// idle is not one.
func throttleReasons(values map[string]string, prefixes ...string) (reasons []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		for _, prefix := range prefixes {
			reason, found := strings.CutPrefix(key, prefix)
			if state := strings.ToLower(values[key]); found && (state == "active" || state == "not active") {
				if reasons = append([]string{}, reasons...); state == "active" && reason != "gpu_idle" {
					reasons = append(reasons, reason)
				}
			}
		}
	}
	return reasons
}
