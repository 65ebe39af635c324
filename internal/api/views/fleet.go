// Package views reduces records and samples to what fits on a screen, so that no
// answer grows with the fleet or the run.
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
	// maxSilentGPUs bounds the cells that a node list alone can give one node.
	maxSilentGPUs = 64
)

// FleetMap is every GPU now, in few bytes. Its JSON is public.
type FleetMap struct {
	Time            time.Time         `json:"time"`
	Currency        *string           `json:"currency"`
	CostPerHour     *string           `json:"cost_per_hour" doc:"Of the GPUs that report and have a price, in all pools."`
	IdleCostPerHour *string           `json:"idle_cost_per_hour"`
	Total           FleetCounts       `json:"total" doc:"Of the pool, before offset and limit."`
	Pools           []string          `json:"pools" doc:"The first 200."`
	Holders         []activity.Tenant `json:"holders" doc:"Of the nodes that are listed."`
	HungHolders     []int             `json:"hung_holders" doc:"The places in holders of the jobs whose training run is stuck now."`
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
	Hung     int `json:"hung" doc:"Of the active, those whose job is stuck. They look busy."`
}

// FleetNode has one entry in each list for each GPU. One that only a node list knows is unknown.
type FleetNode struct {
	Name        string   `json:"name"`
	Pool        string   `json:"pool" doc:"The first of its pools, or the one that was asked for. Empty if it has none."`
	Model       string   `json:"model"`
	States      []string `json:"state" enum:"active,idle,unknown,lost"`
	Utilization []*int   `json:"utilization_percent"`
	Memory      []*int   `json:"memory_percent"`
	Temperature []*int   `json:"temperature_celsius"`
	Power       []*int   `json:"power_watts"`
	Holder      []*int   `json:"holder" doc:"The place of its first holder in holders."`
	Faults      []int    `json:"faults" doc:"How many still last."`
	NodeFaults  []string `json:"node_faults" doc:"What each fault means that still lasts, and is of none of these cells."`
	IsCounted   bool     `json:"holders_by_count" doc:"Its readings name no holders, so they were worked out from how many GPUs the scheduler says are held."`
}

// Page chooses a part of a list.
type Page struct{ Offset, Limit int }

// pageOf returns the part, which is never nil.
func pageOf[T any](list []T, page Page) []T {
	list = list[min(page.Offset, len(list)):]
	return append([]T{}, list[:min(page.Limit, len(list))]...)
}

// host is a node as its agent and its scheduler know it.
type host struct {
	name, model, pool string
	pools             []string
	listed            int
	gpus              []activity.LiveGPU
	faults            []activity.NodeFault
}

// MapFleet joins what GPUs report with the nodes that exist now. Pool "" is all.
func MapFleet(board *activity.Board, machines []fleet.Machine, pool string, page Page) *FleetMap {
	m := &FleetMap{
		Time: board.Time, Currency: board.Currency, CostPerHour: board.CostPerHour, IdleCostPerHour: board.IdleCostPerHour,
		Holders: []activity.Tenant{}, HungHolders: []int{}, Nodes: []FleetNode{},
	}
	pools := map[string]bool{}
	var chosen []*host
	for _, h := range hostsOf(board, machines) {
		for _, name := range h.pools {
			pools[name] = true
		}
		if pool == "" || slices.Contains(h.pools, pool) {
			h.pool = cmp.Or(pool, cmp.Or(h.pools...))
			chosen = append(chosen, h)
			m.Total.add(h)
		}
	}
	slices.SortFunc(chosen, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.pool, b.pool), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	m.Pools, m.NodeCount = pageOf(slices.Sorted(maps.Keys(pools)), Page{Limit: maxPools}), len(chosen)
	places := map[string]*int{}
	for _, h := range pageOf(chosen, page) {
		m.Nodes = append(m.Nodes, m.node(h, places))
	}
	return m
}

