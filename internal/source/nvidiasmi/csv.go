package nvidiasmi

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var csvOrigins = []device.Origin{
	{Reading: "utilization_percent", Keys: []string{"utilization.gpu"}},
	{Reading: "memory_utilization_percent", Keys: []string{"utilization.memory"}},
	{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{"memory.used"}},
	{Reading: "memory_free_bytes", Unit: "MiB", Keys: []string{"memory.free"}},
	{Reading: "memory_total_bytes", Unit: "MiB", Keys: []string{"memory.total"}},
	{Reading: "temperature_celsius", Keys: []string{"temperature.gpu"}},
	{Reading: "memory_temperature_celsius", Keys: []string{"temperature.memory"}},
	{Reading: "fan_percent", Keys: []string{"fan.speed"}},
	{Reading: "power_watts", Keys: []string{"power.draw", "power.draw.instant", "power.draw.average"}},
	{Reading: "power_limit_watts", Keys: []string{"enforced.power.limit", "power.limit"}},
	{Reading: "sm_clock_mhz", Keys: []string{"clocks.current.sm", "clocks.sm"}},
	{Reading: "memory_clock_mhz", Keys: []string{"clocks.current.memory", "clocks.mem"}},
	{Reading: "ecc_corrected_errors", Keys: []string{"ecc.errors.corrected.volatile.total"}},
	{Reading: "ecc_uncorrected_errors", Keys: []string{"ecc.errors.uncorrected.volatile.total"}},
	{Reading: "remapped_rows_correctable", Keys: []string{"remapped_rows.correctable"}},
	{Reading: "remapped_rows_uncorrectable", Keys: []string{"remapped_rows.uncorrectable"}},
	{Reading: "row_remap_failed", Keys: []string{"remapped_rows.failure"}},
}

// aliases are nvidia-smi's other names for a column.
var aliases = map[string]string{
	"gpu_name": "name", "gpu_uuid": "uuid", "gpu_bus_id": "pci.bus_id", "used_memory": "used_gpu_memory", "host": "hostname", "node": "hostname",
}

// Header is the columns of a table.
type Header struct {
	Kind      string
	keys      []string
	separator rune
	line      int // 0 if the file has none
}

var unitSuffix = regexp.MustCompile(`\s*\[[^\]]*\]$`)

func split(line string, separator rune) []string {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = separator, true, separator != '\t'
	cells, _ := reader.Read() // one line with lazy quotes fails only if it is empty
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

func keysOf(names []string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		key := strings.ToLower(unitSuffix.ReplaceAllString(name, ""))
		keys[i] = cmp.Or(aliases[key], key)
	}
	return keys
}

func kindOf(keys []string) string {
	has := func(key string) bool { return slices.Contains(keys, key) }
	switch {
	case has("pid") && (has("used_gpu_memory") || has("process_name") && has("uuid")):
		return KindApps
	case has("pci.bus_id") || has("uuid") && has("driver_version") || slices.ContainsFunc(csvOrigins, func(o device.Origin) bool { return slices.ContainsFunc(o.Keys, has) }):
		return KindCSV
	}
	return ""
}

const separators = ",;\t|"

// FindHeader returns nil unless one of the first lines, or else columns, names
// what nvidia-smi can be queried for.
func FindHeader(head []byte, columns []string) *Header {
	const titleLines = 20
	number := 0
	for line := range bytes.Lines(head[:min(len(head), 64<<10)]) {
		if number++; number > titleLines {
			break
		}
		var best *Header
		for _, separator := range separators {
			// A command above the header has the names too.
			keys := keysOf(split(string(line), separator))
			if kind := kindOf(keys); kind != "" && !bytes.Contains(line, []byte("--query")) && (best == nil || len(keys) > len(best.keys)) {
				best = &Header{kind, keys, separator, number}
			}
		}
		if best != nil {
			return best
		}
	}
	if keys := keysOf(columns); kindOf(keys) != "" {
		return &Header{kindOf(keys), keys, ',', 0}
	}
	return nil
}

type tableReader struct {
	*Header
	samples *source.Samples
	clock   *literal.Clock
	// gpu collects the processes of rows that follow each other.
	gpu     *device.GPU
	gpuLine int
	// unnamed has the rows that do not say which GPU they are of, by node.
	unnamed     map[string]*polls
	afterHeader bool
}

// ReadTable reads a row for each GPU, or for each process.
func ReadTable(text *stream.Text, header *Header, clock *literal.Clock, samples *source.Samples) error {
	r := tableReader{Header: header, samples: samples, clock: clock, unnamed: map[string]*polls{}}
	if err := stream.Lines(text, samples.Result, r.line); err != nil {
		return err
	}
	for _, node := range slices.Sorted(maps.Keys(r.unnamed)) {
		if err := r.unnamed[node].passOn(true); err != nil {
			return err
		}
	}
	return r.endGPU()
}

