package nvidiasmi

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	banner = regexp.MustCompile(`(?m)^\s*\| +NVIDIA-SMI +\d+\.\d+`)
	// summaryDate matches at the end of a line, because the date may follow a prompt or the title that watch prints.
	summaryDate = regexp.MustCompile(`[A-Z][a-z]{2} [A-Z][a-z]{2} +\d{1,2} \d\d:\d\d:\d\d \d{4}$`)

	// nameCell matches "0  NVIDIA A100  On", and captures the index and the model.
	nameCell = regexp.MustCompile(`^(\d+) +(.+?) +(?:On|Off|TCC|WDDM|MCDM|N/A)$`)
	// sensorsCell matches "30%  45C  P0  70W / 400W", and captures all but the performance state.
	sensorsCell = regexp.MustCompile(`^(\S+) +(\S+) +\S+ +(\S+) +/ +(\S+)$`)
	// memoryCell matches "1024MiB / 40960MiB".
	memoryCell = regexp.MustCompile(`^(\d+MiB) */ *(\d+MiB)$`)
	// processRow matches "GPU GI CI PID TYPE NAME MEMORY", and captures all but CI. Drivers from before MIG print
	// neither GI nor CI.
	processRow = regexp.MustCompile(`^(\d+) +(?:(\S+) +\S+ +)?(\d+) +([CGM+]+) +(.*?) +(\S+)$`)
)

// IsSummary reports whether a file that starts with top has the table that nvidia-smi prints with no arguments.
func IsSummary(top []byte) bool { return banner.Match(top) }

// section is a part of the summary table.
type section int

const (
	noSection section = iota
	gpuSection
	instanceSection
	processSection
)

type summaryReader struct {
	samples *source.Samples
	zone    *time.Location
	section section
	// The date is printed above its table, so it waits in nextDate until the banner.
	nextDate, tableDate *time.Time
	// cards has the GPUs of the current table. They are added when it ends, after their instances and processes.
	cards []summaryCard
}

// summaryCard is one GPU of the table.
type summaryCard struct {
	record
	// values has its readings under the names that --query-gpu gives them. It is nil until their row is read.
	values map[string]string
}

// ReadSummary reads one table, or several in a row as --loop prints them.
func ReadSummary(text *stream.Text, zone *time.Location, samples *source.Samples) error {
	r := summaryReader{samples: samples, zone: zone}
	if err := stream.Lines(text, samples.Result, r.readLine); err != nil {
		return err
	}
	return r.endTable()
}

func (r *summaryReader) readLine(number int, raw []byte) error {
	// Text that was copied from a web page has no-break spaces.
	line := strings.TrimSpace(strings.ReplaceAll(string(literal.UTF8(raw)), "\u00a0", " "))
	if dateText := summaryDate.FindString(line); dateText != "" {
		if date := parseDate(dateText, r.zone); date != nil {
			r.nextDate = date
		}
		return nil
	}
	if banner.MatchString(line) {
		return r.beginTable()
	}
	if strings.HasPrefix(line, "|") {
		r.readRow(number, line)
	}
	return nil
}

func (r *summaryReader) beginTable() error {
	if err := r.endTable(); err != nil {
		return err
	}
	r.section = gpuSection
	r.tableDate = r.nextDate
	r.nextDate = nil
	return nil
}

func (r *summaryReader) readRow(number int, line string) {
	cells := strings.Split(strings.Trim(line, "|"), "|")
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	switch {
	case strings.HasPrefix(cells[0], "MIG devices"):
		r.section = instanceSection
	case strings.HasPrefix(cells[0], "Processes"):
		r.section = processSection
	case r.section == gpuSection && len(cells) == 3:
		r.readGPURow(number, cells)
	case r.section == instanceSection && len(cells) > 2:
		r.readInstanceRow(cells)
	case r.section == processSection:
		r.readProcessRow(cells[0])
	}
}

