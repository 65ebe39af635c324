package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// maxIndexesPerJob bounds the series that one job's host ranges can expand to.
const maxIndexesPerJob = 4096

// writePaddleFlow writes the families that dashboards made for PaddleFlow expect.
func (p textPage) writePaddleFlow(all *fleet.Fleet, live []liveJob, scope fleet.Scope, now fleet.Time) {
	// A job that is known only from a file or from history may have ended long ago.
	followed := slices.DeleteFunc(live, func(job liveJob) bool {
		return job.current.History == nil || job.current.Source == fleet.SourceStateMetrics
	})
	p.family("pf_metric_job_time", "Microseconds that a job was, or has been, in a status.")
	for _, job := range followed {
		p.writeTimes(all, job, now)
	}
	p.family("pf_metric_job_gpu_info", "1 for each GPU index that a job holds.")
	for _, job := range followed {
		for _, gpu := range heldIndexes(job) {
			p.line("pf_metric_job_gpu_info{", job.labels, `,node="`, gpu.node, `",id="`, strconv.Itoa(gpu.index), `"} 1`)
		}
	}
	if scope.All() {
		p.family("pf_metric_queue_info", "What a queue may use.")
		p.writeQueues(all)
	}
}

func (p textPage) writeTimes(all *fleet.Fleet, job liveJob, now fleet.Time) {
	current := job.current
	finishedStatus := ""
	// The status that a job is still in lasts until now, or until its follower was last heard from.
	until := now
	if current.Status != fleet.Open {
		finishedStatus = current.State
		until = fleet.NoTime
	} else if feed := all.FeedOf(current.Cluster); feed != nil && feed.Stale && current.Live() {
		until = feed.Seen
	}

	otherLabels := `",queueID="` + escaped(cmp.Or(current.Labels["queueID"], current.Queue)) +
		`",queueName="` + escaped(current.Queue) +
		`",userName="` + escaped(current.User) +
		`",finishedStatus="` + escaped(finishedStatus) + `"} `
	points := fleet.JobPoints(job.attempts)
	for i, status := range fleet.PaddleFlowStatusNames {
		if length, isKnown := points.Duration(fleet.Point(i), until, current.Source); isKnown {
			micros := strconv.FormatInt(int64(length)*1000, 10)
			p.line("pf_metric_job_time{", job.labels, `,status="`, status, otherLabels, micros)
		}
	}
}

type gpuIndex struct {
	node  string // It is escaped.
	index int
}

// heldIndexes returns the GPUs that a job holds now, in order and each once.
func heldIndexes(job liveJob) []gpuIndex {
	var held []gpuIndex
	for _, attempt := range job.attempts {
		if attempt.History == nil || !holdsNow(attempt) {
			continue
		}
		for _, indexes := range attempt.History.Indexes {
			held = appendIndexes(held, indexes)
		}
	}
	slices.SortFunc(held, func(a, b gpuIndex) int { return cmp.Or(cmp.Compare(a.node, b.node), a.index-b.index) })
	return slices.Compact(held)
}

func appendIndexes(held []gpuIndex, indexes fleet.Indexes) []gpuIndex {
	if len(indexes.IDs) == 0 || len(held) == maxIndexesPerJob {
		return held
	}
	hosts := []string{indexes.Nodes}
	if strings.ContainsAny(indexes.Nodes, "[,") {
		hosts, _ = fleet.ExpandHosts(indexes.Nodes) // A list that cannot be expanded has no series.
	}
	for _, host := range hosts {
		room := maxIndexesPerJob - len(held)
		for _, index := range indexes.IDs[:min(len(indexes.IDs), room)] {
			held = append(held, gpuIndex{node: escaped(host), index: index})
		}
	}
	return held
}

// writeQueues follows PaddleFlow, which gives a least and a most of three resources, and one amount of any other.
func (p textPage) writeQueues(all *fleet.Fleet) {
	amounts := map[string]string{}
	for _, queue := range all.Queues[:min(len(all.Queues), maxJobSeries)] {
		queueLabels := `cluster="` + escaped(all.ClusterOf(queue.Cluster)) +
			`",kind="` + escaped(queue.Kind) +
			`",queueName="` + escaped(queue.Name) + `"`
		for resource, amount := range queue.Min {
			amounts[queueLabels+resourceLabels(resource, "minResource")] = amount
		}
		for resource, amount := range queue.Max {
			amounts[queueLabels+resourceLabels(resource, "maxResource")] = amount
		}
	}
	for _, labels := range slices.Sorted(maps.Keys(amounts)) {
		p.line("pf_metric_queue_info{", labels, "} ", amounts[labels])
	}
}

func resourceLabels(resource, bound string) string {
	if resource != "cpu" && resource != "memory" && resource != "storage" {
		bound = "scalarResource"
	}
	return `,resource="` + escaped(resource) + `",type="` + bound + `"`
}
