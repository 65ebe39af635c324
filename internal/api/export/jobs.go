package export

import (
	"bufio"
	"cmp"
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

// second is clock without fractions.
func second(text *string) string {
	if text == nil {
		return "-"
	}
	return clock(*text)
}

// Timelines writes where each job's time went, for a terminal.
func Timelines(w io.Writer, list *jobs.Timelines) error {
	out := bufio.NewWriter(w)
	for i := range list.Jobs {
		if i > 0 {
			fmt.Fprintln(out)
		}
		writeTimeline(out, &list.Jobs[i], list)
	}
	if hidden := list.JobCount - len(list.Jobs); hidden > 0 {
		fmt.Fprintf(out, "\nand %s with that id\n", words.Count(hidden, "more job"))
	}
	return out.Flush()
}

func writeTimeline(out io.Writer, job *jobs.Timeline, list *jobs.Timelines) {
	title := orElse(job.Kind, "Job") + " " + job.ID
	if job.Kind == nil && job.Name != nil {
		title += " (" + *job.Name + ")"
	}
	for _, part := range [...]struct {
		before string
		text   *string
	}{{" on ", job.Cluster}, {", account ", job.Account}, {", user ", job.User}, {": ", job.State}} {
		if part.text != nil {
			title += part.before + *part.text
		}
	}
	cost := "unpriced"
	if job.Cost != nil {
		cost = money(job.Cost, "") + " " + orElse(list.Currency, "")
	}
	var spent []string
	for _, name := range slices.SortedFunc(maps.Keys(job.Seconds), func(a, b string) int {
		return cmp.Or(cmp.Compare(approximate(job.Seconds[b]), approximate(job.Seconds[a])), cmp.Compare(a, b))
	}) {
		spent = append(spent, span(new(job.Seconds[name]))+" "+name)
	}
	fmt.Fprintf(out, "%s\n%s GPU-hours, %s. %s. Times are in %s.\n\n", words.Printable(title), hours(job.GPUSeconds), cost, cmp.Or(words.List(spent, len(spent)), "No time has passed"), list.Zone)

	var rows []row
	var reasons []string
	longest := 0.0
	for _, phase := range job.Phases {
		rows = append(rows, row{[]string{clock(phase.From), phase.Name, span(&phase.Seconds), phase.GPUs, orElse(phase.Reason, "")}, approximate(phase.Seconds)})
		if longest = max(longest, approximate(phase.Seconds)); phase.Message != nil && !slices.Contains(reasons, *phase.Reason+": "+*phase.Message) {
			reasons = append(reasons, *phase.Reason+": "+*phase.Message)
		}
	}
	for i := range rows {
		rows[i].Bar = ratio(rows[i].Bar, longest)
	}
	writeGrid(out, []column{{"from", false}, {"phase", false}, {"for", true}, {"GPUs", true}, {"why", false}}, rows, "", nil)
	fmt.Fprintln(out)
	writeAttempts(out, job.Attempts)
	for _, a := range job.Attempts {
		if a.Unpriced != nil && !slices.Contains(reasons, "Unpriced: "+*a.Unpriced) {
			reasons = append(reasons, "Unpriced: "+*a.Unpriced)
		}
	}
	for i, reason := range reasons {
		if i == 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out, words.Printable(reason))
	}
}

func writeAttempts(out io.Writer, attempts []jobs.AttemptCourse) {
	const most = 50
	var rows []row
	attempts = slices.DeleteFunc(slices.Clone(attempts), func(a jobs.AttemptCourse) bool { return a.Ticket && orElse(a.State, "") == fleet.Admitted })
	for _, a := range attempts[:min(len(attempts), most)] {
		state := orElse(a.State, "-")
		if a.Status == "estimated" {
			state += " (estimated)"
		}
		var gpus, indexes []string
		for _, device := range a.GPUs {
			gpus = append(gpus, strings.Join(strings.Fields(device.Count+" "+device.Model+" "+device.Slice), " "))
		}
		for _, on := range a.Indexes {
			indexes = append(indexes, strings.ReplaceAll(strings.Trim(fmt.Sprint(on.IDs), "[]"), " ", ","))
		}
		rows = append(rows, row{Cells: []string{
			a.ID, state, orElse(a.Queue, "-"), orElse(a.Nodes, "-"), strings.Join(gpus, " + "), cmp.Or(strings.Join(indexes, " "), "-"), second(a.Start), span(&a.HeldSeconds),
		}})
	}
	more := ""
	if len(attempts) > most {
		more = "and " + words.Count(len(attempts)-most, "more attempt") + ", listed in the JSON"
	}
	writeGrid(out, []column{{"attempt", false}, {"state", false}, {"queue", false}, {"nodes", false}, {"GPUs", false}, {"indexes", false}, {"start", false}, {"held", true}}, rows, more, nil)
}

