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
	// A date may follow a prompt, or the title that watch prints.
	summaryDate = regexp.MustCompile(`[A-Z][a-z]{2} [A-Z][a-z]{2} +\d{1,2} \d\d:\d\d:\d\d \d{4}$`)

	nameCell    = regexp.MustCompile(`^(\d+) +(.+?) +(?:On|Off|TCC|WDDM|MCDM|N/A)$`)
	sensorsCell = regexp.MustCompile(`^(\S+) +(\S+) +\S+ +(\S+) +/ +(\S+)$`)
	memoryCell  = regexp.MustCompile(`^(\d+MiB) */ *(\d+MiB)$`)
	// Drivers before MIG have no columns for the instances.
	processRow = regexp.MustCompile(`^(\d+) +(?:(\S+) +\S+ +)?(\d+) +([CGM+]+) +(.*?) +(\S+)$`)
)

// IsSummary reports whether a file that starts with top has the table that nvidia-smi prints with no arguments.
func IsSummary(top []byte) bool { return banner.Match(top) }

// The parts of the table, in order.
const (
	outsideTable = iota
	amongGPUs
	amongInstances
	amongProcesses
)

type summaryReader struct {
	samples *source.Samples
	zone    *time.Location
	part    int
	// date is that of the table to come, and taken that of the one being read.
	date, taken *time.Time
	cards       []summaryCard
}

// summaryCard has the cells of one GPU, under the names that --query-gpu gives them.
type summaryCard struct {
	device.GPU
	line   int
	values map[string]string
}

// ReadSummary reads one table, or several in a row as --loop prints them.
func ReadSummary(text *stream.Text, zone *time.Location, samples *source.Samples) error {
	r := summaryReader{samples: samples, zone: zone}
	if err := stream.Lines(text, samples.Result, r.line); err != nil {
		return err
	}
	return r.endTable()
}

func (r *summaryReader) line(number int, raw []byte) error {
	line := strings.TrimSpace(strings.ReplaceAll(string(literal.UTF8(raw)), "\u00a0", " "))
	if date := summaryDate.FindString(line); date != "" {
		if at, err := time.ParseInLocation(time.ANSIC, strings.Join(strings.Fields(date), " "), r.zone); err == nil {
			r.date = &at
		}
		return nil
	}
	if banner.MatchString(line) {
		err := r.endTable()
		r.part = amongGPUs
		r.taken = r.date
		r.date = nil
		return err
	}
	if !strings.HasPrefix(line, "|") {
		return nil
	}

	cells := strings.Split(strings.Trim(line, "|"), "|")
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	switch {
	case strings.HasPrefix(cells[0], "MIG devices"):
		r.part = amongInstances
	case strings.HasPrefix(cells[0], "Processes"):
		r.part = amongProcesses
	case r.part == amongGPUs && len(cells) == 3:
		r.gpuRow(number, cells)
	case r.part == amongInstances && len(cells) > 2:
		r.instanceRow(cells)
	case r.part == amongProcesses:
		r.processRow(cells[0])
	}
	return nil
}

// gpuRow reads any of a GPU's three rows: its names, its readings, and whether MIG is on.
func (r *summaryReader) gpuRow(number int, cells []string) {
	if name := nameCell.FindStringSubmatch(cells[0]); name != nil && len(r.cards) < source.MaxListed {
		address, _, _ := strings.Cut(cells[1], " ")
		card := summaryCard{GPU: device.NewGPU(), line: number}
		card.Index = device.Count(name[1])
		card.PCI = device.PCI(address)
		card.Time = r.taken
		// A long name is cut short, and "NVIDIA A100-SXM..." names no model.
		if !strings.HasSuffix(name[2], "...") {
			card.Model = device.Text(name[2])
		}
		r.cards = append(r.cards, card)
		return
	}
	if len(r.cards) == 0 {
		return
	}
	card := &r.cards[len(r.cards)-1]
	if cells[0] == "" {
		card.MIG = device.Switch(cells[2])
		return
	}
	sensors := sensorsCell.FindStringSubmatch(cells[0])
	if sensors == nil || card.values != nil {
		return
	}
	utilization, _, _ := strings.Cut(cells[2], " ")
	card.values = map[string]string{
		"fan.speed":       sensors[1],
		"temperature.gpu": sensors[2],
		"power.draw":      sensors[3],
		"power.limit":     sensors[4],
		"utilization.gpu": utilization,
	}
	if memory := memoryCell.FindStringSubmatch(cells[1]); memory != nil {
		card.values["memory.used"] = memory[1]
		card.values["memory.total"] = memory[2]
	}
}

func (r *summaryReader) cardNumbered(text string) *summaryCard {
	for i := range r.cards {
		if index := r.cards[i].Index; index != nil && strconv.Itoa(*index) == text {
			return &r.cards[i]
		}
	}
	return nil
}

// instanceRow reads "GPU GI CI DEVICE | USED / TOTAL | ...".
func (r *summaryReader) instanceRow(cells []string) {
	ids := strings.Fields(cells[0])
	memory := memoryCell.FindStringSubmatch(cells[1])
	if len(ids) != 4 || memory == nil {
		return
	}
	if card := r.cardNumbered(ids[0]); card != nil && len(card.Instances) < source.MaxListed {
		instance := device.Instance{ID: device.Count(ids[1]), ComputeID: device.Count(ids[2]), Holders: []device.Holder{}}
		// What cannot be read is unknown.
		_, _ = instance.Fill(csvOrigins, map[string]string{"memory.used": memory[1], "memory.total": memory[2]})
		card.Instances = append(card.Instances, instance)
	}
}

func (r *summaryReader) processRow(row string) {
	parts := processRow.FindStringSubmatch(row)
	if parts == nil {
		return
	}
	if card := r.cardNumbered(parts[1]); card != nil && len(card.Processes) < source.MaxListed {
		process := processOf(parts[3], parts[5], parts[6], parts[2])
		process.Display = parts[4] == "G"
		card.Processes = append(card.Processes, process)
	}
}

func (r *summaryReader) endTable() error {
	cards := r.cards
	r.cards = nil
	for _, card := range cards {
		if card.values == nil {
			r.samples.Problem(card.line, "the row with this GPU's readings is cut off or missing")
			continue
		}
		impossible, bad := card.Fill(csvOrigins, card.values)
		if err := r.samples.AddGPU(card.line, card.GPU, impossible, bad); err != nil {
			return err
		}
	}
	return nil
}
