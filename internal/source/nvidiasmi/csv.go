package nvidiasmi

import (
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

var csvOrigins = []device.ReadingSource{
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

type tableReader struct {
	header  *Header
	samples *source.Samples
	clock   *literal.Clock
	// pending is the GPU whose processes are being collected from consecutive rows, or nil.
	pending *record
	// pollsByNode has the rows that do not say which GPU they belong to.
	pollsByNode map[string]*pollGrouper
	// isAfterHeader is set when the header has been repeated since the last such row.
	isAfterHeader bool
}

// ReadTable reads the CSV of --query-gpu, which has a row for each GPU, or of --query-compute-apps, which has a row
// for each process.
func ReadTable(text *stream.Text, header *Header, clock *literal.Clock, samples *source.Samples) error {
	r := tableReader{
		header:      header,
		samples:     samples,
		clock:       clock,
		pollsByNode: map[string]*pollGrouper{},
	}
	if err := stream.Lines(text, samples.Result, r.readLine); err != nil {
		return err
	}
	for _, node := range slices.Sorted(maps.Keys(r.pollsByNode)) {
		if err := r.pollsByNode[node].flush(); err != nil {
			return err
		}
	}
	return r.flushPending()
}

func (r *tableReader) readLine(line int, text []byte) error {
	keys := r.header.keys
	cells := splitRow(string(literal.UTF8(text)), r.header.separator)
	if line <= r.header.line || isDecoration(cells) {
		return nil
	}
	if slices.Equal(keysOf(cells), keys) {
		r.isAfterHeader = true
		return nil
	}
	cells = r.header.fitCells(cells)
	if len(cells) != len(keys) {
		rejectRowLength(r.samples, line, len(cells), len(keys), string(text))
		return nil
	}
	values := map[string]string{}
	for i, key := range keys {
		values[key] = plainNumber(cells[i])
	}
	return r.readRow(line, values)
}

// isDecoration reports whether a row is blank, a comment, or a rule or a code fence from Markdown.
func isDecoration(cells []string) bool {
	return strings.Trim(strings.Join(cells, ""), "-`") == "" || strings.HasPrefix(cells[0], "#")
}

func (r *tableReader) readRow(line int, values map[string]string) error {
	taken, err := r.parseTimestamp(values["timestamp"])
	if literal.IsAmbiguous(err) {
		return r.samples.CountRecord(line, err)
	}
	if err != nil {
		r.samples.Reject(sample.Rejectf(line, sample.BadTime, "%v", err))
		return nil
	}
	row := record{gpu: gpuOfRow(values), line: line}
	row.gpu.Time = taken
	if r.header.Kind == KindApps {
		return r.addProcess(row, processOf(values["pid"], values["process_name"], values["used_gpu_memory"], ""))
	}
	row.fill(csvOrigins, values)
	// A row that names no GPU is placed by its poll, but without times nothing shows where a poll ends.
	if row.gpu.Identity() == "" && taken != nil {
		return r.addUnnamed(values["hostname"], row)
	}
	return row.addTo(r.samples)
}

// parseTimestamp returns nil for a cell that has no time.
func (r *tableReader) parseTimestamp(cell string) (*time.Time, error) {
	text := device.ParseText(cell)
	if text == nil {
		return nil, nil
	}
	moment, err := r.clock.Parse([]byte(*text))
	if err != nil {
		return nil, fmt.Errorf("timestamp: %w", err)
	}
	if !moment.Known() {
		return nil, nil
	}
	return new(moment.Early.In(r.clock.Zone)), nil
}

// gpuOfRow returns what a row says about a GPU, apart from its time and its numeric readings.
func gpuOfRow(values map[string]string) device.GPU {
	gpu := device.NewGPU()
	gpu.UUID = device.ParseText(values["uuid"])
	gpu.Model = device.ParseText(values["name"])
	gpu.Node = device.ParseText(values["hostname"])
	gpu.PCI = device.ParsePCI(values["pci.bus_id"])
	gpu.Index = device.ParseCount(values["index"])
	gpu.MIG = device.ParseEnabled(values["mig.mode.current"])
	gpu.Throttled = throttleReasons(values, "clocks_event_reasons.", "clocks_throttle_reasons.")
	return gpu
}

func (r *tableReader) addUnnamed(node string, row record) error {
	if r.pollsByNode[node] == nil {
		if len(r.pollsByNode) == source.MaxListed {
			return r.samples.Errorf(row.line, unnamedGPUsMessage)
		}
		r.pollsByNode[node] = &pollGrouper{samples: r.samples}
	}
	isAfterHeader := r.isAfterHeader
	r.isAfterHeader = false
	return r.pollsByNode[node].add(row, isAfterHeader)
}

// addProcess adds a process to the pending GPU, after starting a new one if the row has another GPU or time.
func (r *tableReader) addProcess(row record, process device.Process) error {
	isContinued := r.pending != nil && isSameSample(&r.pending.gpu, &row.gpu) &&
		len(r.pending.gpu.Processes) < source.MaxListed
	if !isContinued {
		if err := r.flushPending(); err != nil {
			return err
		}
		r.pending = &row
	}
	r.pending.gpu.Processes = append(r.pending.gpu.Processes, process)
	return nil
}

// isSameSample reports whether two rows are about the same GPU in the same second.
func isSameSample(a, b *device.GPU) bool {
	if a.Identity() != b.Identity() {
		return false
	}
	if a.Time == nil || b.Time == nil {
		return a.Time == b.Time
	}
	return a.Time.Unix() == b.Time.Unix()
}

func (r *tableReader) flushPending() error {
	if r.pending == nil {
		return nil
	}
	// Each process was a row of the file, and adding the GPU counts only one.
	r.samples.Report.Records += len(r.pending.gpu.Processes) - 1
	return r.pending.addTo(r.samples)
}

var (
	groupedDigits = regexp.MustCompile(`^[1-9]\d{0,2}([,. '\x{a0}\x{202f}]\d{3})+\b`)
	decimalComma  = regexp.MustCompile(`^(\d+),(\d{1,2})\b`)
)

// plainNumber undoes a spreadsheet's formatting, so that "1.234,5 W" becomes "1234.5 W". nvidia-smi prints at most
// two decimals, so three digits after a mark must be thousands.
func plainNumber(cell string) string {
	isNotDigit := func(r rune) bool { return r < '0' || r > '9' }
	cell = groupedDigits.ReplaceAllStringFunc(cell, func(number string) string {
		return strings.Join(strings.FieldsFunc(number, isNotDigit), "")
	})
	return decimalComma.ReplaceAllString(cell, "$1.$2")
}
