package views

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	maxPools = 200
	// maxListedGPUs bounds the GPUs that a node gets from a node list alone, with no samples.
	maxListedGPUs = 64
)

// FleetMap is the current state of every GPU, in a compact form. Its JSON is public.
type FleetMap struct {
	Time            time.Time         `json:"time"`
	Currency        *string           `json:"currency"`
	CostPerHour     *string           `json:"cost_per_hour" doc:"The cost of the GPUs that report and have a price, in all pools."`
	IdleCostPerHour *string           `json:"idle_cost_per_hour"`
	Total           FleetCounts       `json:"total" doc:"The GPUs of the chosen pool, before offset and limit."`
	Pools           []string          `json:"pools" doc:"The first 200."`
	Holders         []activity.Tenant `json:"holders" doc:"The holders of the nodes that are listed."`
	HungHolders     []int             `json:"hung_holders" doc:"The indexes in holders of the jobs whose training run is stuck now."`
	Nodes           []FleetNode       `json:"nodes" doc:"By pool and name."`
	NodeCount       int               `json:"node_count" doc:"Before offset and limit."`
}

// FleetCounts are numbers of GPUs.
type FleetCounts struct {
	GPUs     int `json:"gpus" doc:"active + idle + unknown + lost."`
	Active   int `json:"active"`
	Idle     int `json:"idle"`
	Unknown  int `json:"unknown"`
	Lost     int `json:"lost"`
	Held     int `json:"held"`
	HeldIdle int `json:"held_idle"`
	Faulty   int `json:"faulty" doc:"GPUs with a fault that still lasts."`
	Hung     int `json:"hung" doc:"The active GPUs whose job is stuck. They look busy."`
}

// FleetNode is a node on the map. Each list but NodeFaults has one entry for each of its GPUs. A GPU
// that is known only from a node list has the state unknown.
type FleetNode struct {
	Name        string   `json:"name"`
	Pool        string   `json:"pool" doc:"The first of its pools, or the one that was asked for. Empty if it has none."`
	Model       string   `json:"model"`
	States      []string `json:"state" enum:"active,idle,unknown,lost"`
	Utilization []*int   `json:"utilization_percent"`
	Memory      []*int   `json:"memory_percent"`
	Temperature []*int   `json:"temperature_celsius"`
	Power       []*int   `json:"power_watts"`
	Holder      []*int   `json:"holder" doc:"The index in holders of the GPU's first holder."`
	Faults      []int    `json:"faults" doc:"How many faults each GPU has now."`
	NodeFaults  []string `json:"node_faults" doc:"The meaning of each current fault that is not tied to one of these GPUs."`
	IsCounted   bool     `json:"holders_by_count" doc:"Its readings name no holders, so they were worked out from how many GPUs the scheduler says are held."`
}

// host is a node as its agent and its scheduler know it.
type host struct {
	name, model string
	pools       []string
	// shownPool is the one of its pools under which it is shown.
	shownPool string
	// listedGPUs is how many GPUs its node list says that it has.
	listedGPUs int
	gpus       []activity.LiveGPU
	faults     []activity.NodeFault
}

// MapFleet joins what GPUs report with the nodes that exist now. The pool "" stands for all pools.
func MapFleet(board *activity.Board, machines []fleet.NodeHistory, pool string, page Page) *FleetMap {
	m := &FleetMap{
		Time:            board.Time,
		Currency:        board.Currency,
		CostPerHour:     board.CostPerHour,
		IdleCostPerHour: board.IdleCostPerHour,
		Holders:         []activity.Tenant{},
		HungHolders:     []int{},
		Nodes:           []FleetNode{},
	}

	allPools := map[string]bool{}
	var chosen []*host
	for _, h := range joinHosts(board, machines) {
		for _, name := range h.pools {
			allPools[name] = true
		}
		if pool == "" || slices.Contains(h.pools, pool) {
			h.shownPool = cmp.Or(pool, cmp.Or(h.pools...))
			chosen = append(chosen, h)
			m.Total.add(h)
		}
	}
	m.Pools = pageOf(slices.Sorted(maps.Keys(allPools)), Page{Limit: maxPools})
	m.NodeCount = len(chosen)

	slices.SortFunc(chosen, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.shownPool, b.shownPool), compareNumbered(a.name, b.name))
	})
	holderIndexes := map[holderID]*int{}
	for _, h := range pageOf(chosen, page) {
		m.addNode(h, holderIndexes)
	}
	return m
}

// hostSet is keyed by fleet.HostKey.
type hostSet map[string]*host

// get returns a host, which it adds if it is new. The first to name a host gives its spelling and model.
func (s hostSet) get(name, model string) *host {
	key := fleet.HostKey(name)
	if s[key] == nil {
		s[key] = &host{name: name, model: model}
	}
	return s[key]
}

