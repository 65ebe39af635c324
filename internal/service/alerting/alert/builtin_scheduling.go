package alert

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// checkWaits matches each account that has jobs waiting long in a queue, and names its oldest one.
func checkWaits(r *Rule, w *World) ([]match, error) {
	oldest := map[string]match{}
	counts := map[string]int{}
	for wait := range jobs.Waits(w.Fleet, w.Now) {
		waited := w.Now.Sub(wait.Since)
		if waited < r.For {
			continue
		}
		cluster := w.Fleet.ClusterOf(wait.Cluster)
		key := keyOf(cluster, wait.Queue, fleet.Fold(wait.Account))
		counts[key]++
		if other, ok := oldest[key]; ok && other.since <= wait.Since {
			continue
		}
		owner := cmp.Or(wait.Account, wait.User, "no account")
		reason := cmp.Or(wait.Reason, "not known")
		oldest[key] = match{
			key:         key,
			since:       wait.Since,
			labels:      map[string]string{"cluster": cluster, "queue": wait.Queue, "account": wait.Account},
			summary:     fmt.Sprintf("Job %s of %s has waited %s for GPUs", wait.JobDisplayID(), owner, formatDuration(waited)),
			description: fmt.Sprintf("The scheduler's reason is %s. See `gputally queues`.", reason),
		}
	}

	var matches []match
	for key, m := range oldest {
		if others := counts[key] - 1; others > 0 {
			m.summary += fmt.Sprintf(", and %s over %s", words.Count(others, "other"), formatDuration(r.For))
		}
		m.summary += "."
		matches = append(matches, m)
	}
	return matches, nil
}

type poolID struct{ cluster, name string }

// checkScheduling matches each pool in which more requests than the threshold recently found no place.
func checkScheduling(r *Rule, w *World) ([]match, error) {
	window := fleet.Span{From: w.Now.Add(-recentWindow), To: w.Now + 1} // It includes now.
	var matches []match
	for pool, count := range countSchedulingFailures(w.Fleet, window) {
		if float64(count) <= r.Above {
			continue
		}
		matches = append(matches, match{
			key:    keyOf(pool.cluster, pool.name),
			labels: map[string]string{"cluster": pool.cluster, "pool": pool.name},
			summary: fmt.Sprintf("In the last %s, %s found no place in %s.",
				formatDuration(recentWindow), words.Count(count, "request"), poolName(pool.name)),
			description: "`gputally queues` has the scheduler's reasons.",
		})
	}
	return matches, nil
}

// countSchedulingFailures counts a pool's failed allocations, and the attempts found unschedulable.
func countSchedulingFailures(records *fleet.Fleet, window fleet.Span) map[poolID]int {
	counts := map[poolID]int{}
	for _, change := range records.PoolChanges {
		if change.Change == "allocation_failure" && window.Contains(change.At) {
			counts[poolID{records.ClusterOf(change.Cluster), change.Pool}]++
		}
	}

	isFailure := func(reason fleet.WaitReason) bool {
		return reason.Code == fleet.Unschedulable && window.Contains(reason.Since)
	}
	for attempts := range records.Jobs() {
		for _, attempt := range attempts {
			if attempt.History != nil && slices.ContainsFunc(attempt.History.WaitReasons, isFailure) {
				counts[poolID{records.ClusterOf(attempt.Cluster), attempt.Pool}]++
			}
		}
	}
	return counts
}

const (
	// poolWindow is the time over which the use of a pool is averaged.
	poolWindow = 5 * fleet.Minute
	// followerLag is how far the records of a followed cluster may be behind.
	followerLag = 2 * fleet.Minute
)

// checkPools matches each pool in which more of the available GPUs are held than the threshold, in percent.
func checkPools(r *Rule, w *World) ([]match, error) {
	query := w.queryUntil(w.Now.Add(-followerLag), poolWindow)
	query.By = []ledger.Key{ledger.Cluster, ledger.Pool}
	query.Usage = nil
	statement, err := ledger.Draw(w.Fleet, query)
	if err != nil {
		return nil, err
	}

	var matches []match
	for i := range statement.Lines {
		line := &statement.Lines[i]
		percent := heldPercent(line)
		if percent <= r.Above {
			continue
		}
		cluster := orEmpty(line.Key[ledger.Cluster])
		pool := orEmpty(line.Key[ledger.Pool])
		matches = append(matches, match{
			key:     keyOf(cluster, pool),
			labels:  map[string]string{"cluster": cluster, "pool": pool},
			summary: fmt.Sprintf("%.0f%% of the available GPUs of %s are held.", percent, poolName(pool)),
			description: "New jobs will queue. " +
				"`gputally findings --kind idle,partial_use` shows what could be given back.",
		})
	}
	return matches, nil
}

// heldPercent returns how much of a line's available GPU time was held, or 0 if its capacity is unknown.
func heldPercent(line *ledger.Line) float64 {
	held := parseDecimal(line.GPUSeconds)
	if line.Split.Capacity == nil || held.Sign() == 0 {
		return 0
	}
	unallocated := parseDecimal(cmp.Or(orEmpty(line.Split.Unallocated), "0"))
	available := new(big.Rat).Add(held, unallocated)
	share, _ := new(big.Rat).Quo(held, available).Float64()
	return 100 * share
}
