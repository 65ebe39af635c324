package activity

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// Board is the GPUs at one moment. Its JSON is public.
type Board struct {
	Time            time.Time     `json:"time"`
	Currency        *string       `json:"currency"`
	CostPerHour     *string       `json:"cost_per_hour" doc:"Of the GPUs that have a price."`
	IdleCostPerHour *string       `json:"idle_cost_per_hour"`
	GPUs            []LiveGPU     `json:"gpus" doc:"Those that were heard of in the last day."`
	Agents          []AgentStatus `json:"agents"`
	NodeFaults      []NodeFault   `json:"node_faults" doc:"The faults that still last, and are of none of these GPUs."`
}

// NodeFault is of a switch or a port, or of a GPU that is silent or is known only by its bus address.
type NodeFault struct {
	Node    string `json:"node"`
	GPU     string `json:"gpu" doc:"Its UUID or bus address. Empty if the fault is not of one."`
	Meaning string `json:"meaning"`
}

// Context is what a board needs beside the readings.
type Context struct {
	Records *fleet.Fleet
	// Prices and the rest may be nil.
	Prices *pricing.Book
	// Allocations are by fleet.HostKey.
	Allocations map[string][]Allocation
	// HungJobs has the ids of those whose training run is stuck.
	HungJobs map[string]bool
}

// LiveGPU is a physical GPU. Readings that are stale are null.
type LiveGPU struct {
	Node  string  `json:"node"`
	UUID  string  `json:"uuid"`
	Index *int    `json:"index"`
	Model *string `json:"model"`
	LiveUse
	Temperature *float64       `json:"temperature_celsius"`
	Power       *float64       `json:"power_watts"`
	CostPerHour *string        `json:"cost_per_hour" doc:"The rate of the whole GPU, held or not. Null if it has none."`
	Seen        time.Time      `json:"seen"`
	Faults      []string       `json:"faults" doc:"What each fault that still lasts means."`
	Instances   []LiveInstance `json:"mig_instances"`
}

// LiveUse is what a GPU and a MIG instance both have.
type LiveUse struct {
	State       string     `json:"state" enum:"active,idle,unknown,lost"`
	Utilization *float64   `json:"utilization_percent"`
	MemoryUsed  *float64   `json:"memory_used_bytes"`
	MemoryTotal *float64   `json:"memory_total_bytes"`
	QuietSince  *time.Time `json:"quiet_since" doc:"Since when it is under the idle threshold. It is idle once that has lasted long enough."`
	Holders     []Tenant   `json:"holders"`
	IsCounted   bool       `json:"holders_by_count" doc:"The holders were worked out from how many of the node's devices the scheduler says are held, so they may belong to another device."`
	IsHung      bool       `json:"hung" doc:"It looks active, but its holder's training run is stuck."`
}

// LiveInstance is a MIG instance.
type LiveInstance struct {
	ID      string  `json:"gpu_instance_id"`
	Profile *string `json:"profile"`
	LiveUse
}

// AgentStatus is what an agent last said of itself.
type AgentStatus struct {
	Node    string    `json:"node"`
	Seen    time.Time `json:"seen"`
	Skew    *float64  `json:"clock_skew_seconds" doc:"How far its clock is ahead of the server's, to about a second."`
	Dropped float64   `json:"dropped_rows" doc:"For lack of room in its spool, since it started."`
	Trouble *string   `json:"trouble" doc:"Its sources that have stopped working, or why it has no GPUs."`
}

func (l *Live) addAgent(row *sample.Row) {
	node := table{}.nodeOf(row)
	status := AgentStatus{Node: strings.Clone(node), Seen: timeOf(row).In(time.UTC)}
	for _, f := range row.Fields {
		switch f.Key {
		case "clock_skew_seconds":
			status.Skew = number(f.Float())
		case "dropped_rows":
			status.Dropped = *cmp.Or(number(f.Float()), new(0.0))
		case "trouble":
			status.Trouble = orNull(strings.Clone(f.Text[:min(len(f.Text), 1000)]))
		}
	}
	if before, ok := l.agents[node]; ok && !status.Seen.Before(before.Seen) || !ok && len(l.agents) < maxLive {
		l.agents[status.Node] = status
	}
}

func number(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}

