package kube

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// pastPod is one that had GPUs.
type pastPod struct {
	namespace, name, node, phase, qos string
	labels, annotations               map[string]scalar
	containers                        map[string]*pastContainer
	owner                             ref
	seen                              fleet.Span
	// All but the last are the pod's own. placed is the first sample that names a node.
	created, scheduled, started, ran, completed, over, placed fleet.Time
}

type pastContainer struct {
	container
	init bool
}

func (q *questions) sight(s series, at fleet.Time) *pastPod {
	uid := s["uid"]
	if uid == "" {
		q.warnings["Pods are left out because kube-state-metrics does not give their uid; it does from version 2.1."] = true
		return nil
	}
	p := q.pods[uid]
	if p == nil {
		none := fleet.NoTime
		p = &pastPod{namespace: s.own("namespace"), name: s.own("pod"), containers: map[string]*pastContainer{}, seen: fleet.Span{From: at, To: at}}
		p.created, p.scheduled, p.started, p.ran, p.completed, p.over, p.placed = none, none, none, none, none, none, none
		q.pods[uid] = p
	}
	p.seen = fleet.Span{From: min(p.seen.From, at), To: max(p.seen.To, at)}
	return p
}

func (q *questions) readPods() {
	sighted := false
	for metric, init := range map[string]bool{"kube_pod_container_resource_limits": false, "kube_pod_init_container_resource_limits": true} {
		q.samples(metric, gpuResources, func(s series, at fleet.Time, value float64) {
			p, name := q.sight(s, at), s.own("container")
			if p == nil {
				return
			}
			if sighted = true; p.containers[name] == nil {
				p.containers[name] = &pastContainer{init: init}
				p.containers[name].Resources.Limits = map[string]scalar{}
			}
			if limits := p.containers[name].Resources.Limits; limits[resourceName(s)] == "" {
				limits[resourceName(s)] = amountOf(value)
			}
		})
	}
	for _, annotation := range [...]string{"tensor_fusion_ai_tflops_request", "tensor_fusion_ai_vram_request", indexAnnotation, "gpu_fraction", "gpu_memory"} {
		q.samples("kube_pod_annotations", `annotation_`+annotation+`!=""`, func(s series, at fleet.Time, _ float64) { sighted = q.sight(s, at) != nil || sighted })
	}
	if sighted {
		q.describePods()
	}
}

// describePods asks about all pods, since PromQL has no cheap way to choose those with GPUs.
func (q *questions) describePods() {
	ofPod := func(visit func(*pastPod, series, float64)) func(series, float64) {
		return func(s series, value float64) {
			if p := q.pods[s["uid"]]; p != nil {
				visit(p, s, value)
			}
		}
	}
	for metric, field := range map[string]func(*pastPod) *fleet.Time{
		"kube_pod_created":                 func(p *pastPod) *fleet.Time { return &p.created },
		"kube_pod_status_scheduled_time":   func(p *pastPod) *fleet.Time { return &p.scheduled },
		"kube_pod_start_time":              func(p *pastPod) *fleet.Time { return &p.started },
		"kube_pod_container_state_started": func(p *pastPod) *fleet.Time { return &p.ran },
		"kube_pod_completion_time":         func(p *pastPod) *fleet.Time { return &p.completed },
	} {
		q.each(metric, "", ofPod(func(p *pastPod, _ series, value float64) { *field(p) = fleet.Earliest(*field(p), secondsAt(value)) }))
	}
	// A pod that is over keeps its series until it is deleted, and one that was evicted has no completion time.
	q.least("timestamp(kube_pod_status_phase{%s} == 1)[%s:1m]", `phase=~"Succeeded|Failed"`, ofPod(func(p *pastPod, s series, value float64) {
		p.phase, p.over = s["phase"], fleet.Earliest(p.over, secondsAt(value))
	}))
	// Only this metric is sure to have the pod's node: a scrape may add its own under that name.
	q.least("timestamp(kube_pod_info{%s})[%s:1m]", `host_ip!=""`, ofPod(func(p *pastPod, s series, value float64) {
		p.node, p.placed = s.own("node"), fleet.Earliest(p.placed, secondsAt(value))
	}))
	q.each("kube_pod_info", `host_ip=""`, ofPod(func(p *pastPod, s series, _ float64) { p.node = cmp.Or(p.node, s.own("node")) }))
	q.each("kube_pod_labels", "", ofPod(func(p *pastPod, s series, _ float64) { s.withPrefix("label_", &p.labels) }))
	q.each("kube_pod_annotations", "", ofPod(func(p *pastPod, s series, _ float64) { s.withPrefix("annotation_", &p.annotations) }))
	q.each("kube_pod_status_qos_class", "", ofPod(func(p *pastPod, s series, value float64) {
		if value == 1 {
			p.qos = s["qos_class"]
		}
	}))
	q.each("kube_pod_init_container_info", `restart_policy="Always"`, ofPod(func(p *pastPod, s series, _ float64) {
		if c := p.containers[s.own("container")]; c != nil {
			c.init = false // a sidecar adds up like a container
		}
	}))
	const controllers = `owner_is_controller="true"`
	ownerIn := func(s series) ref { return ref{kind: s["owner_kind"], name: s["owner_name"]} }
	q.each("kube_pod_owner", controllers, ofPod(func(p *pastPod, s series, _ float64) { p.owner = ownerIn(s) }))
	q.each("kube_replicaset_owner", controllers, func(s series, _ float64) {
		q.parents[[3]string{s.own("namespace"), "ReplicaSet", s["replicaset"]}] = ownerIn(s)
	})
	q.each("kube_job_owner", controllers+`,owner_kind!="CronJob"`, func(s series, _ float64) {
		q.parents[[3]string{s.own("namespace"), "Job", s["job_name"]}] = ownerIn(s)
	})
}

