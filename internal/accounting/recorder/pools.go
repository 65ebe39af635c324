package recorder

import (
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// counter is a field of a pool's row. The last four are in the order of fleet.PoolChanges.
type counter uint8

const (
	workers counter = iota
	nodes
	failures
	successes
	scaleUps
	scaleDowns
)

var counterNames = [...]string{
	"total_workers_cnt", "total_nodes_cnt", "total_allocation_fail_cnt", "total_allocation_success_cnt", "total_scale_up_cnt", "total_scale_down_cnt",
}

type counts [len(counterNames)]int64

// step changes a counter.
type step struct {
	at      fleet.Time
	by      int32
	counter counter
}

// isFailure knows how Kubernetes and Slurm say that no node has room.
func isFailure(r fleet.Reason) bool { return r.Code == fleet.Unschedulable || r.Code == "Resources" }

func (v *View) addPools(f *fleet.Fleet, from fleet.Time) {
	earlier := map[string]*counts{}
	count := func(pool string, c counter, at fleet.Time, by int32) {
		if earlier[pool] == nil {
			earlier[pool] = new(counts)
		}
		if at < from {
			earlier[pool][c] += int64(by)
		} else if at != fleet.Forever {
			v.pools[pool] = append(v.pools[pool], step{at, by, c})
		}
	}
	poolOf := ledger.PoolFinder(f)
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			failed := -1
			if a.Course != nil {
				failed = slices.IndexFunc(a.Course.Reasons, isFailure)
			}
			if len(a.Devices) == 0 || a.Ticket() || failed < 0 && !a.Start.Known() {
				continue
			}
			pool := poolOf(a)
			if failed >= 0 {
				count(pool, failures, a.Course.Reasons[failed].Since, 1)
			}
			if a.Start.Known() {
				count(pool, successes, a.Start, 1)
				count(pool, workers, a.Start, 1)
				if !a.OpenEnded() {
					count(pool, workers, a.Held().To, -1)
				}
			}
		}
	}
	for _, versions := range f.Machines {
		countMachine(versions, count)
	}
	for _, change := range f.PoolChanges {
		count(change.Pool, failures+counter(slices.Index(fleet.PoolChanges, change.Change)), change.At, 1)
	}
	for pool, base := range earlier {
		for c, n := range base {
			v.pools[pool] = append(v.pools[pool], step{fleet.NoTime, int32(min(n, 1<<31-1)), counter(c)})
		}
	}
}

// countMachine takes a node that joins a pool as a scale-up, and one that leaves as a scale-down.
func countMachine(versions fleet.Machine, count func(string, counter, fleet.Time, int32)) {
	pools := func(i int) []string {
		if i < 0 || i == len(versions) || versions[i].GPUs() == 0 {
			return nil
		} else if len(versions[i].Pools) == 0 {
			return []string{""}
		}
		return versions[i].Pools
	}
	for i := range versions {
		span := versions[i].Span()
		for _, pool := range pools(i) {
			count(pool, nodes, span.From, 1)
			count(pool, nodes, span.To, -1)
			if span.From.Known() && (!slices.Contains(pools(i-1), pool) || versions[i-1].To < span.From) {
				count(pool, scaleUps, span.From, 1)
			}
			if !slices.Contains(pools(i+1), pool) || versions[i+1].From > span.To {
				count(pool, scaleDowns, span.To, 1)
			}
		}
	}
}

// levels returns the counters at the end of each minute.
func levels(steps []step, window fleet.Span) []counts {
	minutes := make([]counts, window.Length()/fleet.Minute)
	for _, s := range steps {
		if s.at < window.To && len(minutes) > 0 {
			minutes[max(s.at, window.From).Sub(window.From)/fleet.Minute][s.counter] += int64(s.by)
		}
	}
	for i := 1; i < len(minutes); i++ {
		for c, n := range minutes[i-1] {
			minutes[i][c] += n
		}
	}
	return minutes
}

// comparePools writes a row for as long as a pool has a node or a worker, and when it changes.
func (p pass) comparePools(old, latest map[string][]step) error {
	// The minute before shows whether the first is a change.
	window := fleet.Span{From: p.window.From.Add(-fleet.Minute), To: p.window.To}
	hasRow := func(minutes []counts, i int) bool {
		return i < len(minutes) && (minutes[i][workers]+minutes[i][nodes] > 0 || minutes[i] != minutes[i-1])
	}
	for pool := range keysOf(old, latest) {
		before, now := levels(old[pool], fleet.Span{From: window.From, To: p.written}), levels(latest[pool], window)
		for i := 1; i < len(now); i++ {
			if was := hasRow(before, i); was && before[i] == now[i] || !was && !hasRow(now, i) {
				continue
			}
			row := sample.Row{Table: "tf_system_metrics", Time: int64(minuteOf(i, window)) * 1e6}
			setTags(&row, "pool", pool)
			for c, name := range counterNames {
				setCount(&row, name, now[i][c])
			}
			if err := p.add(&row); err != nil {
				return err
			}
		}
	}
	return nil
}