func (r *tableReader) line(number int, text []byte) error {
	cells := split(string(literal.UTF8(text)), r.separator)
	if number <= r.Header.line || strings.Trim(strings.Join(cells, ""), "-`") == "" || strings.HasPrefix(cells[0], "#") {
		return nil
	}
	if slices.Equal(keysOf(cells), r.keys) {
		r.afterHeader = true
		return nil
	}
	// The name of a process may hold the separator, which nvidia-smi does not quote.
	if name, extra := slices.Index(r.keys, "process_name"), len(cells)-len(r.keys); name >= 0 && extra > 0 {
		cells = slices.Replace(cells, name, name+extra+1, strings.Join(cells[name:name+extra+1], string(r.separator)))
	}
	for len(cells) > len(r.keys) && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	if len(cells) != len(r.keys) {
		r.samples.Reject(sample.Rejectf(number, sample.BadSyntax, "this row has %d values, and the header %d: %.80q", len(cells), len(r.keys), text))
		return nil
	}
	values := map[string]string{}
	for i, key := range r.keys {
		values[key] = plainNumber(cells[i])
	}
	gpu, bad := r.gpuOf(values)
	if literal.IsAmbiguous(bad) {
		return r.samples.Done(number, bad)
	} else if bad != nil {
		r.samples.Reject(sample.Rejectf(number, sample.BadTime, "%v", bad))
		return nil
	}
	if r.Kind == KindApps {
		return r.addProcess(number, gpu, processOf(values["pid"], values["process_name"], values["used_gpu_memory"], ""))
	}
	impossible, bad := gpu.Fill(csvOrigins, values)
	if gpu.Identity() != "" {
		return r.samples.AddGPU(number, gpu, impossible, bad)
	}
	return r.addUnnamed(values["hostname"], heldRow{gpu, number, impossible, bad})
}

func (r *tableReader) addUnnamed(node string, row heldRow) error {
	// With no times, nothing shows where a poll ends.
	if row.gpu.Time == nil {
		return r.samples.AddGPU(row.line, row.gpu, row.impossible, row.bad)
	}
	if r.unnamed[node] == nil {
		if len(r.unnamed) == source.MaxListed {
			return r.samples.Errorf(row.line, nameYourGPUs)
		}
		r.unnamed[node] = &polls{samples: r.samples}
	}
	afterHeader := r.afterHeader
	r.afterHeader = false
	return r.unnamed[node].add(row, afterHeader)
}

var (
	grouped      = regexp.MustCompile(`^[1-9]\d{0,2}([,. '\x{a0}\x{202f}]\d{3})+\b`)
	decimalComma = regexp.MustCompile(`^(\d+),(\d{1,2})\b`)
)

// plainNumber undoes a spreadsheet's spelling. nvidia-smi prints at most two
// decimals, so three digits after a mark are thousands.
func plainNumber(cell string) string {
	cell = grouped.ReplaceAllStringFunc(cell, func(number string) string {
		return strings.Join(strings.FieldsFunc(number, func(r rune) bool { return r < '0' || r > '9' }), "")
	})
	return decimalComma.ReplaceAllString(cell, "$1.$2")
}

func (r *tableReader) gpuOf(values map[string]string) (device.GPU, error) {
	gpu := device.NewGPU()
	gpu.UUID, gpu.Model, gpu.Node = device.Text(values["uuid"]), device.Text(values["name"]), device.Text(values["hostname"])
	gpu.PCI, gpu.Index, gpu.MIG = device.PCI(values["pci.bus_id"]), device.Count(values["index"]), device.Switch(values["mig.mode.current"])
	gpu.Throttled = throttleReasons(values, "clocks_event_reasons.", "clocks_throttle_reasons.")
	if text := device.Text(values["timestamp"]); text != nil {
		moment, err := r.clock.Parse([]byte(*text))
		if err != nil {
			return gpu, fmt.Errorf("timestamp: %w", err)
		} else if moment.Known() {
			gpu.Time = new(moment.Early.In(r.clock.Zone))
		}
	}
	return gpu, nil
}

func (r *tableReader) addProcess(line int, gpu device.GPU, process device.Process) error {
	instant := func(g *device.GPU) int64 { return cmp.Or(g.Time, new(time.Time)).Unix() }
	if r.gpu == nil || r.gpu.Identity() != gpu.Identity() || instant(r.gpu) != instant(&gpu) || len(r.gpu.Processes) == source.MaxListed {
		if err := r.endGPU(); err != nil {
			return err
		}
		r.gpu, r.gpuLine = &gpu, line
	}
	r.gpu.Processes = append(r.gpu.Processes, process)
	return nil
}

func (r *tableReader) endGPU() error {
	if r.gpu == nil {
		return nil
	}
	r.samples.Report.Records += len(r.gpu.Processes) - 1 // each was a row
	return r.samples.AddGPU(r.gpuLine, *r.gpu, 0, nil)
}
