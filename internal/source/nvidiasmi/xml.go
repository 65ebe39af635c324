package nvidiasmi

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

const xmlRoot = "<nvidia_smi_log>"

// IsXML reports whether a file that starts with top is the output of `nvidia-smi -q -x`.
func IsXML(top []byte) bool { return bytes.Contains(top, []byte(xmlRoot)) }

var xmlOrigins = []device.ReadingSource{
	{Reading: "utilization_percent", Keys: []string{"utilization/gpu_util"}},
	{Reading: "memory_utilization_percent", Keys: []string{"utilization/memory_util"}},
	{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/used"}},
	{Reading: "memory_free_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/free"}},
	{Reading: "memory_total_bytes", Unit: "MiB", Keys: []string{"fb_memory_usage/total"}},
	{Reading: "temperature_celsius", Keys: []string{"temperature/gpu_temp"}},
	{Reading: "memory_temperature_celsius", Keys: []string{"temperature/memory_temp"}},
	{Reading: "fan_percent", Keys: []string{"fan_speed"}},
	{Reading: "power_watts", Keys: []string{
		// These are in the order of the drivers, oldest first. Other blocks use the same names for the power of the
		// whole module or of the memory.
		"power_readings/power_draw", "gpu_power_readings/power_draw",
		"gpu_power_readings/instant_power_draw", "gpu_power_readings/average_power_draw",
	}},
	{Reading: "power_limit_watts", Keys: []string{
		"power_readings/enforced_power_limit", "power_readings/power_limit", "gpu_power_readings/current_power_limit",
	}},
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

// values returns the text of each element below e, by its path, such as "utilization/gpu_util".
func (e *element) values() map[string]string {
	const maxDepth = 5
	values := map[string]string{}
	e.addValues(values, "", maxDepth)
	return values
}

func (e *element) addValues(values map[string]string, prefix string, levels int) {
	if levels == 0 {
		return
	}
	for i := range e.Children {
		child := &e.Children[i]
		path := prefix + child.XMLName.Local
		values[path] = strings.TrimSpace(child.Text)
		child.addValues(values, path+"/", levels-1)
	}
}

// itemsOf returns the children of the child with a name.
func (e *element) itemsOf(name string) []element {
	for i := range e.Children {
		if e.Children[i].XMLName.Local == name {
			return e.Children[i].Children
		}
	}
	return nil
}

// ReadXML reads one log, or several in a row as --loop prints them. IsXML must be true of the text.
func ReadXML(text *stream.Text, zone *time.Location, samples *source.Samples) error {
	r := newXMLReader(text)
	var logTime *time.Time
	for {
		e, line, err := r.next()
		if err != nil {
			return r.explain(err, line, samples)
		}
		switch e.XMLName.Local {
		case "timestamp":
			logTime = parseDate(e.Text, zone)
		case "gpu":
			gpuRecord := recordOfElement(e, line)
			gpuRecord.gpu.Time = logTime
			if err := gpuRecord.addTo(samples); err != nil {
				return err
			}
		}
	}
}

// xmlReader decodes the timestamps and the GPUs of a file one at a time, so that a long file is never all in memory.
type xmlReader struct {
	decoder *xml.Decoder
	// limit bounds the bytes of one element.
	limit *io.LimitedReader
	// skippedLines counts the lines before the XML.
	skippedLines int
}

func newXMLReader(text *stream.Text) *xmlReader {
	start := bytes.Index(text.Head, []byte(xmlRoot))
	text.Skip(start)
	limit := &io.LimitedReader{R: text}
	decoder := xml.NewDecoder(limit)
	decoder.Strict = false // nvidia-smi does not escape the names of processes.
	// The text is already UTF-8, whatever its declaration says.
	decoder.CharsetReader = func(_ string, in io.Reader) (io.Reader, error) { return in, nil }
	return &xmlReader{decoder: decoder, limit: limit, skippedLines: bytes.Count(text.Head[:start], []byte("\n"))}
}

// next returns the next <timestamp> or <gpu>, and the line on which it starts.
func (r *xmlReader) next() (*element, int, error) {
	for {
		r.limit.N = stream.MaxRecord
		token, err := r.decoder.Token()
		line, _ := r.decoder.InputPos()
		line += r.skippedLines
		if err != nil {
			return nil, line, err
		}
		start, _ := token.(xml.StartElement)
		if start.Name.Local == "gpu" || start.Name.Local == "timestamp" {
			e := new(element)
			return e, line, r.decoder.DecodeElement(e, &start)
		}
	}
}

// explain handles the error that ended the reading. It returns nil if what was read until then can be used.
func (r *xmlReader) explain(err error, line int, samples *source.Samples) error {
	if r.limit.N == 0 {
		return samples.Errorf(line, stream.TooLong)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	if syntaxErr, ok := errors.AsType[*xml.SyntaxError](err); ok {
		samples.Problem(syntaxErr.Line+r.skippedLines,
			"the XML is cut off or damaged here, and the rest was not read: "+syntaxErr.Msg)
		return nil
	}
	return stream.Failed(samples.Result, line, err)
}

func recordOfElement(e *element, line int) record {
	values := e.values()
	r := record{gpu: device.NewGPU(), line: line}
	gpu := &r.gpu
	gpu.UUID = device.ParseText(values["uuid"])
	gpu.Model = device.ParseText(values["product_name"])
	gpu.PCI = device.ParsePCI(e.ID)
	gpu.Minor = device.ParseCount(values["minor_number"])
	gpu.MIG = device.ParseEnabled(values["mig_mode/current_mig"])
	gpu.Throttled = throttleReasons(values,
		"clocks_event_reasons/clocks_event_reason_", "clocks_throttle_reasons/clocks_throttle_reason_")
	r.fill(xmlOrigins, values)
	gpu.ECCCorrected = sumECCErrors(values, "single_bit/total", "sram_correctable", "dram_correctable")
	gpu.ECCUncorrected = sumECCErrors(values, "double_bit/total",
		"sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded", "dram_uncorrectable")
	for _, item := range e.itemsOf("mig_devices") {
		r.addInstance(item.values())
	}
	for _, item := range e.itemsOf("processes") {
		gpu.Processes = append(gpu.Processes, processOfElement(item.values()))
	}
	return r
}

// addInstance adds the MIG instance that has the values of a <mig_device>.
func (r *record) addInstance(values map[string]string) {
	instance := device.Instance{
		ID:        device.ParseCount(values["gpu_instance_id"]),
		ComputeID: device.ParseCount(values["compute_instance_id"]),
		SMs:       device.ParseCount(values["device_attributes/shared/multiprocessor_count"]),
		Holders:   []device.Holder{},
	}
	impossible, readErr := instance.Fill(xmlOrigins, values)
	r.gpu.Instances = append(r.gpu.Instances, instance)
	r.impossible += impossible
	r.readErr = cmp.Or(r.readErr, readErr)
}

func processOfElement(values map[string]string) device.Process {
	process := processOf(values["pid"], values["process_name"], values["used_memory"], values["gpu_instance_id"])
	process.Display = values["type"] == "G"
	return process
}

// sumECCErrors adds up some counters of ECC errors, whose names differ between drivers. It returns nil if the
// driver has none of them.
func sumECCErrors(values map[string]string, counters ...string) *float64 {
	sum := 0.0
	isKnown := false
	for _, counter := range counters {
		if count := device.ParseCount(values["ecc_errors/volatile/"+counter]); count != nil {
			sum += float64(*count)
			isKnown = true
		}
	}
	if !isKnown {
		return nil
	}
	return &sum
}