// Queues writes each queue as it is now, and then its waits by size of job.
func Queues(w io.Writer, list *jobs.QueueList) error {
	var now, waits []row
	for _, q := range list.Queues {
		name := orElse(q.Name, "(none)")
		if orElse(q.Kind, "") == fleet.QueueQoS {
			name = "qos " + name
		}
		cluster, commonest := orElse(q.Cluster, "-"), ""
		for _, reason := range slices.Sorted(maps.Keys(q.Reasons)) {
			if q.Reasons[reason] > q.Reasons[commonest] {
				commonest = reason
			}
		}
		used := q.Used
		if q.OverQuota {
			used += " (over)"
		}
		now = append(now, row{Cells: []string{
			cluster, name, orElse(q.Guaranteed, "-"), orElse(q.Quota, "-"), used, strconv.Itoa(q.Running), strconv.Itoa(q.Waiting), q.Backlog, span(q.Oldest), commonest,
		}})
		sizes := q.Sizes
		if len(sizes) > 1 {
			sizes = append([]jobs.SizeWait{{GPUs: "all", Wait: q.Wait}}, sizes...)
		}
		for _, size := range sizes {
			waits = append(waits, row{Cells: []string{cluster, name, size.GPUs, words.Group(strconv.Itoa(size.Attempts)), span(size.Median), span(size.P95)}})
		}
	}
	out := bufio.NewWriter(w)
	writeGrid(out, []column{
		{"cluster", false}, {"queue", false}, {"guaranteed", true}, {"quota", true}, {"used", true}, {"running", true}, {"waiting", true}, {"backlog", true}, {"longest", true}, {"why", false},
	}, now, "Guaranteed, quota, used and backlog are GPUs; running and waiting are jobs.", nil)
	window := "in all the records"
	if list.From != nil || list.To != nil {
		window = fmt.Sprintf("from %s to %s, %s", clock(orElse(list.From, "the first record")), clock(orElse(list.To, "now")), list.Zone)
	}
	fmt.Fprintf(out, "\nWaits of the jobs that started %s\n", window)
	writeGrid(out, []column{{"cluster", false}, {"queue", false}, {"GPUs", true}, {"jobs", true}, {"p50", true}, {"p95", true}}, waits, "", nil)
	return out.Flush()
}

// Clusters writes how fresh each followed cluster's records are.
func Clusters(w io.Writer, clusters []ledger.ClusterStatus) error {
	var rows []row
	var notes []string
	for _, c := range clusters {
		state := "up to date at " + orElse(c.Seen, "")
		if c.Seen == nil {
			state = "not read yet"
		} else if c.Stale {
			state = "stale since " + *c.Seen
		}
		if rows = append(rows, row{Cells: []string{c.Name, c.Scheduler, state}}); c.Error != nil {
			notes = append(notes, words.Printable(c.Name+": "+*c.Error))
		}
		for _, warning := range c.Warnings {
			notes = append(notes, words.Printable(c.Name+": "+warning))
		}
	}
	if len(rows) == 0 {
		notes = []string{"None is followed. See `gputally follow --help`."}
	}
	out := bufio.NewWriter(w)
	writeGrid(out, []column{{"cluster", false}, {"scheduler", false}, {"state", false}}, rows, strings.Join(notes, "\n"), nil)
	return out.Flush()
}
