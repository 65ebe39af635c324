package export

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// Queues writes each queue as it is now, and then its waits by size of job, for a terminal.
func Queues(w io.Writer, list *jobs.QueueList) error {
	window := "in all the records"
	if list.From != nil || list.To != nil {
		from := formatTime(orElse(list.From, "the first record"))
		to := formatTime(orElse(list.To, "now"))
		window = fmt.Sprintf("from %s to %s, %s", from, to, list.Zone)
	}

	out := bufio.NewWriter(w)
	queueStateTable(list).print(out)
	fmt.Fprintf(out, "\nWaits of the jobs that started %s\n", window)
	queueWaitTable(list).print(out)
	return out.Flush()
}

func queueStateTable(list *jobs.QueueList) *table {
	t := newTable("cluster", "queue", ">guaranteed", ">quota", ">used",
		">running", ">waiting", ">backlog", ">longest", "why")
	for _, queue := range list.Queues {
		used := queue.Used
		if queue.OverQuota {
			used += " (over)"
		}
		t.addRow(
			orDash(queue.Cluster),
			queueName(queue.Name, queue.Kind),
			orDash(queue.Guaranteed),
			orDash(queue.Quota),
			used,
			strconv.Itoa(queue.Running),
			strconv.Itoa(queue.Waiting),
			queue.Backlog,
			formatDuration(queue.Oldest),
			commonestReason(queue.Reasons),
		)
	}
	t.Note = "Guaranteed, quota, used and backlog are GPUs; running and waiting are jobs."
	return t
}

func queueWaitTable(list *jobs.QueueList) *table {
	t := newTable("cluster", "queue", ">GPUs", ">jobs", ">p50", ">p95")
	for _, queue := range list.Queues {
		sizes := queue.Sizes
		if len(sizes) > 1 {
			sizes = append([]jobs.SizeWait{{GPUs: "all", Wait: queue.Wait}}, sizes...)
		}
		for _, size := range sizes {
			t.addRow(
				orDash(queue.Cluster),
				queueName(queue.Name, queue.Kind),
				size.GPUs,
				formatCount(size.Attempts),
				formatDuration(size.Median),
				formatDuration(size.P95),
			)
		}
	}
	return t
}

func queueName(name, kind *string) string {
	if orEmpty(kind) == fleet.QueueQoS {
		return "qos " + orElse(name, "(none)")
	}
	return orElse(name, "(none)")
}

// commonestReason breaks a tie by the order of the alphabet.
func commonestReason(counts map[string]int) string {
	commonest := ""
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		if counts[reason] > counts[commonest] {
			commonest = reason
		}
	}
	return commonest
}

// Clusters writes how fresh the records of each followed cluster are, for a terminal.
func Clusters(w io.Writer, clusters []ledger.ClusterStatus) error {
	t := newTable("cluster", "scheduler", "state")
	var notes []string
	for _, cluster := range clusters {
		t.addRow(cluster.Name, cluster.Scheduler, clusterState(&cluster))
		if cluster.Error != nil {
			notes = append(notes, words.Printable(cluster.Name+": "+*cluster.Error))
		}
		for _, warning := range cluster.Warnings {
			notes = append(notes, words.Printable(cluster.Name+": "+warning))
		}
	}
	t.Note = strings.Join(notes, "\n")
	if len(clusters) == 0 {
		t.Note = "None is followed. See `gputally follow --help`."
	}
	return t.writeTo(w)
}

func clusterState(cluster *ledger.ClusterStatus) string {
	switch {
	case cluster.Seen == nil:
		return "not read yet"
	case cluster.Stale:
		return "stale since " + *cluster.Seen
	}
	return "up to date at " + *cluster.Seen
}