// Board is of one node, or with "" of all.
func (l *Live) Board(node string, now fleet.Time, c Context) *Board {
	wanted := func(name string) bool { return node == "" || fleet.HostKey(name) == fleet.HostKey(node) }
	byNode, agents := l.copyOf(wanted, now)
	view := newBoardView(l.Rules, now, c)
	b := &Board{Time: now.In(time.UTC), GPUs: []LiveGPU{}, Agents: agents, NodeFaults: []NodeFault{}}
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		b.GPUs = append(b.GPUs, view.gpusOf(name, byNode[name])...)
	}
	if view.isPriced {
		currency := c.Prices.Currency
		b.Currency = &currency.Code
		b.CostPerHour = new(currency.Price(&view.cost))
		b.IdleCostPerHour = new(currency.Price(&view.idleCost))
	}
	for _, f := range c.Records.Faults {
		if !f.End.Known() && wanted(f.Node) && !view.shown[f.ID] {
			b.NodeFaults = append(b.NodeFaults, NodeFault{Node: f.Node, GPU: cmp.Or(f.UUID, f.PCI), Meaning: cmp.Or(f.Meaning, f.Name())})
		}
	}
	return b
}

// copyOf returns the devices and the agents of some nodes.
func (l *Live) copyOf(wanted func(node string) bool, now fleet.Time) (map[string]map[Key]liveDevice, []AgentStatus) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	byNode := map[string]map[Key]liveDevice{}
	for _, devices := range []map[liveKey]*liveDevice{l.remembered, l.devices} {
		for key, d := range devices {
			if !wanted(key.node) || now.Sub(d.time) > liveFor {
				continue
			}
			if byNode[key.node] == nil {
				byNode[key.node] = map[Key]liveDevice{}
			}
			byNode[key.node][key.Key] = *d
		}
	}
	agents := []AgentStatus{}
	for _, node := range slices.Sorted(maps.Keys(l.agents)) {
		if wanted(node) {
			agents = append(agents, l.agents[node])
		}
	}
	return byNode, agents
}

type boardView struct {
	Rules
	Context
	now    fleet.Time
	owners *Owners
	pools  map[string][]string      // by fleet.HostKey
	faults map[string][]fleet.Fault // that last, by the same
	shown  map[string]bool          // the ids of those that are on a GPU

	isPriced       bool
	cost, idleCost big.Rat
}

func newBoardView(rules Rules, now fleet.Time, c Context) *boardView {
	v := &boardView{
		Rules:   rules,
		Context: c,
		now:     now,
		owners:  NewOwners(c.Records, fleet.Span{From: now.Add(-Reach), To: fleet.Forever}),
		pools:   map[string][]string{},
		faults:  map[string][]fleet.Fault{},
		shown:   map[string]bool{},
	}
	for _, machine := range c.Records.Machines {
		node := machine[len(machine)-1]
		v.pools[fleet.HostKey(node.Name)] = node.Pools
	}
	for _, f := range c.Records.Faults {
		if node := fleet.HostKey(f.Node); !f.End.Known() {
			v.faults[node] = append(v.faults[node], f)
		}
	}
	return v
}

// gpusOf returns those of a node, by index.
func (v *boardView) gpusOf(node string, devices map[Key]liveDevice) []LiveGPU {
	var gpus []LiveGPU
	var attempts []*fleet.Attempt
	for _, key := range slices.SortedFunc(maps.Keys(devices), Key.compare) {
		d := devices[key]
		use, attempt := v.use(node, &d)
		if key.Instance == "" {
			gpus = append(gpus, v.gpu(liveKey{node, key}, &d, use))
			attempts = append(attempts, attempt)
		} else if last := len(gpus) - 1; last >= 0 && gpus[last].UUID == key.UUID && d.current(d.time, v.now) {
			gpus[last].Instances = append(gpus[last].Instances, LiveInstance{key.Instance, orNull(d.profile), use})
		}
	}

	seats := make([]*seat, len(gpus))
	var cards, instances []*seat
	for i := range gpus {
		gpu := &gpus[i]
		seats[i] = &seat{LiveUse: &gpu.LiveUse, attempt: attempts[i]}
		if len(gpu.Instances) == 0 {
			cards = append(cards, seats[i])
		}
		for k := range gpu.Instances {
			instances = append(instances, &seat{LiveUse: &gpu.Instances[k].LiveUse})
		}
	}
	var ofCards, ofInstances []Allocation
	for _, allocation := range v.Allocations[fleet.HostKey(node)] {
		if allocation.IsMIG {
			ofInstances = append(ofInstances, allocation)
		} else {
			ofCards = append(ofCards, allocation)
		}
	}
	allocate(cards, ofCards)
	allocate(instances, ofInstances)
	for _, s := range slices.Concat(cards, instances) {
		s.IsHung = s.State == Active.String() && slices.ContainsFunc(s.Holders, v.isHung)
	}
	for i := range gpus {
		v.price(&gpus[i], seats[i].attempt)
	}

	place := func(gpu LiveGPU) int { return *cmp.Or(gpu.Index, new(math.MaxInt)) }
	slices.SortStableFunc(gpus, func(a, b LiveGPU) int { return cmp.Compare(place(a), place(b)) })
	return gpus
}

