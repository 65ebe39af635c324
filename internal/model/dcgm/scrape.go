package dcgm

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

const (
	maxGPUs = 100_000
	// maxPerGPU bounds the instances of a GPU, and also its holders. A long history can have any number of both.
	maxPerGPU = 64
)

// Scrape assembles the exporter's samples into GPUs. If a reading comes more than once, the last value stays. The
// zero value is ready to use.
type Scrape struct {
	// GPUs are in the order in which they first appeared.
	GPUs []*ScrapedGPU
	byID map[gpuID]*ScrapedGPU
}

type gpuID struct{ node, uuidOrIndex string }

// ScrapedGPU is one GPU of a Scrape.
type ScrapedGPU struct {
	device.GPU
	// Line is the line of the input on which it first appeared.
	Line int
	// Impossible is the number of its readings that were dropped because they were out of range.
	Impossible int

	// wholeDeviceTimes has the time of the last sample of each series that names no pod.
	wholeDeviceTimes map[deviceSeries]int64
}

// deviceSeries is one reading of a GPU or of one of its MIG instances.
type deviceSeries struct {
	instance string
	reading  device.Reading
}

// Add takes any row, and ignores it unless it is one of the exporter's.
func (s *Scrape) Add(row *sample.Row) {
	if !strings.HasPrefix(row.Table, "DCGM_") || len(row.Fields) != 1 {
		return
	}
	labels := Labels(row.Tags)
	gpu := s.gpuFor(labels, row.Line)
	if gpu == nil {
		return
	}

	// Even a metric that we do not know tells of an instance and a holder.
	instance := gpu.instanceFor(labels)
	holders := &gpu.Holders
	if instance != nil {
		holders = &instance.Holders
	}
	holder := labels.Holder()
	if len(*holders) < maxPerGPU {
		*holders = device.WithHolder(*holders, holder)
	}

	m, isPerInstance := instanceMetrics[row.Table]
	if !isPerInstance {
		var isKnown bool
		m, isKnown = cardMetrics[row.Table]
		if !isKnown {
			return
		}
	}
	value, _ := device.ConvertUnit(row.Fields[0].Float(), m.unit)

	// For a shared device, the exporter gives the utilisation and the memory once with no pod, and then each pod's
	// part. If it gives only series with pods, each of those repeats the reading of the whole device.
	if m.reading == device.UtilizationReading || m.reading == device.MemoryUsedReading {
		series := deviceSeries{labels.Text(InstanceIDLabel), m.reading}
		if holder.Pod == nil {
			gpu.noteWholeDeviceSample(series, row.Time)
		} else if gpu.hasWholeDeviceSample(series, row.Time) {
			setHoldersPart(*holders, holder, m.reading, value)
			return
		}
	}

	readings := &gpu.Readings
	if instance != nil && isPerInstance {
		readings = &instance.Readings
	}
	err := readings.Set(m.reading, value)
	if err != nil && value != 0 { // a zero that is out of range only means that there is no such sensor
		gpu.Impossible++
	}
}

// gpuFor returns the GPU that a sample is of, and adds it if it is new. It returns nil if the labels name no GPU, or
// if there are too many.
func (s *Scrape) gpuFor(labels Labels, line int) *ScrapedGPU {
	id := gpuID{labels.Node(), labels.Text(UUIDLabel, IndexLabel)}
	if gpu, ok := s.byID[id]; ok {
		return gpu
	}
	if id.uuidOrIndex == "" || len(s.GPUs) >= maxGPUs {
		return nil
	}

	gpu := &ScrapedGPU{GPU: device.NewGPU(), Line: line, wholeDeviceTimes: map[deviceSeries]int64{}}
	gpu.UUID = labels.copyOf(UUIDLabel)
	gpu.Model = labels.copyOf(ModelLabel)
	gpu.Node = device.ParseText(id.node)
	gpu.PCI = device.ParsePCI(labels.Text("pci_bus_id"))
	gpu.Index = device.ParseCount(labels.Text(IndexLabel))
	gpu.Minor = device.ParseCount(strings.TrimPrefix(labels.Text("device"), "nvidia"))

	if s.byID == nil {
		s.byID = map[gpuID]*ScrapedGPU{}
	}
	s.byID[gpuID{strings.Clone(id.node), strings.Clone(id.uuidOrIndex)}] = gpu
	s.GPUs = append(s.GPUs, gpu)
	return gpu
}

// instanceFor returns the MIG instance that a sample is of, and adds it if it is new. If there are too many, the new
// one replaces the last. It returns nil if the labels name no instance.
func (g *ScrapedGPU) instanceFor(labels Labels) *device.Instance {
	id := device.ParseCount(labels.Text(InstanceIDLabel))
	if id == nil {
		return nil
	}
	i := slices.IndexFunc(g.Instances, func(instance device.Instance) bool { return *instance.ID == *id })
	if i < 0 {
		i = min(len(g.Instances), maxPerGPU-1)
		instance := device.Instance{ID: id, Profile: labels.copyOf(ProfileLabel), Holders: []device.Holder{}}
		g.Instances = append(g.Instances[:i], instance)
		g.MIG = new(true)
	}
	return &g.Instances[i]
}

func (g *ScrapedGPU) noteWholeDeviceSample(series deviceSeries, time int64) {
	const seriesPerInstance = 2 // utilisation and memory
	if len(g.wholeDeviceTimes) < seriesPerInstance*maxPerGPU {
		series.instance = strings.Clone(series.instance)
		g.wholeDeviceTimes[series] = time
	}
}

func (g *ScrapedGPU) hasWholeDeviceSample(series deviceSeries, time int64) bool {
	sampled, ok := g.wholeDeviceTimes[series]
	return ok && sampled == time
}

// setHoldersPart records one holder's own utilisation or memory on a shared device.
func setHoldersPart(holders []device.Holder, holder device.Holder, reading device.Reading, value float64) {
	i := slices.IndexFunc(holders, func(other device.Holder) bool { return other.String() == holder.String() })
	if i < 0 || !reading.Possible(value) {
		return
	}
	if reading == device.UtilizationReading {
		holders[i].Utilization = &value
	} else {
		holders[i].MemoryUsed = &value
	}
}
