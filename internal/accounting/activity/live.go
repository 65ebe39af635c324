package activity

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

const (
	// A GPU that is silent is shown as unknown for this long, and then left out.
	liveFor = fleet.Day
	maxLive = 200_000
	// assumedPeriod stands in until a second sample tells it.
	assumedPeriod = fleet.Minute
)

// Live keeps the latest reading of each GPU. It is safe for concurrent use.
type Live struct {
	Rules
	mutex   sync.Mutex
	devices map[liveKey]*liveDevice
	// remembered were heard before a restart. They have no readings.
	remembered map[liveKey]*liveDevice
	agents     map[string]AgentStatus
	swept      fleet.Time
}

type liveKey struct {
	node string
	Key
}

type liveDevice struct {
	origin
	model, profile, holders string
	values                  [quantities]float64
	times                   [quantities]fleet.Time
	// whole has a bit for each quantity whose latest value came from a series with no pod.
	whole  uint16
	time   fleet.Time
	period fleet.Millis
	// quietSince is NoTime unless the last utilisation was low. While first is set, it
	// is only when we began to look.
	quietSince fleet.Time
	first      bool
}

func (d *liveDevice) speaks(since, at fleet.Time) bool {
	return since.Add(periodsSpoken*cmp.Or(d.period, assumedPeriod)) > at
}

// current allows for the time that a newer sample takes to get here.
func (d *liveDevice) current(since, now fleet.Time) bool {
	return d.speaks(since, now.Add(-10*fleet.Second))
}

// value is NaN once the reading is no longer current.
func (d *liveDevice) value(q quantity, now fleet.Time) float64 {
	if d.current(d.times[q], now) {
		return d.values[q]
	}
	return math.NaN()
}

// Add takes any rows.
func (l *Live) Add(rows []sample.Row, now fleet.Time) {
	var t table
	var r reading
	known, locked := false, false
	for i := range rows {
		if i == 0 || rows[i].Table != rows[i-1].Table {
			t, known = tables[rows[i].Table]
		}
		at := timeOf(&rows[i])
		if !known && rows[i].Table != device.AgentTable || at < now.Add(-liveFor) || at > now.Add(liveFor) {
			continue
		}
		if !locked {
			l.mutex.Lock()
			l.sweep(now)
			locked = true
		}
		if !known {
			l.addAgent(&rows[i])
		} else if t.read(&rows[i], &r) {
			l.add(&r)
		}
	}
	if locked {
		l.mutex.Unlock()
	}
}

func (l *Live) sweep(now fleet.Time) {
	if l.devices == nil {
		l.devices, l.agents = map[liveKey]*liveDevice{}, map[string]AgentStatus{}
	}
	if now.Sub(l.swept) > fleet.Hour {
		l.swept = now
		maps.DeleteFunc(l.devices, func(_ liveKey, d *liveDevice) bool { return now.Sub(d.time) > liveFor })
		maps.DeleteFunc(l.agents, func(_ string, a AgentStatus) bool { return now.Sub(fleet.At(a.Seen)) > liveFor })
	}
}

// keep copies a row's text only when it changes.
func keep(kept *string, text string) {
	if *kept != text {
		*kept = strings.Clone(text)
	}
}

// hasWholeOf reports whether a reading is one pod's part of a value that is known for the whole device.
func (d *liveDevice) hasWholeOf(r *reading) bool {
	for _, q := range []quantity{busy, memoryUsed} {
		if r.ofPod && r.has(q) && d.whole>>q&1 == 1 && d.times[q] == r.time && !math.IsNaN(d.values[q]) {
			return true
		}
	}
	return false
}

func (l *Live) add(r *reading) {
	d := l.devices[liveKey{r.node, r.Key}]
	switch {
	case d == nil && len(l.devices) < maxLive:
		d = &liveDevice{time: r.time, quietSince: fleet.NoTime, first: true}
		l.devices[liveKey{strings.Clone(r.node), r.clone()}] = d
	case d == nil || r.time < d.time || r.origin > d.origin && d.speaks(d.time, r.time):
		return
	}
	keep(&d.model, cmp.Or(r.model, d.model))
	keep(&d.profile, cmp.Or(r.profile, d.profile))
	if r.time == d.time && r.origin == dcgmTables {
		r.holders = union(d.holders, r.holders)
	}
	keep(&d.holders, r.holders)
	if d.hasWholeOf(r) {
		return
	}
	if r.ofPod {
		d.whole &^= r.given
	} else {
		d.whole |= r.given
	}

	percent := known(r.values[busy], r.values[engineBusy])
	if r.origin == dcgmTables && r.has(engineBusy) && d.speaks(d.times[busy], r.time) {
		percent = d.values[busy]
	}
	if r.origin != dcgmTables || r.has(busy) || r.has(engineBusy) {
		if quiet := percent < l.Below; !quiet {
			d.quietSince, d.first = fleet.NoTime, false
		} else if unbroken := d.speaks(d.time, r.time); !unbroken || !d.quietSince.Known() {
			d.quietSince, d.first = r.time, d.first && unbroken
		}
	}
	if stated := r.values[period]; stated >= 1 {
		d.period = fleet.Millis(min(stated, float64(maxPeriod)))
	} else if gap := r.time.Sub(d.time); gap > 0 {
		d.period = min(gap, maxPeriod)
	}
	for q := range quantities {
		if r.has(q) || r.origin != dcgmTables || q == index {
			d.values[q], d.times[q] = r.values[q], r.time
		}
	}
	d.origin, d.time = r.origin, r.time
}

// known returns the first that is a number.
func known(a, b float64) float64 {
	if math.IsNaN(a) {
		return b
	}
	return a
}

// AgentNodes returns those whose agents have been heard.
func (l *Live) AgentNodes() map[string]bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	nodes := map[string]bool{}
	for node := range l.agents {
		nodes[node] = true
	}
	return nodes
}

// Unsure returns the nodes with a GPU that has been quiet ever since we began to look.
func (l *Live) Unsure() (nodes []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for key, d := range l.devices {
		if d.first && d.quietSince.Known() {
			nodes = append(nodes, key.node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Recall dates such GPUs' quiet back, by a node's stored activity.
func (l *Live) Recall(node string, devices Devices) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, stored := range devices {
		d := l.devices[liveKey{node, stored.Key}]
		if d == nil || !d.first {
			continue
		}
		for _, r := range slices.Backward(stored.Runs) {
			if r.State == Quiet && r.From < d.quietSince && r.To >= d.quietSince {
				d.quietSince = r.From
			}
		}
		d.first = false
	}
}

// Remember keeps the GPUs of a node's stored activity on the board after a restart, though they are silent.
func (l *Live) Remember(node string, devices Devices, now fleet.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.remembered == nil {
		l.remembered = map[liveKey]*liveDevice{}
	}
	for _, stored := range devices {
		if stored.Instance != "" || len(stored.Runs) == 0 {
			continue
		}
		last := stored.Runs[len(stored.Runs)-1]
		d := &liveDevice{model: stored.Model, time: min(last.To, now), quietSince: fleet.NoTime}
		for q := range d.values {
			d.values[q] = math.NaN()
		}
		if last.State == Lost {
			d.values[lost] = 1
		}
		l.remembered[liveKey{node, stored.Key}] = d
	}
}
