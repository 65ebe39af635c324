package activity

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/pricing"
	"github.com/gputally/gputally/internal/sample"
)

// Board is the GPUs at one moment. Its JSON is public.
type Board struct {
	Time            time.Time     `json:"time"`
	Currency        *string       `json:"currency"`
	CostPerHour     *string       `json:"cost_per_hour" doc:"Of the GPUs that have a price."`
	IdleCostPerHour *string       `json:"idle_cost_per_hour"`
	GPUs            []LiveGPU     `json:"gpus" doc:"Those that were heard of in the last day."`
	Agents          []AgentStatus `json:"agents"`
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

// Board looks up holders and faults in records, and prices in book, which may be nil.
// It is of one node, or with "" of all.
func (l *Live) Board(node string, now fleet.Time, records *fleet.Fleet, book *pricing.Book) *Board {
	b := &Board{Time: now.In(time.UTC), GPUs: []LiveGPU{}}
	devices := map[liveKey]liveDevice{}
	wanted := func(name string) bool { return node == "" || fleet.HostKey(name) == fleet.HostKey(node) }
	l.mutex.Lock()
	for key, d := range l.devices {
		if wanted(key.node) {
			devices[key] = *d
		}
	}
	b.Agents = slices.AppendSeq([]AgentStatus{}, maps.Values(l.agents))
	l.mutex.Unlock()
	b.Agents = slices.DeleteFunc(b.Agents, func(a AgentStatus) bool { return !wanted(a.Node) })
	slices.SortFunc(b.Agents, func(a, b AgentStatus) int { return cmp.Compare(a.Node, b.Node) })

	view := boardView{l.Rules, now, NewOwners(records, fleet.Span{From: now.Add(-Reach), To: fleet.Forever}), map[string][]string{}, map[string][]fleet.Fault{}}
	view.learn(records)
	all, idle := new(big.Rat), new(big.Rat)
	for _, key := range slices.SortedFunc(maps.Keys(devices), func(a, b liveKey) int { return cmp.Or(cmp.Compare(a.node, b.node), a.compare(b.Key)) }) {
		d := devices[key]
		use, attempt := view.use(key.node, &d)
		if key.Instance != "" {
			if n := len(b.GPUs) - 1; n >= 0 && b.GPUs[n].Node == key.node && b.GPUs[n].UUID == key.UUID && d.current(d.time, now) {
				b.GPUs[n].Instances = append(b.GPUs[n].Instances, LiveInstance{key.Instance, orNull(d.profile), use})
			}
			continue
		}
		gpu := view.gpu(key, &d, use)
		if rate := view.rate(book, key.node, d.model, attempt); rate != nil {
			if all.Add(all, rate); use.State == Idle.String() {
				idle.Add(idle, rate)
			}
			gpu.CostPerHour, b.Currency = new(book.Currency.Price(rate)), &book.Currency.Code
		}
		b.GPUs = append(b.GPUs, gpu)
	}
	if b.Currency != nil {
		b.CostPerHour, b.IdleCostPerHour = new(book.Currency.Price(all)), new(book.Currency.Price(idle))
	}
	slices.SortStableFunc(b.GPUs, func(a, b LiveGPU) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(*cmp.Or(a.Index, new(math.MaxInt)), *cmp.Or(b.Index, new(math.MaxInt))))
	})
	return b
}

type boardView struct {
	Rules
	now    fleet.Time
	owners *Owners
	pools  map[string][]string      // by fleet.HostKey
	faults map[string][]fleet.Fault // that last, by the same
}

func (v *boardView) learn(records *fleet.Fleet) {
	for _, machine := range records.Machines {
		node := machine[len(machine)-1]
		v.pools[fleet.HostKey(node.Name)] = node.Pools
	}
	for _, f := range records.Faults {
		if node := fleet.HostKey(f.Node); !f.End.Known() {
			v.faults[node] = append(v.faults[node], f)
		}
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
		}
	}
	return gpu
}

// rate prices a GPU as its job is billed, where that is known: schedulers have their own names for models.
func (v *boardView) rate(book *pricing.Book, node, model string, a *fleet.Attempt) *big.Rat {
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
	for _, period := range book.Rates(item) {
		if period.Contains(v.now) && period.Price != nil {
			return period.Price.PerHour
		}
	}
	return nil
}
