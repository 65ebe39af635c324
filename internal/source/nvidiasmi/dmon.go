package nvidiasmi

import (
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// dmonHeader needs a column after "gpu", because the header of pmon starts in the same way and goes on with "pid".
var dmonHeader = regexp.MustCompile(
	`(?im)^# ?(date[ ,]+)?(time[ ,]+)?gpu[ ,]+(pwr|gtemp|temp|sm|mclk|pviol|fb|sbecc|rxpci)\b`)

// In dmon, the column "sm" is the utilisation of the whole GPU, and "MB" means MiB.
var dmonOrigins = []device.ReadingSource{
	{Reading: "utilization_percent", Keys: []string{"sm"}},
	{Reading: "memory_utilization_percent", Keys: []string{"mem"}},
	{Reading: "engine_active_percent", Keys: []string{"gract"}},
	{Reading: "sm_active_percent", Keys: []string{"smutil"}},
	{Reading: "tensor_active_percent", Keys: []string{"mmaact"}},
	{Reading: "dram_active_percent", Keys: []string{"dram"}},
	{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{"fb"}},
	{Reading: "temperature_celsius", Keys: []string{"gtemp", "temp"}},
	{Reading: "memory_temperature_celsius", Keys: []string{"mtemp"}},
	{Reading: "power_watts", Keys: []string{"pwr"}},
	{Reading: "sm_clock_mhz", Keys: []string{"pclk"}},
	{Reading: "memory_clock_mhz", Keys: []string{"mclk"}},
	{Reading: "ecc_corrected_errors", Keys: []string{"sbecc"}},
	{Reading: "ecc_uncorrected_errors", Keys: []string{"dbecc"}},
	{Reading: "pcie_replays", Keys: []string{"pci"}},
}

// IsDmon reports whether a file that starts with top is the output of `nvidia-smi dmon`.
func IsDmon(top []byte) bool { return dmonHeader.Match(top) }

func dmonCells(line string) []string {
	return strings.FieldsFunc(line, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// ReadDmon reads dmon's rows, each of which is one GPU at one moment. The header repeats, and may change.
func ReadDmon(text *stream.Text, zone *time.Location, samples *source.Samples) error {
	var keys []string
	return stream.Lines(text, samples.Result, func(number int, raw []byte) error {
		line := strings.TrimSpace(string(literal.UTF8(raw)))
		if dmonHeader.MatchString(line) {
			keys = dmonCells(strings.ToLower(strings.TrimPrefix(line, "#")))
			return nil
		}
		// This skips all before the first header, the row of units, and Markdown's code fences.
		if keys == nil || line == "" || line[0] == '#' || line[0] == '`' {
			return nil
		}
		cells := dmonCells(line)
		if len(cells) != len(keys) {
			rejectRowLength(samples, number, len(cells), len(keys), line)
			return nil
		}
		values := map[string]string{}
		for i, key := range keys {
			values[key] = cells[i]
		}
		return readDmonRow(number, values, zone, samples)
	})
}

func readDmonRow(line int, values map[string]string, zone *time.Location, samples *source.Samples) error {
	row := record{gpu: device.NewGPU(), line: line}
	row.gpu.Index = device.ParseCount(values["gpu"])
	if row.gpu.Index == nil {
		samples.Reject(sample.Rejectf(line, sample.BadSyntax, "gpu: %.40q is not a GPU's index", values["gpu"]))
		return nil
	}
	if values["date"] == "" || values["time"] == "" {
		samples.Remark(line, "rows have no date and time; run `nvidia-smi dmon -o DT`")
	} else {
		timestamp := values["date"] + " " + values["time"]
		taken, err := time.ParseInLocation("20060102 15:04:05", timestamp, zone)
		if err != nil {
			samples.Reject(sample.Rejectf(line, sample.BadTime, "%.40q is not a date and a time", timestamp))
			return nil //nolint:nilerr // The row is reported as rejected, and the other rows are still read.
		}
		row.gpu.Time = &taken
	}
	row.fill(dmonOrigins, values)
	return row.addTo(samples)
}
