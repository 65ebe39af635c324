package agent

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source/infiniband"
)

// Exporter is the prometheus.Collector of an agent.
type Exporter struct {
	*Agent
	// DCGMNames serves the GPUs as dcgm-exporter does, in place of our own names.
	DCGMNames bool
}

// Describe leaves the metrics unchecked, since they come and go with the GPUs.
func (Exporter) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (e Exporter) Collect(metrics chan<- prometheus.Metric) {
	p := promfamily.Page(metrics)
	gpus, lost := e.GPUs()
	counts, lastXid := e.faultCounts()
	isLost := p.Family("gputally_gpu_lost", "1 for a GPU that was there and no longer answers.", "uuid")
	for _, gpu := range gpus {
		if isLost(0, gpu.Identity()); e.DCGMNames {
			gpu.LastXid = cmp.Or(gpu.LastXid, new(float64(lastXid[gpu.Identity()])))
			collectAsDCGM(p, &gpu)
		} else {
			collectGPU(p, &gpu)
		}
	}
	for _, gpu := range lost {
		isLost(1, gpu.UUID)
	}
	for kind, count := range counts {
		p.Family("gputally_faults_total", "Faults since the agent started.", "fault", "class")(float64(count), kind[0], kind[1])
	}
	p.Family("gputally_faults_open", "Faults that have not ended.")(float64(len(e.Faults())))
	for _, port := range fresh(e.latestPorts.Load(), e.slowPeriod()) {
		collectPort(p, port)
	}
	up := p.Family("gputally_agent_source_up", "Whether the last read of a source that was tried worked wholly.", "source")
	for _, status := range e.Statuses() {
		up(map[bool]float64{true: 1}[status.Err == nil], status.Name)
	}
	p.Family("gputally_agent_rejected_readings_total", "Readings that no GPU gives.")(float64(e.impossible.Load()))
	for _, queue := range e.Queue.Statuses() {
		p.Family("gputally_agent_queued_rows", "Rows that wait for the server.")(float64(queue.QueuedRows))
		rows := p.Family("gputally_agent_rows_total", "Rows that were sent, refused by the server, or dropped for lack of room.", "outcome")
		rows(float64(queue.Sent), "sent")
		rows(float64(queue.Refused), "refused")
		rows(float64(queue.Dropped+e.unqueued.Load()), "dropped")
		if queue.Skew != nil {
			p.Family("gputally_agent_clock_skew_seconds", "How far this clock is ahead of the server's, to about a second.")(queue.Skew.Seconds())
		}
	}
}

func text[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

// inBaseUnits names a reading as Prometheus' conventions would.
func inBaseUnits(reading device.Reading, value float64) (string, float64) {
	name := string(reading)
	if stem, ok := strings.CutSuffix(name, "_percent"); ok {
		return stem + "_ratio", value / 100
	} else if stem, ok := strings.CutSuffix(name, "_mhz"); ok {
		return stem + "_hertz", value * 1e6
	}
	if name == "energy_joules" || name == "pcie_replays" || strings.HasPrefix(name, "ecc_") || strings.HasPrefix(name, "nvlink_") {
		name += "_total"
	}
	return name, value
}

// collectGPU gives holders series of their own, so that no reading is there twice.
func collectGPU(p promfamily.Page, gpu *device.GPU) {
	id := gpu.Identity()
	p.Family("gputally_gpu_info", "Always 1.", "uuid", "node", "model", "index", "minor", "pci")(1, id, text(gpu.Node), text(gpu.Model), text(gpu.Index), text(gpu.Minor), text(gpu.PCI))
	for reading, value := range gpu.All {
		name, value := inBaseUnits(reading, value)
		p.Family("gputally_gpu_"+name, "A reading of a whole GPU.", "uuid")(value, id)
	}
	for _, reason := range gpu.Throttled {
		p.Family("gputally_gpu_throttled", "1 for each reason that holds the clocks down.", "uuid", "reason")(1, id, reason)
	}
	held := func(instance string, holders []device.Holder) {
		for _, h := range holders {
			p.Family("gputally_gpu_holder", "1 for each holder of a GPU or MIG instance.", "uuid", "mig", "namespace", "pod", "pod_uid", "container", "job_id", "user")(
				1, id, instance, text(h.Namespace), text(h.Pod), text(h.PodUID), text(h.Container), text(h.Job), text(h.User))
		}
	}
	held("", gpu.Holders)
	for _, instance := range gpu.GPUInstances() {
		held(text(instance.ID), instance.Holders)
		for reading, value := range instance.All {
			name, value := inBaseUnits(reading, value)
			p.Family("gputally_mig_"+name, "A reading of a MIG instance.", "uuid", "mig", "profile")(value, id, text(instance.ID), text(instance.Profile))
		}
	}
}

// collectAsDCGM names a pod only where it is the one holder. dcgm-exporter repeats
// a shared card's readings under each, and sums then count them several times.
func collectAsDCGM(p promfamily.Page, gpu *device.GPU) {
	collect := func(readings *device.Readings, instance *device.Instance, holders []device.Holder) {
		var h device.Holder
		if len(holders) == 1 {
			h = holders[0]
		}
		for reading, value := range readings.All {
			if name, value, ok := dcgm.Metric(reading, value); ok {
				p.Family(name, "As dcgm-exporter has it.", "gpu", "UUID", "device", "modelName", "Hostname", "GPU_I_ID", "GPU_I_PROFILE", "namespace", "pod", "container", "hpc_job")(
					value, text(gpu.Index), gpu.Identity(), "nvidia"+text(cmp.Or(gpu.Minor, gpu.Index)), text(gpu.Model), text(gpu.Node),
					text(instance.ID), text(instance.Profile), text(h.Namespace), text(h.Pod), text(h.Container), text(h.Job))
			}
		}
	}
	collect(&gpu.Readings, new(device.Instance), gpu.Holders)
	for _, instance := range gpu.GPUInstances() {
		collect(&instance.Readings, &instance, instance.Holders)
	}
}

func collectPort(p promfamily.Page, port infiniband.Port) {
	for _, f := range port.Fields {
		name := "gputally_port_" + f.Key
		if f.Kind == sample.Uint {
			name += "_total"
		}
		p.Family(name, "Of an InfiniBand or RoCE port.", "adapter", "port")(f.Float(), port.Adapter, port.Number)
	}
}
