package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// place is where GPU time is spent; "" is not known.
type place struct{ model, node, pool string }

func (p place) value(key Key) string {
	switch key {
	case Model:
		return p.model
	case Node:
		return p.node
	case Pool:
		return p.pool
	}
	return ""
}

// hold is what an attempt holds of one kind of device in one place. The
// attempt gives its start and end.
type hold struct {
	place
	machine *machine // nil if the node is not in the inventory
	slice   string
	units   fleet.Share // GPUs or slices, as granted
	share   fleet.Share // the GPUs that they come to
	unsized bool        // a slice of unknown size, so share is 0
	// doubt is why no price may be applied to a shared card. Its share is then the most that it could be.
	doubt string
	// ofOwnCard is set if each unit is on a device of its own, however small its share.
	ofOwnCard bool
}

// placer works out holds from what records say, and from what the node lists
// and the price book add.
type placer struct {
	inventory *inventory
	book      *pricing.Book
	// perNode is false when nothing depends on which nodes a job ran on.
	perNode bool
}

type host struct {
	name    string
	machine *machine
	node    *fleet.Node
}

func (p *placer) holds(a *fleet.Attempt, cluster string) []hold {
	hosts := []host{{}}
	if p.perNode && a.Nodes != "" {
		names, err := fleet.ExpandHosts(a.Nodes)
		if err != nil || len(names) == 0 {
			names = []string{a.Nodes}
		}
		hosts = make([]host, len(names))
		for i, name := range names {
			if hosts[i] = (host{name: name, machine: p.inventory.find(cluster, name)}); hosts[i].machine != nil {
				hosts[i].node = hosts[i].machine.at(a.Start)
			}
		}
	}
	var holds []hold
	given := make([]fleet.Share, len(hosts))
	// Typed devices go first, since they can only be where their model is.
	for _, device := range slices.Backward(a.Devices) {
		for i, units := range spread(device, hosts, given) {
			if units > 0 {
				holds = append(holds, p.hold(a.Pool, device, units, hosts[i]))
			}
		}
	}
	return holds
}

// spread divides a device among hosts. Slurm records only a job's total, so
// this takes the likeliest layout: even, in whole GPUs, within each node's size.
func spread(device fleet.Device, hosts []host, given []fleet.Share) []fleet.Share {
	shares := make([]fleet.Share, len(hosts))
	if len(hosts) == 1 {
		shares[0] = device.Count
		return shares
	}
	order := make([]int, len(hosts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(given[i], given[j]) })

	left := device.Count
	for _, withinSize := range [...]bool{true, false} {
		room := func(i int) fleet.Share {
			if withinSize {
				return roomFor(device, hosts[i].node, shares[i], given[i])
			}
			return fleet.MaxShare
		}
		for open := slices.Clone(order); left > 0; {
			if open = slices.DeleteFunc(open, func(i int) bool { return room(i) <= 0 }); len(open) == 0 {
				break
			}
			each := left / fleet.Share(len(open))
			if device.Count%fleet.OneGPU == 0 {
				each = max(each-each%fleet.OneGPU, fleet.OneGPU)
			}
			for _, i := range open {
				take := min(max(each, 1), room(i), left)
				shares[i], given[i], left = shares[i]+take, given[i]+take, left-take
			}
		}
	}
	return shares
}

// roomFor is how much more of device fits on a node on which the job has some
// of it already, and some GPUs in all.
func roomFor(device fleet.Device, node *fleet.Node, ofDevice, inAll fleet.Share) fleet.Share {
	if node == nil || device.Slice != "" || node.Unit != "" {
		return fleet.MaxShare
	}
	var matching fleet.Share
	for _, installed := range node.Devices {
		if device.Model == "" || installed.Model == "" || strings.EqualFold(installed.Model, device.Model) {
			matching += installed.Count
		}
	}
	return min(matching-ofDevice, node.GPUs()-inAll)
}

func (p *placer) hold(pool string, device fleet.Device, units fleet.Share, on host) hold {
	h := hold{place: place{device.Model, on.name, pool}, machine: on.machine, slice: device.Slice, units: units}
	if node := on.node; node != nil {
		h.model, h.slice = cmp.Or(h.model, onlyModel(node)), cmp.Or(h.slice, node.Unit)
		if h.pool == "" && len(node.Pools) == 1 {
			h.pool = node.Pools[0]
		}
	}
	h.model = cmp.Or(h.model, p.book.ModelOf(h.pool))
	p.size(&h, on.node)
	return h
}
