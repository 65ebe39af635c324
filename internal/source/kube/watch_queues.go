package kube

import (
	"cmp"
	"maps"
	"math"

	"github.com/gputally/gputally/internal/model/fleet"
)

type (
	queue      = fleet.QueueEvent
	localQueue struct{ clusterQueue string }
)

type localQueueObject struct {
	header
	Spec struct{ ClusterQueue scalar }
}

func (r *Reader) watchedLocalQueue(o *localQueueObject) *localQueue {
	return &localQueue{string(o.Spec.ClusterQueue)}
}

// amounts are resources in thousandths; unbounded is no limit.
type amounts map[string]int64

const unbounded = math.MaxInt64

func (a amounts) add(name string, text scalar) {
	n, err := quantity(name, text, 1000)
	if whole, errWhole := quantity(name, text, 1); err != nil && errWhole == nil && whole < unbounded/2000 {
		n, err = whole*1000, nil // a large cluster's memory
	}
	if err != nil || a[name] > unbounded-n {
		a[name] = unbounded
	} else {
		a[name] += n
	}
}

// spell returns those with a limit as decimals, and the GPUs among them, or "".
func (a amounts) spell() (decimals map[string]string, gpus string) {
	decimals = map[string]string{}
	offered, limited := counts{}, true
	for name, n := range a {
		slice, isGPU := sliceOf(name)
		if n == unbounded {
			limited = limited && !isGPU
			continue
		}
		if decimals[name] = fleet.Millis(n).Seconds(); isGPU { // which also has three places
			offered[slice] += fleet.Share(min(n, int64(fleet.MaxShare/1000)) * 1000)
		}
	}
	if len(offered) > 0 && limited {
		gpus = min(sharing{replicas: 1}.gpus(offered), fleet.MaxShare).String()
	}
	return decimals, gpus
}

func newQueue(state scalar, least, most amounts) *queue {
	q := &queue{State: string(state)}
	q.Min, q.Guaranteed = least.spell()
	q.Max, q.Quota = most.spell()
	return q
}

type clusterQueueObject struct {
	header
	Spec struct {
		Cohort, CohortName, StopPolicy scalar
		ResourceGroups                 []struct {
			Flavors []struct {
				Resources []struct{ Name, NominalQuota, BorrowingLimit scalar }
			}
		}
	}
}

func (r *Reader) watchedClusterQueue(o *clusterQueueObject) *queue {
	nominal, most := amounts{}, amounts{}
	for _, group := range o.Spec.ResourceGroups {
		for _, flavor := range group.Flavors {
			for _, resource := range flavor.Resources {
				nominal.add(string(resource.Name), cmp.Or(resource.NominalQuota, "0"))
				// In a cohort, it may borrow without limit unless it has one.
				if most.add(string(resource.Name), cmp.Or(resource.NominalQuota, "0")); o.Spec.Cohort+o.Spec.CohortName != "" {
					most.add(string(resource.Name), resource.BorrowingLimit)
				}
			}
		}
	}
	if o.Spec.StopPolicy == "None" {
		o.Spec.StopPolicy = ""
	}
	return newQueue(cmp.Or(o.Spec.StopPolicy, "Open"), nominal, most)
}

type volcanoQueueObject struct {
	header
	Spec struct {
		Capability, Deserved map[string]scalar
		Guarantee            struct{ Resource map[string]scalar }
	}
	Status struct{ State scalar }
}

func (r *Reader) watchedVolcanoQueue(o *volcanoQueueObject) *queue {
	owed := map[string]scalar{}
	maps.Copy(owed, o.Spec.Deserved)
	maps.Copy(owed, o.Spec.Guarantee.Resource)
	read := func(list map[string]scalar) amounts {
		a := amounts{}
		for name, text := range list {
			a.add(name, text)
		}
		return a
	}
	return newQueue(o.Status.State, read(owed), read(o.Spec.Capability))
}

func (f *follower) updateQueues(kind string, queues *table[queue]) {
	if first := queues.firstListed(); len(queues.changes()) > 0 || first {
		all := map[string]queue{}
		for name, q := range queues.all {
			all[name] = *q
		}
		f.log.PutQueues(kind, all)
	}
}
