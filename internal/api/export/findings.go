package export

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	maxShownEvidence    = 2
	maxShownFaultNames  = 3
	maxShownGPUsPerNode = 3
)

// Findings writes the lost time of each kind and then each finding, for a terminal. A finding that
// is listed alone gets all its evidence.
func Findings(w io.Writer, list *findings.FindingList) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "Lost GPU time\n%s\n\n", formatWindow(list.From, list.To, list.Zone))
	if len(list.Kinds) == 0 {
		printLine(out, "Nothing was found in the %s GPU-hours that were held.", formatHours(list.Allocated))
		return out.Flush()
	}

	kindsTable(list).print(out)
	for i := range list.Findings {
		fmt.Fprintln(out)
		printFinding(out, &list.Findings[i], list)
	}

	fmt.Fprintf(out, "\n%s of %s", formatCount(len(list.Findings)), words.Count(list.FindingCount, "finding"))
	if list.Muted > 0 {
		fmt.Fprintf(out, ", and %d muted (--status muted)", list.Muted)
	}
	fmt.Fprintln(out)
	return out.Flush()
}

func kindName(kind string) string { return strings.ReplaceAll(kind, "_", " ") }

func kindsTable(list *findings.FindingList) *table {
	t := newTable("kind", ">findings", ">GPU-hours", withCurrency(">cost", list.Currency))
	for _, kind := range list.Kinds {
		name := kindName(kind.Kind)
		if kind.Kind == findings.KindStranded {
			name += " (not in the total)"
		}
		t.addRow(name, formatCount(kind.Findings), formatHours(kind.GPUSeconds), formatCost(kind.Cost))
	}
	label := "Total, of " + formatHours(list.Allocated) + " held"
	t.Total = &row{Cells: []string{label, "", formatHours(list.Total.GPUSeconds), formatCost(list.Total.Cost)}}
	return t
}

func printFinding(out *bufio.Writer, f *findings.Finding, list *findings.FindingList) {
	ongoing := ""
	if f.Ongoing != nil {
		ongoing = ", ongoing"
	}
	loss := formatLoss(f.Loss, list.Currency)
	printLine(out, "%s  %s: %s, owner %s%s", f.ID, kindName(f.Kind), loss, f.Owner, ongoing)
	printLine(out, "  %s", f.Summary)

	evidence := f.Evidence
	if len(list.Findings) > 1 {
		evidence = evidence[:min(len(evidence), maxShownEvidence)]
	}
	for _, text := range evidence {
		printLine(out, "  - %s", text)
	}

	printLine(out, "  Next: %s", f.NextStep)
	if f.Review != nil && f.Status != findings.Open {
		printLine(out, "  It was %s by %s at %s: %s", f.Status, f.Review.By, formatTime(f.Review.At), f.Review.Reason)
	}
}

// formatLoss returns a text such as "12.50 USD (5.00 GPU-hours)".
func formatLoss(loss findings.Loss, currency *string) string {
	hours := formatHours(loss.GPUSeconds) + " GPU-hours"
	if loss.Cost == nil {
		return hours + ", unpriced"
	}
	if loss.UnpricedGPUSeconds != "0" {
		hours += ", " + formatHours(loss.UnpricedGPUSeconds) + " of them unpriced"
	}
	return formatAmount(loss.Cost, currency) + " (" + hours + ")"
}

// Nodes writes the nodes that had a fault or slowed a job, and what to do about them, for a
// terminal. If all is set, it lists the other nodes too.
func Nodes(w io.Writer, list *findings.NodeList, all bool) error {
	t := newTable("node", "model", ">faults", ">killed", ">slowed", ">GPU-hours",
		withCurrency(">cost", list.Currency), "what", "hit")
	for i := range list.Nodes {
		node := &list.Nodes[i]
		if !all && node.Faults == 0 && len(node.Findings) == 0 {
			continue
		}
		addDamageRow(t, node.Node, orDash(node.Model), &node.Damage)
		for _, gpu := range node.GPUs[:min(len(node.GPUs), maxShownGPUsPerNode)] {
			addDamageRow(t, "  "+gpu.GPU, "", &gpu.Damage)
		}
	}
	t.Note = fmt.Sprintf("%s of %s had a fault or slowed a job",
		formatCount(list.Damaged), words.Count(list.NodeCount, "node"))

	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "Hardware by damage\n%s\n\n", formatWindow(list.From, list.To, list.Zone))
	if len(t.Rows) == 0 {
		fmt.Fprintln(out, t.Note)
		return out.Flush()
	}
	t.print(out)
	for _, node := range list.Nodes {
		if node.Advice != nil {
			fmt.Fprintln(out)
			printLine(out, "%s: %s", node.Node, *node.Advice)
		}
		if node.Command != nil {
			printLine(out, "  %s", *node.Command)
		}
	}
	return out.Flush()
}

func addDamageRow(t *table, name, model string, damage *findings.Damage) {
	hit := ""
	if damage.Repeats {
		hit = "several workloads"
	}
	t.addRow(
		name,
		model,
		strconv.Itoa(damage.Faults),
		strconv.Itoa(len(damage.Killed)),
		strconv.Itoa(len(damage.Slowed)),
		formatHours(damage.GPUSeconds),
		formatCost(damage.Cost),
		words.List(damage.FaultNames, maxShownFaultNames),
		hit,
	)
}
