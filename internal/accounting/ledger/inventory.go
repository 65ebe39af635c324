package ledger

import (
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// inventory finds the machines that attempts name.
type inventory struct {
	machines []*machine
	byName   map[string][]*machine
	// pooled is set when some machines have no name, so a host that is not
	// found may be one of them.
	pooled bool
	// refits are when some machine's hardware changed, in order.
	refits []fleet.Time
}

// machine is a node's history and the holds that were placed on it.
type machine struct {
	versions fleet.Machine
	demand   []held
}

func newInventory(machines []fleet.Machine) *inventory {
	inv := &inventory{byName: map[string][]*machine{}}
	for _, versions := range machines {
		m := &machine{versions: versions}
		inv.machines = append(inv.machines, m)
		for i := 1; i < len(versions); i++ {
			if !versions[i].SameHardware(&versions[i-1]) {
				inv.refits = append(inv.refits, versions[i].From)
			}
		}
		if versions[0].Unnamed {
			inv.pooled = true
			continue
		}
		name := fleet.Fold(versions[0].Name)
		inv.byName[name] = append(inv.byName[name], m)
	}
	slices.Sort(inv.refits)
	return inv
}

// eraOf is the same for two instants at which a job would have got the same hardware.
func (inv *inventory) eraOf(t fleet.Time) int32 {
	era, _ := slices.BinarySearch(inv.refits, t+1)
	return int32(era)
}

// find returns the machine that a job of cluster means by host, or nil. Node
// lists seldom name their cluster, and nor do some job files.
func (inv *inventory) find(cluster, host string) *machine {
	named := inv.byName[fleet.Fold(host)]
	for _, wanted := range [...]string{cluster, ""} {
		if at := slices.IndexFunc(named, func(m *machine) bool { return m.versions[0].Cluster == wanted }); at >= 0 {
			return named[at]
		}
	}
	if cluster == "" && len(named) == 1 {
		return named[0]
	}
	return nil
}

// at returns the version in force at t, or the nearest to it.
func (m *machine) at(t fleet.Time) *fleet.Node {
	for i := len(m.versions) - 1; i > 0; i-- {
		if m.versions[i].From <= t {
			return &m.versions[i]
		}
	}
	return &m.versions[0]
}

// onlyModel returns the model of all the GPUs of node, or "".
func onlyModel(node *fleet.Node) string {
	model := ""
	for i, device := range node.Devices {
		if i > 0 && device.Model != model {
			return ""
		}
		model = device.Model
	}
	return model
}
