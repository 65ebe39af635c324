//go:build integration

package integration

// The helpers in this file compare what the dashboard shows with what the command line prints.

import (
	"encoding/json"
	"fmt"
	neturl "net/url"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// printed runs a command against the browser's server, and returns its JSON output.
func printed[T any](b *browser, args ...string) (answer T) {
	b.t.Helper()
	text := output(b.t, "", binary, append(args, "--server", b.url, "--format", "json")...)
	check(b.t, json.Unmarshal([]byte(text), &answer))
	return answer
}

// usd spells an amount as the dashboard does.
func usd(amount *string) string {
	if amount == nil {
		return "unpriced"
	}
	return words.Group(*amount) + " USD"
}

// showsStatement compares the page with the table that the command prints: each line's name, jobs, hours and cost.
func (b *browser) showsStatement(args ...string) {
	b.t.Helper()
	s := statement(b.t, args...)
	if len(s.Lines) == 0 {
		b.t.Fatal("the command prints no lines")
	}
	b.shows("Charged " + words.Group(*s.Total.Cost) + " " + *s.Currency)

	table := output(b.t, "", binary, append([]string{"statement", "--tz", "UTC"}, args...)...)
	_, fromHeader, _ := strings.Cut(table, " JOBS ")
	rows := strings.Split(fromHeader, "\n")[1:]
	total := ledger.Line{Figures: s.Total.Figures}
	for i, line := range append(s.Lines, total) {
		nameJobsAndHours := strings.Join(strings.Fields(rows[i])[:3], " ")
		b.shows(nameJobsAndHours + " " + words.Group(*line.Cost))
	}
}

// walk compares the figures on each page with those that the commands print, for a window that has ended.
// The flags must be "--from", a time, "--to" and a time, in that order.
func (b *browser) walk(flags ...string) {
	b.t.Helper()
	const findingsPerPage = 25
	window := "&from=" + flags[1] + "&to=" + flags[3]
	inWindow := func(command ...string) []string {
		return slices.Concat(command, []string{"--tz", "UTC"}, flags)
	}
	total := printed[ledger.Statement](b, inWindow("statement")...).Total
	found := printed[findings.FindingList](b, inWindow("findings")...)

	b.open("page=overview" + window)
	b.shows("Charged "+usd(total.Cost), "Lost "+usd(found.Total.Cost), words.Count(total.Jobs, "job"))

	for _, by := range []string{"account", "outcome"} {
		b.open("page=costs&by=" + by + window)
		b.showsStatement(append([]string{"--server", b.url, "--by", by}, flags...)...)
	}

	b.open("page=findings" + window)
	for _, finding := range found.Findings[:min(len(found.Findings), findingsPerPage)] {
		b.shows(finding.Summary + " " + usd(finding.Cost))
	}

	b.open("page=jobs&tab=queues" + window)
	for _, queue := range printed[jobs.QueueList](b, inWindow("queues")...).Queues {
		if queue.Name != nil {
			b.shows(fmt.Sprintf("%s %d ", *queue.Name, queue.Wait.Attempts))
		}
	}

	listed := printed[jobs.JobList](b, inWindow("jobs", "--limit", "12")...).Jobs
	if len(listed) == 0 {
		b.t.Fatal("there is no job to compare")
	}
	b.open("page=jobs" + window)
	b.shows(words.Count(total.Jobs, "job")+" held", "which cost "+usd(total.Cost))
	for _, job := range listed {
		if job.Cost != nil {
			wantText(b.t, b.listedCost(job.ID), words.Group(*job.Cost))
		}
	}
	for _, job := range listed[:min(len(listed), 4)] {
		b.compareJobPage(job.ID)
	}
}

// listedCost returns the last cell of each row that the list of jobs has for an id.
func (b *browser) listedCost(id string) string {
	b.t.Helper()
	return b.eval(`[...document.querySelectorAll("tbody tr")]
		.filter((row) => row.cells[0].innerText === %q)
		.map((row) => row.lastChild.innerText)`, id)
}

// compareJobPage checks the cost on a job's own page. It skips a job that is unpriced, or whose cost still grows.
func (b *browser) compareJobPage(id string) {
	b.t.Helper()
	job := printed[jobs.Timelines](b, "jobs", id).Jobs[0]
	if job.Cost == nil || job.Attempts[len(job.Attempts)-1].End == nil {
		return
	}
	b.open("page=jobs&job=" + neturl.QueryEscape(id))
	b.shows("Cost " + usd(job.Cost))
	b.inspectAsItIs()
}
