package export

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/text/words"
)

// Activity writes a report for a terminal.
func Activity(w io.Writer, r *activity.Summary) error {
	if r.From == nil {
		return nil
	}
	figures := func(key []string, f activity.Times) []string {
		return append(key, words.Group(strconv.Itoa(f.GPUs)), hours(f.GPUSeconds), hours(f.Active), hours(f.Idle), hours(f.Unknown), hours(f.Lost),
			reading(f.Utilization, 1, "%.0f%%"), reading(f.Energy, 1, "%.2f"))
	}
	var rows [][]string
	for _, line := range r.Lines {
		var key []string
		for _, name := range r.By {
			key = append(key, orElse(line.Key[name], "-"))
		}
		rows = append(rows, figures(key, line.Times))
	}
	if len(r.By) > 0 {
		total := make([]string, len(r.By))
		total[0] = "Total"
		rows = append(rows, figures(total, r.Total))
	}
	note := fmt.Sprintf("\nIdle is under %g%% busy for %s or more.", r.IdleBelow, span(&r.IdleAfter))
	if r.LineCount > len(r.Lines) {
		note += " The total is of all " + words.Count(r.LineCount, "line") + "."
	}
	fmt.Fprintf(w, "GPU-hours from %s to %s\n\n", clock(*r.From), clock(*r.To))
	return Grid(w, slices.Concat(r.By, []string{">GPUs", ">in all", ">active", ">idle", ">unknown", ">lost", ">busy", ">kWh"}), rows, note)
}

func holderNames(holders []activity.Tenant) string {
	var names []string
	for _, h := range holders {
		if h.Account != nil && !strings.HasPrefix(h.Name, *h.Account+"/") && h.Name != "user "+*h.Account {
			h.Name += " (" + *h.Account + ")"
		}
		names = append(names, h.Name)
	}
	if len(names) > 2 {
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}

// FaultList writes faults for a terminal, and then what each kind means.
func FaultList(w io.Writer, list *activity.FaultList) error {
	if list.FaultCount == 0 {
		_, err := fmt.Fprintln(w, "No fault is known.")
		return err
	}
	var rows [][]string
	var advice []string
	for _, f := range list.Faults {
		end := "open"
		if f.End != nil {
			if end = clock(*f.End); *f.End == f.Start {
				end = ""
			}
		}
		rows = append(rows, []string{clock(f.Start), end, f.Node, cmp.Or(f.UUID, f.PCI, f.Port), f.Name(), f.Class, holderNames(f.Hit)})
		if text := words.Printable(fmt.Sprintf("%s: %s. %s", f.Name(), f.Meaning, f.Action)); f.Meaning != "" && !slices.Contains(advice, text) {
			advice = append(advice, text)
		}
	}
	if more := list.FaultCount - len(list.Faults); more > 0 {
		advice = slices.Insert(advice, 0, "And "+words.Count(more, "earlier fault")+".")
	}
	return Grid(w, []string{"start", "end", "node", "device", "fault", "class", "hit"}, rows, "\n"+strings.Join(advice, "\n"))
}
