package kube

import (
	"cmp"
	"path"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/kubeapi"
)

// ownerResources are watched for their own owners, and for when a job was asked for.
// A pod that some other kind owns is grouped under that.
var ownerResources = []kubeapi.Resource{
	{Group: "batch", Name: "jobs", Versions: []string{"v1"}},
	{Group: "apps", Name: "replicasets", Versions: []string{"v1"}},
	{Group: "jobset.x-k8s.io", Name: "jobsets", Versions: []string{"v1", "v1alpha2"}},
	{Group: "kubeflow.org", Name: "pytorchjobs", Versions: []string{"v1"}},
	{Group: "ray.io", Name: "rayclusters", Versions: []string{"v1"}},
	{Group: "ray.io", Name: "rayjobs", Versions: []string{"v1"}},
	{Group: "batch.volcano.sh", Name: "jobs", Versions: []string{"v1alpha1"}},
}

var watchedKinds = []string{"Job", "ReplicaSet", "JobSet", "PyTorchJob", "RayCluster", "RayJob"}

type owner struct {
	parent  ref
	created fleet.Time
}

func (r *Reader) watchedOwner(h *header) *owner {
	return &owner{h.owner(), r.time("", h.Metadata.CreationTimestamp)}
}

// lineage is an object's owners, up to its job.
type lineage struct {
	owners  []ref
	created fleet.Time // of the topmost that is known
	whole   bool       // none of them has yet to be heard of
}

func (f *follower) lineageOf(first ref) lineage {
	l := lineage{created: fleet.NoTime, whole: true}
	const deepest = 6
	// Each run of a CronJob is a job of its own, and a node owns its static pods.
	for at := first; at.uid != "" && at.kind != "CronJob" && at.kind != "Node" && len(l.owners) < deepest; {
		l.owners = append(l.owners, at)
		var found *owner
		for _, owners := range f.owners {
			found = cmp.Or(found, owners.get(at.uid))
		}
		if found == nil {
			l.whole = !slices.Contains(watchedKinds, at.kind)
			break
		}
		at, l.created = found.parent, found.created
	}
	return l
}

func (l lineage) group(namespace string) fleet.JobGroup {
	top := l.owners[len(l.owners)-1]
	return fleet.JobGroup{ID: top.uid, Kind: top.kind, Name: namespace + "/" + top.name}
}

// joinJob gives a pod its job, its queue and its early points, and reports whether
// all that it needs for those is known. What was once known stays when its object goes.
func (f *follower) joinJob(a *fleet.Attempt, p *pod, previous *fleet.Attempt) bool {
	l, c := f.lineageOf(p.owner), a.Course
	t := f.ticketOf[a.ID]
	for _, o := range l.owners {
		t = cmp.Or(t, f.ticketOf[o.uid])
	}
	for i := 0; i < len(f.tickets) && t == nil && p.podGroup != ""; i++ {
		t = f.tickets[i].get(p.podGroup)
	}
	switch {
	case len(l.owners) > 0:
		c.Group = l.group(a.Namespace)
	case p.podGroup == "" || t != nil && t.owner.uid == a.ID && !t.ofGroup:
		c.Group = fleet.JobGroup{ID: a.ID, Kind: "Pod", Name: a.Alias}
	case t != nil:
		c.Group, _ = f.groupOf(t)
	default:
		c.Group = fleet.JobGroup{ID: "PodGroup/" + p.podGroup, Kind: "PodGroup", Name: p.podGroup}
	}
	if c.Early[fleet.Received], c.Early[fleet.Submitted] = a.Submit, a.Submit; !c.Group.IsService() {
		c.Early[fleet.Received] = fleet.Earliest(l.created, a.Submit)
	}
	queue := a.Queue
	if t != nil {
		queue = f.queueOf(t)
		f.applyTicket(a, t)
	} else if local := f.local.get(path.Join(a.Namespace, queue)); local != nil {
		queue = local.clusterQueue
	}

	whole := l.whole && (p.podGroup == "" || t != nil || len(l.owners) > 0)
	if previous != nil {
		orphaned := len(l.owners) == 0 && t == nil && previous.Course.Group.Kind != "Pod"
		if !whole || orphaned {
			c.Group, c.Early[fleet.Received] = previous.Course.Group, previous.Course.Early[fleet.Received]
		}
		if early := previous.Course.Early; early[fleet.Enqueued].Known() && (t == nil || early[fleet.Dequeued].Known() || previous.Start.Known()) {
			copy(c.Early[fleet.Enqueued:], early[fleet.Enqueued:])
			queue = previous.Queue
		}
	}
	if queue != a.Queue {
		class := *a.Class
		class.Queue, a.Class = queue, &class
	}
	return whole
}
