package kube

import (
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// pastNode is one that had GPUs.
type pastNode struct {
	labels map[string]scalar
	seen   fleet.Span
	// changes are the values that each reading took, by when.
	changes map[reading]map[fleet.Time]float64
	latest  map[reading]float64
}

type reading struct{ metric, resource string }

const (
	capacityMetric    = "kube_node_status_capacity"
	allocatableMetric = "kube_node_status_allocatable"
	cordonMetric      = "kube_node_spec_unschedulable"
	readyMetric       = "kube_node_status_condition"
)

func (q *questions) readNodes() {
	sighted := false
	for _, ask := range [...][2]string{{capacityMetric, gpuResources}, {allocatableMetric, gpuResources}, {cordonMetric, ""}, {readyMetric, `condition="Ready",status="true"`}} {
		q.samples(ask[0], ask[1], func(s series, at fleet.Time, value float64) {
			n, key := q.nodes[s.own("node")], reading{ask[0], resourceName(s)}
			if n == nil && ask[0] == capacityMetric && value > 0 {
				n = &pastNode{seen: fleet.Span{From: at, To: at}, changes: map[reading]map[fleet.Time]float64{}, latest: map[reading]float64{}}
				q.nodes[s.own("node")] = n
			} else if n == nil {
				return
			}
			if sighted, n.seen.To = true, max(n.seen.To, at); n.changes[key] == nil {
				n.changes[key] = map[fleet.Time]float64{at: value}
			} else if n.latest[key] != value {
				n.changes[key][at] = value
			}
			n.latest[key] = value
		})
		if !sighted {
			return
		}
	}
	q.each("kube_node_labels", "", func(s series, _ float64) {
		if n := q.nodes[s.own("node")]; n != nil {
			s.withPrefix("label_", &n.labels)
		}
	})
}

func (h *History) versionsOf(name string, n *pastNode) (versions []fleet.Node) {
	var times []fleet.Time
	for _, changes := range n.changes {
		times = slices.AppendSeq(times, maps.Keys(changes))
	}
	slices.Sort(times)
	o := new(object)
	o.Metadata.Name, o.Metadata.Labels, o.Status.Capacity, o.Status.Allocatable = scalar(name), n.labels, map[string]scalar{}, map[string]scalar{}
	var latest *fleet.Node
	for _, at := range slices.Compact(times) {
		for key, changes := range n.changes {
			switch value, changed := changes[at]; {
			case !changed:
			case key.metric == capacityMetric:
				o.Status.Capacity[key.resource] = amountOf(value)
			case key.metric == allocatableMetric:
				o.Status.Allocatable[key.resource] = amountOf(value)
			case key.metric == cordonMetric:
				o.Spec.Unschedulable = map[bool]scalar{true: "true"}[value == 1]
			default:
				o.Status.Conditions = conditions{{Type: "Ready", Status: map[bool]scalar{true: "True"}[value == 1]}}
			}
		}
		version, err := h.reader.nodeOf(o)
		if keepLostGPUs(&version, latest); err != nil || version.GPUs() == 0 {
			continue
		}
		version.Cluster, version.From, version.Observed, version.Estimated = h.reader.options.Cluster, at, n.seen.To, true
		if version.Unavailable > 0 {
			version.UnavailableSince = at
		}
		if latest == nil || !latest.SameHardware(&version) || latest.Unavailable != version.Unavailable {
			versions, latest = append(versions, version), &version
		}
	}
	if latest != nil && latest.Devices[0].Model == "" {
		h.warnings["Some nodes have no GPU model or pool, since kube-state-metrics leaves labels out unless they are on its --metric-labels-allowlist. Price their GPUs with a rate for any model."] = true
	}
	if latest != nil && n.seen.To < h.horizon.Add(-goneAfter) {
		versions[len(versions)-1].To = n.seen.To
	}
	return versions
}
