package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/source/kubeapi"
)

// Scheduler is the kind of cluster that Follow reports.
const Scheduler = "kubernetes"

// follower keeps the little that it needs of each object, and makes records of those
// that have changed.
type follower struct {
	mutex sync.Mutex
	log   *follow.Log

	pods    *table[pod] // by UID
	nodes   *table[node]
	slices  *table[resourceSlice]
	claims  *table[claim]    // by path
	owners  []*table[owner]  // by UID
	tickets []*table[ticket] // by path
	local   *table[localQueue]
	queues  map[string]*table[queue] // by kind

	// unsettled are pods whose record may change with an object other than themselves.
	unsettled map[string]bool
	ticketOf  map[string]*ticket        // by the UID of its owner
	rounds    map[string]*fleet.Attempt // the latest of each ticket, by UID
	turns     map[string]*turn          // by the path of a claim that pods may share
	catalog   *catalog
	resliced  map[string]bool // nodes whose cards in it have changed
	remarks   map[string]bool
	resumed   fleet.Time // up to when an earlier follower had seen

	watches []*kubeapi.Watch // pods and nodes come first
}

func newFollower(log *follow.Log, client *kubeapi.Client) *follower {
	f := &follower{
		log: log, unsettled: map[string]bool{}, ticketOf: map[string]*ticket{}, rounds: map[string]*fleet.Attempt{},
		turns: map[string]*turn{}, remarks: map[string]bool{}, resliced: map[string]bool{}, catalog: newCatalog(),
	}
	v1, dra, kueue, volcano := []string{"v1"}, []string{"v1", "v1beta2", "v1beta1"}, []string{"v1beta2", "v1beta1"}, []string{"v1beta1"}
	resource := func(group, name string, versions []string) kubeapi.Resource {
		return kubeapi.Resource{Group: group, Name: name, Versions: versions}
	}
	f.pods = newTable(f, client, resource("", "pods", v1), byUID, (*Reader).watchedPod)
	f.nodes = newTable(f, client, resource("", "nodes", v1), byName, (*Reader).watchedNode)
	f.slices = newTable(f, client, resource("resource.k8s.io", "resourceslices", dra), byName, (*Reader).resourceSliceOf)
	f.claims = newTable(f, client, resource("resource.k8s.io", "resourceclaims", dra), (*header).path, (*Reader).claimOf)
	f.claims.merge = keepAllocation
	for _, r := range ownerResources {
		r.MetadataOnly = true
		f.owners = append(f.owners, newTable(f, client, r, byUID, (*Reader).watchedOwner))
	}
	f.tickets = []*table[ticket]{
		newTable(f, client, resource("kueue.x-k8s.io", "workloads", kueue), (*header).path, (*Reader).watchedWorkload),
		newTable(f, client, resource("scheduling.volcano.sh", "podgroups", volcano), (*header).path, (*Reader).watchedPodGroup),
	}
	f.local = newTable(f, client, resource("kueue.x-k8s.io", "localqueues", kueue), (*header).path, (*Reader).watchedLocalQueue)
	f.queues = map[string]*table[queue]{
		"kueue":   newTable(f, client, resource("kueue.x-k8s.io", "clusterqueues", kueue), byName, (*Reader).watchedClusterQueue),
		"volcano": newTable(f, client, resource("scheduling.volcano.sh", "queues", volcano), byName, (*Reader).watchedVolcanoQueue),
	}
	for a := range log.Live() {
		if a.Ticket() {
			f.rounds[a.ID] = a
		}
	}
	f.resumeTurns()
	return f
}

// Follow reports a cluster until ctx ends.
func Follow(ctx context.Context, client *kubeapi.Client, options follow.Options) error {
	log, err := follow.Open(ctx, options, Scheduler)
	if err != nil {
		return err
	}
	f := newFollower(log, client)
	var running sync.WaitGroup
	defer running.Wait()
	for _, watch := range f.watches {
		running.Go(func() { watch.Run(ctx) })
	}
	for reported := (time.Time{}); follow.Sleep(ctx, min(options.Period, time.Second)); {
		if time.Since(reported) < options.Period {
			f.update()
			_ = log.Flush(ctx) // the next report tries again, and says why it failed
		} else if f.report(ctx, client) {
			reported = time.Now()
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	f.update()
	return log.Flush(last)
}

// settleTime is how long a stream must be open to be believed: one that has expired
// opens too, and then says so.
const settleTime = 500 * time.Millisecond

// report says up to when the records are complete, and returns false if it is too soon to tell.
func (f *follower) report(ctx context.Context, client *kubeapi.Client) bool {
	began, seen := time.Now(), f.log.Time()
	err := client.Probe(ctx, max(f.log.Period, 5*time.Second))
	ready := f.update()
	warnings := slices.Collect(maps.Keys(f.remarksNow()))
	for i, watch := range f.watches {
		switch status := watch.Status(); {
		case i < 2:
			ready = ready && !status.Since.IsZero() && began.Sub(status.Since) > settleTime
			if status.Err != nil {
				err = cmp.Or(err, fmt.Errorf("watching %s: %w", watch, status.Err))
			}
		case status.Err != nil && err == nil && ready && !errors.Is(status.Err, context.Canceled):
			warnings = append(warnings, fmt.Sprintf("%s cannot be read, so what they say is missing: %v", watch, status.Err))
		}
	}
	if ready || err != nil {
		f.log.Report(ctx, seen, err, warnings)
	}
	return ready || err != nil
}

func (f *follower) remarksNow() map[string]bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return maps.Clone(f.remarks)
}

// update puts all that has changed in the log. It waits for the first answer on each
// resource, so that no pod is judged without its owner or its claim.
func (f *follower) update() (ready bool) {
	if slices.ContainsFunc(f.watches, func(w *kubeapi.Watch) bool { return !w.Status().Tried }) {
		return false
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.apply()
	return true
}

func (f *follower) apply() {
	moved := len(f.claims.changes()) > 0
	for _, owners := range f.owners {
		moved = len(owners.changes()) > 0 || moved
	}
	for kind, queues := range f.queues {
		f.updateQueues(kind, queues)
	}
	sliced := len(f.slices.changes()) > 0
	if sliced {
		f.indexSlices()
	}
	f.updateNodes()
	moved = f.updateTickets(moved) || moved || sliced
	f.updatePods(moved)
}
