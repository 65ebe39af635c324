package slurm

import (
	"errors"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// nodeFacts is what one entry of a node list says.
type nodeFacts struct {
	line              int
	gres, tres, state string
	partitions        []string
	since             fleet.Time // when the state was set
	unnamed           bool
}

// nodeList gathers nodes, each once however many partitions list it.
type nodeList struct {
	out    *source.Result
	index  map[string]int
	listed int // names, repeats included
}

// maxListed bounds what a few short host lists can expand to.
const maxListed = 500_000

func newNodeList(out *source.Result) *nodeList {
	return &nodeList{out: out, index: map[string]int{}}
}

func (l *nodeList) add(names []string, facts nodeFacts) error {
	if len(names) == 0 || names[0] == "" {
		return errors.New("the node has no name")
	}
	if l.listed += len(names); l.listed > maxListed {
		return l.out.Errorf(facts.line, "the list names more than 500,000 nodes")
	}
	model, err := l.describe(facts)
	if err != nil {
		return err
	}
	for _, name := range names {
		at, known := l.index[name]
		if !known {
			at, model.Name = len(l.out.Records.Nodes), name
			l.index[name], l.out.Records.Nodes = at, append(l.out.Records.Nodes, model)
		}
		node := &l.out.Records.Nodes[at]
		for _, partition := range facts.partitions {
			partition = strings.TrimSuffix(partition, "*") // marks the default one
			if place, found := slices.BinarySearch(node.Pools, partition); !found && partition != "" {
				node.Pools = slices.Insert(node.Pools, place, partition)
			}
		}
	}
	return nil
}

func (l *nodeList) describe(facts nodeFacts) (fleet.Node, error) {
	node := fleet.NewNode("")
	gres, errGRES := parseResources(facts.gres)
	tres, errTRES := parseResources(facts.tres)
	if err := errors.Join(errGRES, errTRES); err != nil {
		return node, err
	}
	node.Unnamed, node.Devices = facts.unnamed, devicesOf(gres, "gpu", false)
	tracked := fleet.Node{Devices: devicesOf(tres, "gpu", true)}
	if tracked.GPUs() > 0 && tracked.GPUs() != node.GPUs() {
		l.out.Remark(facts.line, "Gres and CfgTRES disagree on the number of GPUs; Gres is used where it lists any")
		if node.GPUs() == 0 {
			node.Devices = tracked.Devices
		}
	}
	for _, r := range gres {
		if r.name != "gpu" && r.count > 0 {
			if node.Slices == nil {
				node.Slices = map[string]int64{}
			}
			node.Slices[r.name] = min(node.Slices[r.name]+r.count, maxCount)
		}
	}
	state := strings.ToLower(facts.state)
	if strings.HasPrefix(state, "fut") {
		node.Devices = nil // not installed yet
	}
	node.Cards = cardsOf(node.Devices)
	node.PoweredDown = PoweredDown(state)
	if OutOfService(state) && !node.PoweredDown {
		node.Unavailable, node.UnavailableSince = node.GPUs(), facts.since
	}
	return node, fleet.CheckDevices(node.Devices)
}

// OutOfService reports whether no job can start on a node in this state.
// A final * is a node that does not respond, and $ one in maintenance.
func OutOfService(state string) bool {
	for word := range strings.SplitSeq(strings.ToLower(state), "+") {
		if strings.ContainsAny(word, "*$") || slices.ContainsFunc(outOfServicePrefixes, func(prefix string) bool { return strings.HasPrefix(word, prefix) }) {
			return true
		}
	}
	return false
}

var outOfServicePrefixes = []string{"down", "drain", "drng", "fail", "maint", "inval", "unk", "error", "not_resp", "no_resp"}

// PoweredDown reports whether a node in this state is switched off or, in a cloud, does not exist.
// sinfo marks that with a final ~, and Slurm before 21.08 called it POWER.
func PoweredDown(state string) bool {
	for word := range strings.SplitSeq(strings.ToLower(state), "+") {
		if strings.Contains(word, "~") || word == "power" || word == "powered_down" {
			return true
		}
	}
	return false
}

// cardsOf returns the fewest cards that a node's GPUs can be on, or 0 if none is a MIG slice.
func cardsOf(devices []fleet.Device) fleet.Share {
	var whole, sliced, needed fleet.Share
	roundUp := func(s fleet.Share) fleet.Share { return (s + fleet.OneGPU - 1) / fleet.OneGPU * fleet.OneGPU }
	for _, device := range devices {
		model, profile := fleet.SplitMIG(device.Model)
		perCard := fleet.MIGSlicesPerCard(model, profile)
		if perCard == 0 {
			whole += device.Count
			continue
		}
		fraction, _ := fleet.MIGFraction(model, profile)
		sliced += fraction.Of(device.Count)
		needed = max(needed, device.Count/fleet.Share(perCard))
	}
	if sliced == 0 {
		return 0
	}
	return whole + roundUp(max(sliced, needed))
}
