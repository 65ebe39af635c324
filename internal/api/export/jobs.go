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
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

const maxShownAttempts = 50

// JobTable writes a list of jobs for a terminal, with a row for each attempt. Only a job's first
// row has its name and its figures.
func JobTable(w io.Writer, list *jobs.JobList) error {
	t := newTable("job", "name", "account", "user", "state", "nodes", "start",
		">held", ">GPU-hours", withCurrency(">cost", list.Currency))
	for _, job := range list.Jobs {
		names := []string{job.ID, orDash(job.Name), orDash(job.Account), orDash(job.User)}
		figures := []string{formatHours(job.GPUSeconds), formatCost(job.Cost)}
		for _, attempt := range job.Attempts {
			state := attemptState(attempt.State, attempt.Status)
			if job.Runaway && attempt.Status == "open" {
				state += " (runaway?)"
			}
			details := []string{
				state,
				orDash(attempt.Nodes),
				formatTime(orDash(attempt.Start)),
				formatDuration(&attempt.HeldSeconds),
			}
			t.addRow(slices.Concat(names, details, figures)...)
			clear(names)
			clear(figures)
		}
	}
	t.Note = fmt.Sprintf("%s of %s; times in %s",
		formatCount(len(list.Jobs)), words.Count(list.JobCount, "job"), list.Zone)
	return t.writeTo(w)
}

// attemptState returns the scheduler's state of an attempt, and says if its end is only an estimate.
func attemptState(state *string, status string) string {
	if status == "estimated" {
		return orDash(state) + " (estimated)"
	}
	return orDash(state)
}

// Timelines writes where each job's time went, for a terminal. It names the phases in plain words.
// PaddleFlow's names for the same times, such as T5 and 5-Pending, are only in the JSON.
func Timelines(w io.Writer, list *jobs.Timelines) error {
	out := bufio.NewWriter(w)
	for i := range list.Jobs {
		if i > 0 {
			fmt.Fprintln(out)
		}
		printTimeline(out, &list.Jobs[i], list)
	}
	if hidden := list.JobCount - len(list.Jobs); hidden > 0 {
		fmt.Fprintf(out, "\nand %s with that id\n", words.Count(hidden, "more job"))
	}
	return out.Flush()
}

func printTimeline(out *bufio.Writer, job *jobs.Timeline, list *jobs.Timelines) {
	cost := "unpriced"
	if job.Cost != nil {
		cost = formatAmount(job.Cost, list.Currency)
	}
	printLine(out, "%s", timelineTitle(job))
	fmt.Fprintf(out, "%s GPU-hours, %s. %s. Times are in %s.\n\n",
		formatHours(job.GPUSeconds), cost, describePhaseTotals(job.Seconds), list.Zone)

	phasesTable(job).print(out)
	fmt.Fprintln(out)
	attemptsTable(job.Attempts).print(out)

	notes := timelineNotes(job)
	if len(notes) > 0 {
		fmt.Fprintln(out)
	}
	for _, note := range notes {
		printLine(out, "%s", note)
	}
}

// timelineTitle returns a text such as "Job 42 (train) on lab, account vision, user ann: COMPLETED".
func timelineTitle(job *jobs.Timeline) string {
	title := orElse(job.Kind, "Job") + " " + job.ID
	if job.Kind == nil && job.Name != nil {
		title += " (" + *job.Name + ")"
	}
	addIfKnown := func(prefix string, text *string) {
		if text != nil {
			title += prefix + *text
		}
	}
	addIfKnown(" on ", job.Cluster)
	addIfKnown(", account ", job.Account)
	addIfKnown(", user ", job.User)
	addIfKnown(": ", job.State)
	return title
}

// describePhaseTotals returns a text such as "2h00m running and 5m00s pending", longest phase first.
func describePhaseTotals(seconds map[string]string) string {
	phases := slices.SortedFunc(maps.Keys(seconds), func(a, b string) int {
		return cmp.Or(cmp.Compare(approximate(seconds[b]), approximate(seconds[a])), cmp.Compare(a, b))
	})
	var totals []string
	for _, phase := range phases {
		totals = append(totals, formatDuration(new(seconds[phase]))+" "+phase)
	}
	return cmp.Or(words.List(totals, len(totals)), "No time has passed")
}

func phasesTable(job *jobs.Timeline) *table {
	t := newTable("from", "phase", ">for", ">GPUs", "why")
	for _, phase := range job.Phases {
		cells := []string{
			formatTime(phase.From),
			phase.Name,
			formatDuration(&phase.Seconds),
			phase.GPUs,
			orEmpty(phase.Reason),
		}
		t.Rows = append(t.Rows, row{Cells: cells, Bar: approximate(phase.Seconds)})
	}
	t.scaleBars()
	return t
}

// timelineNotes returns each distinct message of the scheduler, and each reason for a missing price.
func timelineNotes(job *jobs.Timeline) []string {
	var notes []string
	for _, phase := range job.Phases {
		if phase.Message != nil {
			notes = appendIfNew(notes, *phase.Reason+": "+*phase.Message)
		}
	}
	for _, attempt := range job.Attempts {
		if attempt.Unpriced != nil {
			notes = appendIfNew(notes, "Unpriced: "+*attempt.Unpriced)
		}
	}
	return notes
}

func attemptsTable(attempts []jobs.AttemptCourse) *table {
	// A job's place in a queue is of no more interest once it was admitted, and its pods took over.
	attempts = slices.DeleteFunc(slices.Clone(attempts), func(attempt jobs.AttemptCourse) bool {
		return attempt.Ticket && orEmpty(attempt.State) == fleet.Admitted
	})

	t := newTable("attempt", "state", "queue", "nodes", "GPUs", "indexes", "start", ">held")
	for _, attempt := range attempts[:min(len(attempts), maxShownAttempts)] {
		t.addRow(
			attempt.ID,
			attemptState(attempt.State, attempt.Status),
			orDash(attempt.Queue),
			orDash(attempt.Nodes),
			describeGPUs(&attempt),
			describeIndexes(attempt.Indexes),
			formatTime(orDash(attempt.Start)),
			formatDuration(&attempt.HeldSeconds),
		)
	}
	if hidden := len(attempts) - maxShownAttempts; hidden > 0 {
		t.Note = "and " + words.Count(hidden, "more attempt") + ", listed in the JSON"
	}
	return t
}

// describeGPUs returns a text such as "2 a100 + 1 a100 1g.10gb".
func describeGPUs(attempt *jobs.AttemptCourse) string {
	var groups []string
	for _, gpus := range attempt.GPUs {
		knownParts := strings.Fields(gpus.Count + " " + gpus.Model + " " + gpus.Slice)
		groups = append(groups, strings.Join(knownParts, " "))
	}
	return strings.Join(groups, " + ")
}

// describeIndexes returns the GPUs on each group of nodes, such as "0,1 4,5".
func describeIndexes(indexes []fleet.Indexes) string {
	var groups []string
	for _, group := range indexes {
		var ids []string
		for _, id := range group.IDs {
			ids = append(ids, strconv.Itoa(id))
		}
		groups = append(groups, strings.Join(ids, ","))
	}
	return cmp.Or(strings.Join(groups, " "), "-")
}
