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
	// DCGMNames serves the GPUs' readings under dcgm-exporter's names, in place of ours.
	DCGMNames bool
}

// Describe describes nothing, which makes this an unchecked collector. Its metrics come and go with the GPUs.
func (Exporter) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (e Exporter) Collect(metrics chan<- prometheus.Metric) {
	page := promfamily.Page(metrics)
	counts, lastXids := e.faultCounts()
	e.collectGPUs(page, lastXids)
	faults := page.Family("gputally_faults_total", "Faults since the agent started.", "fault", "class")
	for kind, count := range counts {
		faults(float64(count), kind.name, kind.class)
	}
	page.Family("gputally_faults_open", "Faults that have not ended.")(float64(len(e.Faults())))
	for _, port := range e.latestPorts.load(e.slowPeriod()) {
		collectPort(page, port)
	}
	e.collectSources(page)
	e.collectQueues(page)
}

func (e Exporter) collectGPUs(page promfamily.Page, lastXids map[string]int) {
	gpus, lost := e.GPUs()
	isLost := page.Family("gputally_gpu_lost", "1 for a GPU that was there and no longer answers.", "uuid")
	for _, gpu := range gpus {
		isLost(0, gpu.Identity())
		if e.DCGMNames {
			gpu.LastXid = cmp.Or(gpu.LastXid, new(float64(lastXids[gpu.Identity()])))
			collectAsDCGM(page, &gpu)
		} else {
			collectGPU(page, &gpu)
		}
	}
	for _, gpu := range lost {
		isLost(1, gpu.UUID)
	}
}

func (e Exporter) collectSources(page promfamily.Page) {
	up := page.Family("gputally_agent_source_up",
		"Whether the last read of a source that was tried worked wholly.", "source")
	for _, status := range e.Statuses() {
		if status.Err == nil {
			up(1, status.Name)
		} else {
			up(0, status.Name)
		}
	}
	rejected := page.Family("gputally_agent_rejected_readings_total", "Readings that no GPU gives.")
	rejected(float64(e.rejectedReadings.Load()))
}

func (e Exporter) collectQueues(page promfamily.Page) {
	for _, queue := range e.Queue.Statuses() {
		page.Family("gputally_agent_queued_rows", "Rows that wait for the server.")(float64(queue.QueuedRows))
		rows := page.Family("gputally_agent_rows_total",
			"Rows that were sent, refused by the server, or dropped for lack of room.", "outcome")
		rows(float64(queue.Sent), "sent")
		rows(float64(queue.Refused), "refused")
		rows(float64(queue.Dropped+e.lostRows.Load()), "dropped")
		if queue.Skew != nil {
			skew := page.Family("gputally_agent_clock_skew_seconds",
				"How far this clock is ahead of the server's, to about a second.")
			skew(queue.Skew.Seconds())
		}
	}
}

// text formats an optional value, and returns "" for nil.
func text[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

// inBaseUnits names and scales a reading by Prometheus's conventions: base units, and _total for counters.
func inBaseUnits(reading device.Reading, value float64) (string, float64) {
	name := string(reading)
	if stem, ok := strings.CutSuffix(name, "_percent"); ok {
		return stem + "_ratio", value / 100
	}
	if stem, ok := strings.CutSuffix(name, "_mhz"); ok {
		return stem + "_hertz", value * 1e6
	}
	isCounter := name == "energy_joules" || name == "pcie_replays" ||
		strings.HasPrefix(name, "ecc_") || strings.HasPrefix(name, "nvlink_")
	if isCounter {
		return name + "_total", value
	}
	return name, value
}

// collectGPU serves a GPU under our own names. Holders get series of their own, so that the readings of a shared
// GPU are not repeated.
func collectGPU(page promfamily.Page, gpu *device.GPU) {
	id := gpu.Identity()
	info := page.Family("gputally_gpu_info", "Always 1.", "uuid", "node", "model", "index", "minor", "pci")
	info(1, id, text(gpu.Node), text(gpu.Model), text(gpu.Index), text(gpu.Minor), text(gpu.PCI))
	for reading, value := range gpu.All {
		name, scaled := inBaseUnits(reading, value)
		page.Family("gputally_gpu_"+name, "A reading of a whole GPU.", "uuid")(scaled, id)
	}
	for _, reason := range gpu.Throttled {
		throttled := page.Family("gputally_gpu_throttled",
			"1 for each reason that holds the clocks down.", "uuid", "reason")
		throttled(1, id, reason)
	}
	collectHolders(page, id, "", gpu.Holders)
	for _, instance := range gpu.GPUInstances() {
		collectHolders(page, id, text(instance.ID), instance.Holders)
		for reading, value := range instance.All {
			name, scaled := inBaseUnits(reading, value)
			add := page.Family("gputally_mig_"+name, "A reading of a MIG instance.", "uuid", "mig", "profile")
			add(scaled, id, text(instance.ID), text(instance.Profile))
		}
	}
}

// collectHolders serves the holders of a MIG instance, or of the whole GPU if instanceID is "".
func collectHolders(page promfamily.Page, gpuID, instanceID string, holders []device.Holder) {
	for _, h := range holders {
		add := page.Family("gputally_gpu_holder", "1 for each holder of a GPU or MIG instance.",
			"uuid", "mig", "namespace", "pod", "pod_uid", "container", "job_id", "user")
		add(1, gpuID, instanceID,
			text(h.Namespace), text(h.Pod), text(h.PodUID), text(h.Container), text(h.Job), text(h.User))
	}
}

// collectAsDCGM serves a GPU and its MIG instances under dcgm-exporter's names.
func collectAsDCGM(page promfamily.Page, gpu *device.GPU) {
	whole := device.Instance{Readings: gpu.Readings, Holders: gpu.Holders}
	collectInstanceAsDCGM(page, gpu, &whole)
	for _, instance := range gpu.GPUInstances() {
		collectInstanceAsDCGM(page, gpu, &instance)
	}
}

// collectInstanceAsDCGM names a holder only if it is the only one. dcgm-exporter repeats the readings of a shared
// card for each holder, and sums then count them several times.
func collectInstanceAsDCGM(page promfamily.Page, gpu *device.GPU, instance *device.Instance) {
	var holder device.Holder
	if len(instance.Holders) == 1 {
		holder = instance.Holders[0]
	}
	deviceFile := "nvidia" + text(cmp.Or(gpu.Minor, gpu.Index))
	for reading, value := range instance.All {
		name, scaled, ok := dcgm.Metric(reading, value)
		if !ok {
			continue
		}
		add := page.Family(name, "As dcgm-exporter has it.",
			"gpu", "UUID", "device", "modelName", "Hostname",
			"GPU_I_ID", "GPU_I_PROFILE",
			"namespace", "pod", "container", "hpc_job")
		add(scaled,
			text(gpu.Index), gpu.Identity(), deviceFile, text(gpu.Model), text(gpu.Node),
			text(instance.ID), text(instance.Profile),
			text(holder.Namespace), text(holder.Pod), text(holder.Container), text(holder.Job))
	}
}

func collectPort(page promfamily.Page, port infiniband.Port) {
	for _, field := range port.Fields {
		name := "gputally_port_" + field.Key
		if field.Kind == sample.Uint { // Only counters are unsigned.
			name += "_total"
		}
		add := page.Family(name, "Of an InfiniBand or RoCE port.", "adapter", "port")
		add(field.Float(), port.Adapter, port.Number)
	}
}