// joinHosts returns every node that has a GPU or a fault.
func joinHosts(board *activity.Board, machines []fleet.NodeHistory) hostSet {
	hosts := hostSet{}
	for _, gpu := range board.GPUs {
		gpu.LiveUse = useWithInstances(&gpu)
		h := hosts.get(gpu.Node, orEmpty(gpu.Model))
		h.gpus = append(h.gpus, gpu)
	}
	for _, versions := range machines {
		node := versions[len(versions)-1]
		if node.GPUs() == 0 || !node.Span().Contains(fleet.At(board.Time)) {
			continue
		}
		h := hosts.get(node.Name, node.Devices[0].Model)
		h.pools = node.Pools
		h.listedGPUs = int(min(node.GPUs()/fleet.OneGPU, maxListedGPUs))
	}
	for _, fault := range board.NodeFaults {
		h := hosts.get(fault.Node, "")
		h.faults = append(h.faults, fault)
	}

	unknownGPU := activity.LiveGPU{LiveUse: activity.LiveUse{State: activity.Unknown.String()}}
	for key, h := range hosts {
		for len(h.gpus) < h.listedGPUs {
			h.gpus = append(h.gpus, unknownGPU)
		}
		if len(h.gpus) == 0 && len(h.faults) == 0 {
			delete(hosts, key)
		}
	}
	return hosts
}

// useWithInstances adds the holders of a GPU's MIG instances to its own. A GPU that is split has no
// utilisation of its own, so it takes the state of its busiest instance.
func useWithInstances(gpu *activity.LiveGPU) activity.LiveUse {
	use := gpu.LiveUse
	takesBusiest := gpu.Utilization == nil && gpu.State != activity.Gone.String()
	for _, instance := range gpu.Instances {
		use.Holders = append(slices.Clip(use.Holders), instance.Holders...)
		use.IsCounted = use.IsCounted || instance.IsCounted
		if !takesBusiest || instance.Utilization == nil {
			continue
		}
		if use.Utilization == nil || *instance.Utilization > *use.Utilization {
			use.State = instance.State
			use.Utilization = instance.Utilization
			use.IsHung = instance.IsHung
		}
	}
	return use
}

func (c *FleetCounts) add(h *host) {
	for i := range h.gpus {
		c.addGPU(&h.gpus[i])
	}
	// A fault that names a GPU by its bus address is of one of the node's GPUs, but it is not known which.
	faultyAddresses := map[string]bool{}
	for _, fault := range h.faults {
		if fault.GPU != "" {
			faultyAddresses[fault.GPU] = true
		}
	}
	c.Faulty += len(faultyAddresses)
}

func (c *FleetCounts) addGPU(gpu *activity.LiveGPU) {
	c.GPUs++
	isHeld := len(gpu.Holders) > 0
	if isHeld {
		c.Held++
	}
	if len(gpu.Faults) > 0 {
		c.Faulty++
	}
	switch gpu.State {
	case activity.Active.String():
		c.Active++
		if gpu.IsHung {
			c.Hung++
		}
	case activity.Idle.String():
		c.Idle++
		if isHeld {
			c.HeldIdle++
		}
	case activity.Gone.String():
		c.Lost++
	default:
		c.Unknown++
	}
}

type holderID struct{ name, rawID string }

// addNode adds a node to the map. holderIndexes has the index of each holder that is in m.Holders.
func (m *FleetMap) addNode(h *host, holderIndexes map[holderID]*int) {
	node := FleetNode{
		Name:        h.name,
		Pool:        h.shownPool,
		Model:       h.model,
		States:      []string{},
		Utilization: []*int{},
		Memory:      []*int{},
		Temperature: []*int{},
		Power:       []*int{},
		Holder:      []*int{},
		Faults:      []int{},
		NodeFaults:  []string{},
	}
	for _, fault := range h.faults {
		node.NodeFaults = append(node.NodeFaults, fault.Meaning)
	}
	for i := range h.gpus {
		gpu := &h.gpus[i]
		node.IsCounted = node.IsCounted || gpu.IsCounted
		node.States = append(node.States, gpu.State)
		node.Utilization = append(node.Utilization, rounded(gpu.Utilization))
		node.Memory = append(node.Memory, memoryPercent(gpu))
		node.Temperature = append(node.Temperature, rounded(gpu.Temperature))
		node.Power = append(node.Power, rounded(gpu.Power))
		node.Holder = append(node.Holder, m.addHolder(gpu, holderIndexes))
		node.Faults = append(node.Faults, len(gpu.Faults))
	}
	m.Nodes = append(m.Nodes, node)
}

// addHolder returns the index in m.Holders of a GPU's first holder, or nil if the GPU is not held.
func (m *FleetMap) addHolder(gpu *activity.LiveGPU, indexes map[holderID]*int) *int {
	if len(gpu.Holders) == 0 {
		return nil
	}
	holder := gpu.Holders[0]
	id := holderID{holder.Name, orEmpty(holder.RawID)}
	index := indexes[id]
	if index == nil {
		index = new(len(m.Holders))
		indexes[id] = index
		m.Holders = append(m.Holders, holder)
	}
	if gpu.IsHung && !slices.Contains(m.HungHolders, *index) {
		m.HungHolders = append(m.HungHolders, *index)
	}
	return index
}

func memoryPercent(gpu *activity.LiveGPU) *int {
	if gpu.MemoryUsed == nil || gpu.MemoryTotal == nil || *gpu.MemoryTotal <= 0 {
		return nil
	}
	percent := 100 * *gpu.MemoryUsed / *gpu.MemoryTotal
	return rounded(&percent)
}

func rounded(value *float64) *int {
	if value == nil {
		return nil
	}
	return new(int(math.Round(*value)))
}
