package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/text/words"
)

// Activity writes a summary of what GPUs did, for a terminal. It writes nothing if there were no samples.
func Activity(w io.Writer, summary *activity.Summary) error {
	if summary.From == nil {
		return nil
	}
	figureHeadings := []string{">GPUs", ">in all", ">active", ">idle", ">unknown", ">lost", ">busy", ">kWh"}
	t := newTable(slices.Concat(summary.By, figureHeadings)...)
	for _, line := range summary.Lines {
		var labels []string
		for _, key := range summary.By {
			labels = append(labels, orDash(line.Key[key]))
		}
		t.addRow(withActivityFigures(labels, line.Times)...)
	}
	if len(summary.By) > 0 {
		t.addRow(withActivityFigures(totalLabels(len(summary.By)), summary.Total)...)
	}

	t.Note = fmt.Sprintf("\nIdle is under %g%% busy for %s or more.",
		summary.IdleBelow, formatDuration(&summary.IdleAfter))
	if summary.LineCount > len(summary.Lines) {
		t.Note += " The total is of all " + words.Count(summary.LineCount, "line") + "."
	}

	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "GPU-hours from %s to %s\n\n", formatTime(*summary.From), formatTime(*summary.To))
	t.print(out)
	return out.Flush()
}

func withActivityFigures(labels []string, times activity.Times) []string {
	return append(labels,
		formatCount(times.GPUs),
		formatHours(times.GPUSeconds),
		formatHours(times.Active),
		formatHours(times.Idle),
		formatHours(times.Unknown),
		formatHours(times.Lost),
		formatReading("%.0f%%", times.Utilization),
		formatReading("%.2f", times.Energy),
	)
}

// holderNames names one or two holders, or else the first and a count of the rest.
func holderNames(holders []activity.Tenant) string {
	var names []string
	for _, holder := range holders {
		names = append(names, holderName(holder))
	}
	if len(names) > 2 {
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}

// holderName adds the account, unless the name already shows it, as in "vision/train-0".
func holderName(holder activity.Tenant) string {
	if holder.Account == nil {
		return holder.Name
	}
	account := *holder.Account
	if strings.HasPrefix(holder.Name, account+"/") || holder.Name == "user "+account {
		return holder.Name
	}
	return holder.Name + " (" + account + ")"
}

// FaultList writes faults for a terminal, and then what each kind means.
func FaultList(w io.Writer, list *activity.FaultList) error {
	if list.FaultCount == 0 {
		_, err := fmt.Fprintln(w, "No fault is known.")
		return err
	}
	var notes []string
	if hidden := list.FaultCount - len(list.Faults); hidden > 0 {
		notes = append(notes, "And "+words.Count(hidden, "earlier fault")+".")
	}

	t := newTable("start", "end", "node", "device", "fault", "class", "hit")
	for _, fault := range list.Faults {
		t.addRow(
			formatTime(fault.Start),
			formatFaultEnd(fault.Start, fault.End),
			fault.Node,
			cmp.Or(fault.UUID, fault.PCI, fault.Port),
			fault.Name(),
			fault.Class,
			holderNames(fault.Hit),
		)
		if fault.Meaning != "" {
			advice := fmt.Sprintf("%s: %s. %s", fault.Name(), fault.Meaning, fault.Action)
			notes = appendIfNew(notes, words.Printable(advice))
		}
	}
	t.Note = "\n" + strings.Join(notes, "\n")
	return t.writeTo(w)
}

// formatFaultEnd is empty for a fault that has no duration.
func formatFaultEnd(start string, end *string) string {
	switch {
	case end == nil:
		return "open"
	case *end == start:
		return ""
	}
	return formatTime(*end)
}

func appendIfNew(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}