func (p *pastPod) object(uid string) *object {
	o := new(object)
	o.Metadata.UID, o.Metadata.Namespace, o.Metadata.Name = scalar(uid), scalar(p.namespace), scalar(p.name)
	o.Metadata.Labels, o.Metadata.Annotations = p.labels, p.annotations
	o.Spec.NodeName, o.Status.Phase, o.Status.QoSClass = scalar(p.node), scalar(cmp.Or(p.phase, "Unknown")), scalar(p.qos)
	for _, name := range slices.Sorted(maps.Keys(p.containers)) {
		if c := p.containers[name]; c.init {
			o.Spec.InitContainers = append(o.Spec.InitContainers, c.container)
		} else {
			o.Spec.Containers = append(o.Spec.Containers, c.container)
		}
	}
	return o
}

func (h *History) attemptOf(uid string, p *pastPod) *fleet.Attempt {
	o, r := p.object(uid), h.reader
	grant, indexes, err := podGrant(o)
	if err != nil {
		r.remark("the bill may be low: " + o.path() + " is not billed, because " + err.Error())
	}
	if err != nil || len(grant.Devices) == 0 {
		return nil
	}
	a := namedAttempt(o)
	a.Owner, a.Class = r.followedTags(o, fleet.SourceStateMetrics)
	a.Grant, a.Course = r.shared.Grant(grant), fleet.NewCourse()
	a.Submit, a.Start, a.Running, a.Observed = p.created, fleet.Earliest(p.scheduled, p.started, p.ran), p.ran, p.seen.To
	if !a.Start.Known() && p.placed.Known() {
		a.Start = min(p.placed, p.seen.To)
	}
	a.Course.Early[fleet.Received], a.Course.Early[fleet.Submitted] = p.created, p.created
	if a.Course.Group = (fleet.JobGroup{ID: uid, Kind: "Pod", Name: a.Alias}); p.owner.name != "" && p.owner.kind != "Node" {
		top := cmp.Or(h.parents[[3]string{p.namespace, p.owner.kind, p.owner.name}], p.owner)
		a.Course.Group = fleet.JobGroup{ID: top.kind + "/" + p.namespace + "/" + top.name, Kind: top.kind, Name: p.namespace + "/" + top.name}
	}
	if len(indexes) > 0 {
		a.Course.Indexes = []fleet.Indexes{{Nodes: a.Nodes, IDs: indexes}}
	}
	switch {
	case p.over.Known() && p.completed.Known():
		a.Status, a.End = fleet.Estimated, p.completed
	case p.over.Known() || p.seen.To < h.horizon.Add(-goneAfter):
		a.Status, a.End = fleet.Estimated, fleet.Earliest(p.over, p.seen.To)
	case a.Start.Known():
		// It may still run, so it stays open; but it counts only as far as it was seen.
		a.Elapsed = max(0, p.seen.To.Sub(a.Start))
	default:
		return nil // whether it still waits, only a watch can say
	}
	if a.Status != fleet.Open {
		a.End = max(a.End, a.Start)
	}
	return &a
}
