package kube

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/fleet"
)

func (r *Reader) readNode(o *object) error {
	node, err := r.nodeOf(o)
	if err == nil {
		r.out.Records.Nodes = append(r.out.Records.Nodes, node)
	}
	return err
}

func (r *Reader) nodeOf(o *object) (fleet.Node, error) {
	labels := o.Metadata.Labels
	if o.Metadata.Name == "" {
		return fleet.Node{}, errors.New("the node has no name")
	}
	node := fleet.NewNode(string(o.Metadata.Name))
	if pool := firstOf(labels, poolLabels...); pool != "" {
		node.Pools = []string{pool}
	}
	installed, healthy := counts{}, counts{}
	ignore := func(string) {}
	if err := cmp.Or(installed.add(o.Status.Capacity, ignore), healthy.add(o.Status.Allocatable, ignore)); err != nil {
		return node, err
	}
	if len(o.Status.Capacity) == 0 {
		installed = healthy
	} else if len(o.Status.Allocatable) == 0 {
		healthy = installed
	}

	var s sharing
	s.model, node.Unit = productModel(labels)
	s.replicas, _ = strconv.ParseInt(firstOf(labels, "nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"), 10, 32)
	if s.replicas = max(s.replicas, 1); s.replicas > 1 && installed[fleet.SliceShared] == 0 {
		node.Unit = cmp.Or(node.Unit, fleet.SliceShared)
	}
	s.unit = node.Unit
	// A card is there whole, however little of it is cut into slices.
	gpus := (s.gpus(installed) + fleet.OneGPU - 1) / fleet.OneGPU * fleet.OneGPU
	if gpus > 0 {
		node.Devices = []fleet.Device{{Model: s.model, Count: gpus}}
		if s.replicas > 1 {
			node.Slices = map[string]int64{fleet.SliceShared: min(int64(gpus/fleet.OneGPU)*s.replicas, int64(fleet.MaxShare/fleet.OneGPU))}
		}
	}
	node.Unavailable = max(0, s.gpus(installed)-s.gpus(healthy))
	r.setNodeTimes(o, &node)
	return node, cmp.Or(r.err, fleet.CheckDevices(node.Devices))
}

// sharing is how a node offers its cards.
type sharing struct {
	model, unit string
	replicas    int64
}

// gpus turns the resources that a node offers into the cards behind them.
func (s sharing) gpus(offered counts) fleet.Share {
	var total fleet.Share
	for slice, count := range offered {
		slice = cmp.Or(slice, s.unit)
		if fraction, isMIG := fleet.MIGFraction(s.model, slice); isMIG {
			count = fraction.Of(count)
		} else if slice == fleet.SliceShared {
			count /= fleet.Share(s.replicas)
		}
		total += count
	}
	return total
}

func (o *object) cordoned() bool { return strings.EqualFold(string(o.Spec.Unschedulable), "true") }

func (o *object) outOfService() bool {
	ready, isReady := o.condition("Ready")
	return ready.Type != "" && !isReady || o.cordoned()
}

func (r *Reader) setNodeTimes(o *object, node *fleet.Node) {
	node.From = r.time("creationTimestamp", o.Metadata.CreationTimestamp)
	ready, isReady := o.condition("Ready")
	r.time("lastHeartbeatTime", ready.LastHeartbeatTime)
	changed := r.time("lastTransitionTime", ready.LastTransitionTime)
	if ready.Type != "" && !isReady {
		node.UnavailableSince = changed
	}
	if o.outOfService() {
		node.Unavailable = node.GPUs()
	}
	if o.cordoned() {
		for _, taint := range o.Spec.Taints {
			if taint.Key == "node.kubernetes.io/unschedulable" {
				node.UnavailableSince = fleet.Earliest(node.UnavailableSince, r.time("timeAdded", taint.TimeAdded))
			}
		}
	}
}