func (v *boardView) isHung(holder Tenant) bool {
	return holder.Job != nil && (v.HungJobs[*holder.Job] || v.HungJobs[*holder.RawID])
}

func (v *boardView) price(gpu *LiveGPU, attempt *fleet.Attempt) {
	rate := v.rate(gpu.Node, *cmp.Or(gpu.Model, new("")), attempt)
	if rate == nil {
		return
	}
	gpu.CostPerHour = new(v.Prices.Currency.Price(rate))
	v.isPriced = true
	v.cost.Add(&v.cost, rate)
	if gpu.State == Idle.String() {
		v.idleCost.Add(&v.idleCost, rate)
	}
}

// use also returns the attempt of a holder, if one is known.
func (v *boardView) use(node string, d *liveDevice) (u LiveUse, attempt *fleet.Attempt) {
	value := func(q quantity) float64 { return d.value(q, v.now) }
	u = LiveUse{
		State: Unknown.String(), Utilization: number(known(value(busy), value(engineBusy))), Holders: []Tenant{},
		MemoryUsed: number(value(memoryUsed)), MemoryTotal: number(known(value(memoryTotal), value(memoryUsed)+value(memoryFree))),
	}
	if d.values[lost] == 1 {
		u.State = Gone.String()
	} else if u.Utilization != nil {
		if u.State = Active.String(); d.quietSince.Known() {
			if u.QuietSince = new(d.quietSince.In(time.UTC)); v.now.Sub(d.quietSince) >= v.After {
				u.State = Idle.String()
			}
		}
	}
	if d.current(d.time, v.now) {
		for _, label := range labels(d.holders) {
			h, a := v.owners.At(node, label, min(d.time, v.now-1))
			u.Holders, attempt = append(u.Holders, h), cmp.Or(attempt, a)
		}
	}
	return u, attempt
}

func (v *boardView) gpu(key liveKey, d *liveDevice, use LiveUse) LiveGPU {
	gpu := LiveGPU{
		Node: key.node, UUID: key.UUID, Model: orNull(d.model), LiveUse: use, Seen: d.time.In(time.UTC), Faults: []string{}, Instances: []LiveInstance{},
		Temperature: number(d.value(temperature, v.now)), Power: number(d.value(power, v.now)),
	}
	if place := d.values[index]; place >= 0 && place < maxLive {
		gpu.Index = new(int(place))
	}
	for _, f := range v.faults[fleet.HostKey(key.node)] {
		if f.On(key.UUID, key.UUID) {
			gpu.Faults = append(gpu.Faults, f.Meaning)
			v.shown[f.ID] = true
		}
	}
	return gpu
}

// rate prices a GPU as its job is billed, where that is known: schedulers have their own names for models.
func (v *boardView) rate(node, model string, a *fleet.Attempt) *big.Rat {
	item := pricing.Item{Model: model, Pools: v.pools[fleet.HostKey(node)]}
	if a != nil {
		if item.QoS = a.QoS; a.Pool != "" {
			item.Pools = []string{a.Pool}
		}
		if len(a.Devices) == 1 && a.Devices[0].Slice == "" {
			item.Model = cmp.Or(a.Devices[0].Model, model)
		}
	}
	if len(item.Pools) == 0 {
		item.Pools = []string{""}
	}
	for _, period := range v.Prices.Rates(item) {
		if period.Contains(v.now) && period.Price != nil {
			return period.Price.PerHour
		}
	}
	return nil
}
