package fleet

import "slices"

// Settle works out what records add up to. Of all the versions of an attempt it keeps the best, and it groups
// the attempts into jobs. It arranges the versions of each node into a history, and merges the reports of each
// fault.
//
// For example, given job 42 as running at 10:00 and as completed at 12:00, the result has one job with one
// completed attempt. The order of the records and their repeats make no difference.
//
// The records are not modified, and the result shares attempts with them.
func Settle(records Records) *Fleet {
	versions := records.Attempts
	if len(records.PointReports) > 0 {
		versions = slices.Concat(versions, attemptsFromReports(records.PointReports))
	}
	lists := newListIndex(records.Coverage)
	f := &Fleet{
		Queues:        settleQueues(records.Queues),
		PoolChanges:   settlePoolChanges(records.PoolChanges),
		NodeHistories: settleNodes(records.Nodes, lists),
		Faults:        settleFaults(records.Faults),
		Losses:        settleLosses(slices.Clone(records.Losses)),
		Disputed:      map[*Attempt]bool{},
		Extent:        NoExtent(),
		attempts:      make([]*Attempt, 0, len(versions)),
		jobEnds:       make([]int32, 0, len(versions)),
	}
	for i := range records.Nodes {
		f.addCluster(records.Nodes[i].Cluster)
	}
	for i := range f.Queues {
		f.addCluster(f.Queues[i].Cluster)
	}

	scan := f.scanVersions(versions)
	f.settleJobs(versions, scan)

	if len(records.Outages) > 0 {
		f.applyOutages(records.Outages)
	}
	// It takes a second list to show that something has gone.
	hasSeveralLists := len(lists.pods)+len(lists.nodes) > 1
	if hasSeveralLists {
		f.endVanishedPods(lists)
	}
	if scan.hasSharedClaims {
		f.billSharedClaimsOnce()
	}
	f.removePoweredDownGPUs()
	f.setCoverage(records.Coverage)

	// The scan took the extent from all versions. That stands unless some were dropped or changed.
	if len(f.attempts) < len(versions) || hasSeveralLists {
		f.recomputeExtent()
	}
	return f
}

// versionScan is what one pass over all the versions of attempts has found.
type versionScan struct {
	// idOf returns the id that a version is grouped under, and idHashes has the hash of that for each version.
	idOf     func(*Attempt) string
	idHashes []uint64

	hasJobGroups    bool
	hasSharedClaims bool
}

// scanVersions also records the clusters and the extent of the versions in f. It does several jobs in one loop
// because, with a million versions, each visit to one is a cache miss.
func (f *Fleet) scanVersions(versions []*Attempt) versionScan {
	scan := versionScan{
		idOf:     func(a *Attempt) string { return a.ID },
		idHashes: make([]uint64, len(versions)),
	}
	lastCluster := ""
	someLackRawID := false
	for i, a := range versions {
		scan.idHashes[i] = hashID(a.ID)
		scan.hasJobGroups = scan.hasJobGroups || a.InJobGroup()
		scan.hasSharedClaims = scan.hasSharedClaims || a.SharedClaim != ""
		someLackRawID = someLackRawID || lacksRawID(a)
		f.extendExtent(a)
		if a.Cluster != lastCluster {
			lastCluster = a.Cluster
			f.addCluster(a.Cluster)
		}
	}
	if someLackRawID {
		scan.idOf = newRawIDIndex(versions).idOf
		for i, a := range versions {
			scan.idHashes[i] = hashID(scan.idOf(a))
		}
	}
	return scan
}

func (f *Fleet) addCluster(name string) {
	at, found := slices.BinarySearch(f.Clusters, name)
	if !found && name != "" {
		f.Clusters = slices.Insert(f.Clusters, at, name)
	}
}

func (f *Fleet) extendExtent(a *Attempt) {
	if a.Start.Known() {
		f.Extent = f.Extent.Extend(a.Held())
		f.OpenEnded = f.OpenEnded || a.OpenEnded()
	}
}

func (f *Fleet) recomputeExtent() {
	f.Extent = NoExtent()
	f.OpenEnded = false
	for _, a := range f.attempts {
		f.extendExtent(a)
	}
}
