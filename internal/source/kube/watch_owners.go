package kube

import (
	"path"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/kubeapi"
)

// ownerResources are the owners of pods that are watched, to learn who owns them in turn and when a job was created.
// A pod whose owner is of any other kind is grouped under that owner.
var ownerResources = []kubeapi.Resource{
	apiResource("batch", "jobs", "v1"),
	apiResource("apps", "replicasets", "v1"),
	apiResource("jobset.x-k8s.io", "jobsets", "v1", "v1alpha2"),
	apiResource("kubeflow.org", "pytorchjobs", "v1"),
	apiResource("ray.io", "rayclusters", "v1"),
	apiResource("ray.io", "rayjobs", "v1"),
	apiResource("batch.volcano.sh", "jobs", "v1alpha1"),
}

// watchedOwnerKinds are the kinds of the objects in ownerResources.
var watchedOwnerKinds = []string{"Job", "ReplicaSet", "JobSet", "PyTorchJob", "RayCluster", "RayJob"}

// owner is what a follower keeps of an object that may own pods.
type owner struct {
	parent  ownerRef
	created fleet.Time
}

func (r *Reader) watchedOwner(h *header) *owner {
	return &owner{parent: h.owner(), created: r.createdAt(h)}
}

// ownerChain is an object's owner, that owner's owner, and so on up to its job: a ReplicaSet and then its
// Deployment, for example.
type ownerChain struct {
	owners []ownerRef
	// created is the creation time of the topmost owner that is in a cache.
	created fleet.Time
	// isComplete is false while the chain ends at an owner that a watch has yet to deliver.
	isComplete bool
}

func (f *follower) ownerChainFrom(ref ownerRef) ownerChain {
	const maxDepth = 6
	chain := ownerChain{created: fleet.NoTime, isComplete: true}
	for ref.canBeJob() && len(chain.owners) < maxDepth {
		chain.owners = append(chain.owners, ref)
		found := f.findOwner(ref.uid)
		if found == nil {
			chain.isComplete = !slices.Contains(watchedOwnerKinds, ref.kind)
			break
		}
		chain.created = found.created
		ref = found.parent
	}
	return chain
}

// canBeJob reports whether the pods under an owner belong to one job. Each run of a CronJob is a job of its own,
// and a Node owns its static pods, which have nothing in common.
func (ref ownerRef) canBeJob() bool {
	return ref.uid != "" && ref.kind != "CronJob" && ref.kind != "Node"
}

func (f *follower) findOwner(uid string) *owner {
	for _, owners := range f.owners {
		if found := owners.get(uid); found != nil {
			return found
		}
	}
	return nil
}

func (c ownerChain) isEmpty() bool { return len(c.owners) == 0 }

// job returns the topmost owner as a job.
func (c ownerChain) job(namespace string) fleet.JobGroup {
	top := c.owners[len(c.owners)-1]
	return fleet.JobGroup{ID: top.uid, Kind: top.kind, Name: namespace + "/" + top.name}
}

// joinJob gives a pod's attempt its job, its queue and the time points before it was scheduled. It reports whether
// all the objects that it needs for those are known.
func (f *follower) joinJob(a *fleet.Attempt, p *pod, previous *fleet.Attempt) bool {
	chain := f.ownerChainFrom(p.owner)
	t := f.ticketOfPod(p, chain)
	course := a.History
	course.Group = f.jobOfPod(p, chain, t)
	course.EarlyPoints[fleet.Received] = a.Submit
	course.EarlyPoints[fleet.Submitted] = a.Submit
	if !course.Group.IsService() { // A service may be far older than any of its pods.
		course.EarlyPoints[fleet.Received] = fleet.Earliest(chain.created, a.Submit)
	}

	queue := a.Queue
	if t != nil {
		queue = f.queueOf(t)
		f.applyTicket(a, t)
	} else if local := f.localQueues.get(path.Join(a.Namespace, queue)); local != nil {
		queue = local.clusterQueue
	}

	awaitsPodGroup := p.podGroup != "" && t == nil && chain.isEmpty()
	isKnown := chain.isComplete && !awaitsPodGroup
	if previous != nil {
		// What was once known stays, even if the owner or the ticket that said it is deleted.
		isOrphaned := chain.isEmpty() && t == nil && previous.History.Group.Kind != "Pod"
		if !isKnown || isOrphaned {
			course.Group = previous.History.Group
			course.EarlyPoints[fleet.Received] = previous.History.EarlyPoints[fleet.Received]
		}
		earlier := previous.History.EarlyPoints
		hadLeftQueue := earlier[fleet.Dequeued].Known() || previous.Start.Known()
		if earlier[fleet.Enqueued].Known() && (t == nil || hadLeftQueue) {
			copy(course.EarlyPoints[fleet.Enqueued:], earlier[fleet.Enqueued:])
			queue = previous.Queue
		}
	}
	if queue != a.Queue {
		a.Class = new(*a.Class) // Other attempts share the original.
		a.Queue = queue
	}
	return isKnown
}

// ticketOfPod returns the ticket that the pod or its nearest owner owns, or else the one that the pod names as its
// group, or nil.
func (f *follower) ticketOfPod(p *pod, chain ownerChain) *ticket {
	if t := f.ticketByOwner[p.ID]; t != nil {
		return t
	}
	for _, ref := range chain.owners {
		if t := f.ticketByOwner[ref.uid]; t != nil {
			return t
		}
	}
	if p.podGroup == "" {
		return nil
	}
	for _, tickets := range f.tickets {
		if t := tickets.get(p.podGroup); t != nil {
			return t
		}
	}
	return nil
}

// jobOfPod returns the job that a pod belongs to: its topmost owner, its pod group, or the pod itself.
// The ticket may be nil.
func (f *follower) jobOfPod(p *pod, chain ownerChain, t *ticket) fleet.JobGroup {
	hasPrivateTicket := t != nil && t.owner.uid == p.ID && !t.isForPodGroup
	switch {
	case !chain.isEmpty():
		return chain.job(p.Namespace)
	case p.podGroup == "" || hasPrivateTicket:
		return fleet.JobGroup{ID: p.ID, Kind: "Pod", Name: p.Alias}
	case t != nil:
		return t.job(f.ownerChainFrom(t.owner))
	default:
		return fleet.JobGroup{ID: "PodGroup/" + p.podGroup, Kind: "PodGroup", Name: p.podGroup}
	}
}