// readGPURow reads any of a GPU's three rows: its names, its readings, and whether MIG is on.
func (r *summaryReader) readGPURow(number int, cells []string) {
	if match := nameCell.FindStringSubmatch(cells[0]); match != nil && len(r.cards) < source.MaxListed {
		index, model := match[1], match[2]
		address, _, _ := strings.Cut(cells[1], " ")
		gpu := device.NewGPU()
		gpu.Index = device.ParseCount(index)
		gpu.PCI = device.ParsePCI(address)
		gpu.Time = r.tableDate
		// A long name is cut short, and "NVIDIA A100-SXM..." names no model.
		if !strings.HasSuffix(model, "...") {
			gpu.Model = device.ParseText(model)
		}
		r.cards = append(r.cards, summaryCard{record: record{gpu: gpu, line: number}})
		return
	}
	if len(r.cards) == 0 {
		return // This is a row of the table's header.
	}
	card := &r.cards[len(r.cards)-1]
	switch {
	case cells[0] == "":
		card.gpu.MIG = device.ParseEnabled(cells[2])
	case card.values == nil:
		card.values = readingsInRow(cells)
	}
}

// readingsInRow returns the values in a GPU's second row, or nil if the cells are not such a row.
func readingsInRow(cells []string) map[string]string {
	sensors := sensorsCell.FindStringSubmatch(cells[0])
	if sensors == nil {
		return nil
	}
	utilization, _, _ := strings.Cut(cells[2], " ")
	values := map[string]string{
		"fan.speed":       sensors[1],
		"temperature.gpu": sensors[2],
		"power.draw":      sensors[3],
		"power.limit":     sensors[4],
		"utilization.gpu": utilization,
	}
	if memory := memoryCell.FindStringSubmatch(cells[1]); memory != nil {
		values["memory.used"] = memory[1]
		values["memory.total"] = memory[2]
	}
	return values
}

// gpuWithIndex returns a GPU of the current table, or nil.
func (r *summaryReader) gpuWithIndex(index string) *device.GPU {
	for i := range r.cards {
		gpu := &r.cards[i].gpu
		if gpu.Index != nil && strconv.Itoa(*gpu.Index) == index {
			return gpu
		}
	}
	return nil
}

// readInstanceRow reads "GPU GI CI DEVICE | USED / TOTAL | ...".
func (r *summaryReader) readInstanceRow(cells []string) {
	ids := strings.Fields(cells[0])
	memory := memoryCell.FindStringSubmatch(cells[1])
	if len(ids) != 4 || memory == nil {
		return
	}
	gpu := r.gpuWithIndex(ids[0])
	if gpu == nil || len(gpu.Instances) >= source.MaxListed {
		return
	}
	instance := device.Instance{ID: device.ParseCount(ids[1]), ComputeID: device.ParseCount(ids[2]), Holders: []device.Holder{}}
	// A value that cannot be read is left unknown.
	_, _ = instance.Fill(csvOrigins, map[string]string{"memory.used": memory[1], "memory.total": memory[2]})
	gpu.Instances = append(gpu.Instances, instance)
}

func (r *summaryReader) readProcessRow(row string) {
	const (
		gpuIndex = iota + 1
		instanceID
		pid
		processType
		name
		memory
	)
	match := processRow.FindStringSubmatch(row)
	if match == nil {
		return
	}
	gpu := r.gpuWithIndex(match[gpuIndex])
	if gpu == nil || len(gpu.Processes) >= source.MaxListed {
		return
	}
	process := processOf(match[pid], match[name], match[memory], match[instanceID])
	process.Display = match[processType] == "G"
	gpu.Processes = append(gpu.Processes, process)
}

func (r *summaryReader) endTable() error {
	cards := r.cards
	r.cards = nil
	for _, card := range cards {
		if card.values == nil {
			r.samples.Problem(card.line, "the row with this GPU's readings is cut off or missing")
			continue
		}
		card.fill(csvOrigins, card.values)
		if err := card.addTo(r.samples); err != nil {
			return err
		}
	}
	return nil
}
