package probe

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"
)

// Telemetry is the probes of one process: a set for the host, and one for each
// device. It is a prometheus.Collector. A nil Telemetry has no sets.
type Telemetry struct {
	host Counters
	node string
	// devices has the host's set too, under "". The map is replaced and never changed, so reading it needs no lock.
	devices atomic.Pointer[map[string]*Counters]
}

// New returns telemetry that only its holder can reach. Most programs want Install.
func New(node string) *Telemetry {
	t := &Telemetry{node: strings.ToValidUTF8(node, "\uFFFD")}
	t.devices.Store(&map[string]*Counters{"": &t.host})
	return t
}

var installed atomic.Pointer[Telemetry]

// ErrInstalled is returned by a second Install, together with the telemetry of the first.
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

// Device returns a device's set, which the first call creates. The best name is the device's
// UUID. Where calls are frequent, keep the result to save the look-up.
func (t *Telemetry) Device(name string) *Counters {
	if t == nil {
		return nil
	}
	if counters := (*t.devices.Load())[name]; counters != nil {
		return counters
	}
	return t.findOrAdd(strings.ToValidUTF8(name, "\uFFFD"))
}

// findOrAdd takes a name that is valid UTF-8. It tries again if another goroutine replaces the map meanwhile.
func (t *Telemetry) findOrAdd(name string) *Counters {
	for {
		current := t.devices.Load()
		if counters := (*current)[name]; counters != nil {
			return counters
		}
		extended := maps.Clone(*current)
		extended[strings.Clone(name)] = new(Counters)
		t.devices.CompareAndSwap(current, &extended)
	}
}

// Snapshots reads each device's set, and the host's under "".
func (t *Telemetry) Snapshots() map[string]Snapshot {
	snapshots := map[string]Snapshot{}
	if t == nil {
		return snapshots
	}
	for name, counters := range *t.devices.Load() {
		snapshots[name] = counters.Snapshot()
	}
	return snapshots
}
