package kube

import (
	"maps"

	"github.com/gputally/gputally/internal/model/fleet"
)

// node is what is kept of one; From is when it was made.
type node struct {
	fleet.Node
	down bool
	// readied is when its readiness last changed.
	readied fleet.Time
}

func (r *Reader) watchedNode(o *object) *node {
	described, err := r.nodeOf(o)
	if err != nil {
		if o.Metadata.Name != "" { // a bookmark has none
			r.remark("node " + string(o.Metadata.Name) + " is left out: " + err.Error())
		}
		return nil
	}
	ready, _ := o.condition("Ready")
	return &node{described, o.outOfService(), r.time("", ready.LastTransitionTime)}
}

func (f *follower) updateNodes() {
	first := f.nodes.firstListed()
	for _, e := range f.nodes.changes() {
		switch delete(f.resliced, e.key); {
		case e.gone && e.exact:
			f.log.RemoveNode(e.key, e.changed, false)
		case e.gone:
			f.log.RemoveNode(e.key, f.log.Seen(), true)
		default:
			f.putNode(e.value, e.changed, e.exact)
		}
	}
	for name := range f.resliced {
		if e := f.nodes.entries[name]; e != nil && !e.gone {
			f.putNode(e.value, f.log.Time(), true)
		}
	}
	if clear(f.resliced); first {
		for name := range f.log.Nodes() {
			if f.nodes.get(name) == nil {
				f.log.RemoveNode(name, f.log.Seen(), true)
			}
		}
	}
}

// putNode reports how a node is, which we learnt at some time.
func (f *follower) putNode(n *node, learnt fleet.Time, exact bool) {
	version, latest := n.Node, f.log.Node(n.Name)
	if latest != nil && n.From > latest.From && latest.From.Known() && !exact {
		f.log.RemoveNode(n.Name, min(f.log.Seen(), n.From), true) // another has its name now
		latest = nil
	}
	if device := f.catalog.installed[n.Name]; len(version.Devices) == 0 && device.Count > 0 {
		version.Devices = []fleet.Device{device}
	}
	keepLostGPUs(&version, latest)
	if n.down {
		version.Unavailable = version.GPUs()
	}
	switch {
	case latest == nil && version.GPUs() == 0:
		return
	case latest == nil && !exact:
		// It is taken to have had its GPUs since it was made, unless the books know better.
		version.Observed, version.From = n.From, max(n.From, f.log.LeftAt(n.Name))
		if version.Unavailable > 0 && !version.UnavailableSince.Known() {
			version.UnavailableSince = learnt
		}
		f.log.AddNode(version)
		version.From, version.Observed = max(learnt, version.From+1), max(learnt, version.From+1)
		f.log.AddNode(version)
		return
	}
	version.From, version.Estimated = learnt, !exact
	const justMade = 5 * fleet.Second
	switch {
	case latest == nil && learnt.Sub(n.From) < justMade:
		version.From = n.From
	case latest == nil || !latest.SameHardware(&version):
	case n.down && n.UnavailableSince > latest.From:
		version.From, version.Estimated = n.UnavailableSince, false
	case !n.down && n.readied > latest.From && latest.Unavailable == latest.GPUs():
		version.From, version.Estimated = n.readied, false
	}
	f.log.PutNode(version)
}

// keepLostGPUs counts those that a node no longer offers as out of service: its device
// plugin drops a broken GPU, and all of them while it restarts.
func keepLostGPUs(version, latest *fleet.Node) {
	if latest == nil || version.GPUs() >= latest.GPUs() {
		return
	}
	if version.GPUs() == 0 {
		version.Unit = latest.Unit
		version.Replicas = latest.Replicas
		version.VRAM = latest.VRAM
	} else if version.Unit != latest.Unit || version.Devices[0].Model != latest.Devices[0].Model || replicas(version) != replicas(latest) {
		return // it was set up anew
	}
	version.Unavailable += latest.GPUs() - version.GPUs()
	version.Devices, version.Slices = latest.Devices, maps.Clone(latest.Slices)
}

func replicas(n *fleet.Node) int64 {
	return n.Slices[fleet.SliceShared] * int64(fleet.OneGPU) / int64(n.GPUs())
}
