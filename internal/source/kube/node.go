package kube

import (
	"cmp"
	"errors"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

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

	if cards := registeredCards(o.Metadata.Annotations); len(cards) > 0 {
		describeRegistered(&node, labels, cards)
	} else {
		describeOffered(&node, labels, installed, healthy)
	}
	// Those that are missing or malformed stay unknown.
	node.Memory, _ = quantity("", o.Status.Capacity["memory"], 1)
	node.Disk, _ = quantity("", o.Status.Capacity["ephemeral-storage"], 1)
	r.setNodeTimes(o, &node)
	return node, cmp.Or(r.err, fleet.CheckDevices(node.Devices))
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