func hostsOf(board *activity.Board, machines []fleet.Machine) map[string]*host {
	hosts := map[string]*host{}
	for _, gpu := range board.GPUs {
		key := fleet.HostKey(gpu.Node)
		if hosts[key] == nil {
			hosts[key] = &host{name: gpu.Node, model: textOf(gpu.Model)}
		}
		gpu.LiveUse = wholeUse(gpu)
		hosts[key].gpus = append(hosts[key].gpus, gpu)
	}
	for _, machine := range machines {
		node := machine[len(machine)-1]
		if node.GPUs() == 0 || !node.Span().Contains(fleet.At(board.Time)) {
			continue
		}
		key := fleet.HostKey(node.Name)
		if hosts[key] == nil {
			hosts[key] = &host{name: node.Name, model: node.Devices[0].Model}
		}
		hosts[key].pools, hosts[key].listed = node.Pools, int(min(node.GPUs()/fleet.OneGPU, maxSilentGPUs))
	}
	for _, fault := range board.NodeFaults {
		key := fleet.HostKey(fault.Node)
		if hosts[key] == nil {
			hosts[key] = &host{name: fault.Node}
		}
		hosts[key].faults = append(hosts[key].faults, fault)
	}
	for _, h := range hosts {
		for len(h.gpus) < h.listed {
			h.gpus = append(h.gpus, activity.LiveGPU{LiveUse: activity.LiveUse{State: activity.Unknown.String()}})
		}
	}
	maps.DeleteFunc(hosts, func(_ string, h *host) bool { return len(h.gpus)+len(h.faults) == 0 })
	return hosts
}

// wholeUse lets the busiest instance speak for a GPU that is split, which has no utilisation of its own.
func wholeUse(gpu activity.LiveGPU) activity.LiveUse {
	use := gpu.LiveUse
	for _, instance := range gpu.Instances {
		use.Holders = append(slices.Clip(use.Holders), instance.Holders...)
		use.IsCounted = use.IsCounted || instance.IsCounted
		if gpu.Utilization == nil && gpu.State != activity.Gone.String() && instance.Utilization != nil &&
			(use.Utilization == nil || *instance.Utilization > *use.Utilization) {
			use.State, use.Utilization, use.IsHung = instance.State, instance.Utilization, instance.IsHung
		}
	}
	return use
}

func (c *FleetCounts) add(h *host) {
	for _, gpu := range h.gpus {
		c.GPUs++
		switch gpu.State {
		case activity.Active.String():
			c.Active++
			if gpu.IsHung {
				c.Hung++
			}
		case activity.Idle.String():
			c.Idle++
			c.HeldIdle += min(len(gpu.Holders), 1)
		case activity.Gone.String():
			c.Lost++
		default:
			c.Unknown++
		}
		c.Held += min(len(gpu.Holders), 1)
		c.Faulty += min(len(gpu.Faults), 1)
	}
	// A GPU that a fault names by its bus address is one of those that report, but it is not known which.
	unplaced := map[string]bool{}
	for _, fault := range h.faults {
		if fault.GPU != "" {
			unplaced[fault.GPU] = true
		}
	}
	c.Faulty += len(unplaced)
}

func (m *FleetMap) node(h *host, places map[string]*int) FleetNode {
	n := FleetNode{
		Name: h.name, Pool: h.pool, Model: h.model, States: []string{}, Utilization: []*int{}, Memory: []*int{},
		Temperature: []*int{}, Power: []*int{}, Holder: []*int{}, Faults: []int{}, NodeFaults: []string{},
	}
	for _, fault := range h.faults {
		n.NodeFaults = append(n.NodeFaults, fault.Meaning)
	}
	for _, gpu := range h.gpus {
		n.IsCounted = n.IsCounted || gpu.IsCounted
		var memory, holder *int
		if gpu.MemoryUsed != nil && gpu.MemoryTotal != nil && *gpu.MemoryTotal > 0 {
			memory = whole(new(100 * *gpu.MemoryUsed / *gpu.MemoryTotal))
		}
		if len(gpu.Holders) > 0 {
			first := gpu.Holders[0]
			key := first.Name + "\x00" + textOf(first.RawID)
			if places[key] == nil {
				places[key], m.Holders = new(len(m.Holders)), append(m.Holders, first)
			}
			holder = places[key]
			if gpu.IsHung && !slices.Contains(m.HungHolders, *holder) {
				m.HungHolders = append(m.HungHolders, *holder)
			}
		}
		n.States, n.Holder, n.Faults = append(n.States, gpu.State), append(n.Holder, holder), append(n.Faults, len(gpu.Faults))
		n.Utilization, n.Memory = append(n.Utilization, whole(gpu.Utilization)), append(n.Memory, memory)
		n.Temperature, n.Power = append(n.Temperature, whole(gpu.Temperature)), append(n.Power, whole(gpu.Power))
	}
	return n
}

func whole(value *float64) *int {
	if value == nil {
		return nil
	}
	return new(int(math.Round(*value)))
}

func textOf(text *string) string { return *cmp.Or(text, new("")) }
