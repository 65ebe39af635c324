package probe

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Telemetry is the probes of one process: a set for the host, and one for each
// device. It is a prometheus.Collector. A nil Telemetry has no sets.
type Telemetry struct {
	host    Counters
	node    string
	devices atomic.Pointer[map[string]*Counters] // replaced, never changed
}

// New returns telemetry that only its holder can reach. Most programs want Install.
func New(node string) *Telemetry {
	t := &Telemetry{node: strings.ToValidUTF8(node, "\uFFFD")}
	t.devices.Store(&map[string]*Counters{"": &t.host})
	return t
}

var installed atomic.Pointer[Telemetry]

// ErrInstalled is returned by a second Install, with the first's telemetry.
var ErrInstalled = errors.New("probe: telemetry is installed already")

// Install makes the process's telemetry, under the name of its node.
func Install(node string) (*Telemetry, error) {
	if !installed.CompareAndSwap(nil, New(node)) {
		return installed.Load(), ErrInstalled
	}
	return installed.Load(), nil
}

// Installed returns the process's telemetry, or nil.
func Installed() *Telemetry { return installed.Load() }

// Host is Installed().Host().
func Host() *Counters { return Installed().Host() }

// Device is Installed().Device(name).
func Device(name string) *Counters { return Installed().Device(name) }

// Node returns the name that t was made with.
func (t *Telemetry) Node() string {
	if t == nil {
		return ""
	}
	return t.node
}

// Host returns the set that belongs to no one device. It is not their sum.
func (t *Telemetry) Host() *Counters {
	if t == nil {
		return nil
	}
	return &t.host
}

// Device returns a device's set, which the first call makes. Its UUID is the best
// name. Keep the result where calls are frequent, to save the look-up.
func (t *Telemetry) Device(name string) *Counters {
	for t != nil {
		known := t.devices.Load()
		if counters := (*known)[name]; counters != nil {
			return counters
		} else if valid := strings.ToValidUTF8(name, "\uFFFD"); valid != name {
			return t.Device(valid)
		}
		more := maps.Clone(*known)
		more[strings.Clone(name)] = new(Counters)
		t.devices.CompareAndSwap(known, &more)
	}
	return nil
}

// Snapshots reads each device's set, and the host's under "".
func (t *Telemetry) Snapshots() map[string]Snapshot {
	snapshots := map[string]Snapshot{}
	if t != nil {
		for name, counters := range *t.devices.Load() {
			snapshots[name] = counters.Snapshot()
		}
	}
	return snapshots
}

func (t *Telemetry) describe(v value) *prometheus.Desc {
	return prometheus.NewDesc("gputally_probe_"+v.name, v.help, []string{"device"}, prometheus.Labels{"node": t.Node()})
}

// Describe implements prometheus.Collector.
func (t *Telemetry) Describe(descriptions chan<- *prometheus.Desc) {
	for _, v := range values {
		descriptions <- t.describe(v)
	}
}

// Collect implements prometheus.Collector. The metrics are gputally_probe_ and the
// JSON names of a Snapshot, with the labels node and device.
func (t *Telemetry) Collect(metrics chan<- prometheus.Metric) {
	for device, snapshot := range t.Snapshots() {
		for v, number := range snapshot.known {
			kind := prometheus.GaugeValue
			if strings.HasSuffix(v.name, "_total") {
				kind = prometheus.CounterValue
			}
			metrics <- prometheus.MustNewConstMetric(t.describe(v), kind, float64(number), device)
		}
	}
}
