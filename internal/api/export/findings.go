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

func spellLoss(loss findings.Loss, currency *string) string {
	text := hours(loss.GPUSeconds) + " GPU-hours"
	switch {
	case loss.Cost == nil:
		return text + ", unpriced"
	case loss.UnpricedGPUSeconds != "0":
		text += ", " + hours(loss.UnpricedGPUSeconds) + " of them unpriced"
	}
	return words.Group(*loss.Cost) + " " + *currency + " (" + text + ")"
}

func kindName(kind string) string { return strings.ReplaceAll(kind, "_", " ") }

// Findings writes them for a terminal. A single one gets all its evidence.
func Findings(w io.Writer, list *findings.FindingList) error {
	out := bufio.NewWriter(w)
	say := func(format string, args ...any) { fmt.Fprintln(out, words.Printable(fmt.Sprintf(format, args...))) }
	fmt.Fprintf(out, "Lost GPU time\n%s\n\n", window(list.From, list.To, list.Zone))
	var rows []row
	for _, kind := range list.Kinds {
		name := kindName(kind.Kind)
		if kind.Kind == findings.KindStranded {
			name += " (not in the total)"
		}
		rows = append(rows, row{Cells: []string{name, words.Group(strconv.Itoa(kind.Findings)), hours(kind.GPUSeconds), money(kind.Cost, "unpriced")}})
	}
	if len(rows) == 0 {
		say("Nothing was found in the %s GPU-hours that were held.", hours(list.Allocated))
		return out.Flush()
	}
	total := row{Cells: []string{"Total, of " + hours(list.Allocated) + " held", "", hours(list.Total.GPUSeconds), money(list.Total.Cost, "unpriced")}}
	writeGrid(out, []column{{"kind", false}, {"findings", true}, {"GPU-hours", true}, {strings.TrimSpace("cost " + orElse(list.Currency, "")), true}}, rows, "", &total)
	for _, f := range list.Findings {
		state := ""
		if f.Ongoing != nil {
			state = ", ongoing"
		}
		fmt.Fprintln(out)
		say("%s  %s: %s, owner %s%s", f.ID, kindName(f.Kind), spellLoss(f.Loss, list.Currency), f.Owner, state)
		say("  %s", f.Summary)
		for i, evidence := range f.Evidence {
			if i < 2 || len(list.Findings) == 1 {
				say("  - %s", evidence)
			}
		}
		if say("  Next: %s", f.NextStep); f.Review != nil && f.Status != findings.Open {
			say("  It was %s by %s at %s: %s", f.Status, f.Review.By, clock(f.Review.At), f.Review.Reason)
		}
	}
	fmt.Fprintf(out, "\n%s of %s", words.Group(strconv.Itoa(len(list.Findings))), words.Count(list.FindingCount, "finding"))
	if list.Muted > 0 {
		fmt.Fprintf(out, ", and %d muted (--status muted)", list.Muted)
	}
	fmt.Fprintln(out)
	return out.Flush()
}

// Nodes writes those that did damage for a terminal, or with all every one.
func Nodes(w io.Writer, list *findings.NodeList, all bool) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "Hardware by damage\n%s\n\n", window(list.From, list.To, list.Zone))
	var rows []row
	add := func(name, model string, d *findings.Damage) {
		repeats := map[bool]string{true: "several workloads"}[d.Repeats]
		rows = append(rows, row{Cells: []string{
			name, model, strconv.Itoa(d.Faults), strconv.Itoa(len(d.Killed)), strconv.Itoa(len(d.Slowed)), hours(d.GPUSeconds), money(d.Cost, "unpriced"),
			words.List(d.FaultNames, 3), repeats,
		}})
	}
	for i := range list.Nodes {
		if n := &list.Nodes[i]; all || n.Faults+len(n.Findings) > 0 {
			add(n.Node, orElse(n.Model, "-"), &n.Damage)
			for k := range n.GPUs[:min(len(n.GPUs), 3)] {
				add("  "+n.GPUs[k].GPU, "", &n.GPUs[k].Damage)
			}
		}
	}
	note := fmt.Sprintf("%s of %s had a fault or slowed a job", words.Group(strconv.Itoa(list.Damaged)), words.Count(list.NodeCount, "node"))
	if len(rows) == 0 {
		fmt.Fprintln(out, note)
		return out.Flush()
	}
	writeGrid(out, []column{
		{"node", false}, {"model", false}, {"faults", true}, {"killed", true}, {"slowed", true}, {"GPU-hours", true},
		{strings.TrimSpace("cost " + orElse(list.Currency, "")), true}, {"what", false}, {"hit", false},
	}, rows, note, nil)
	for _, n := range list.Nodes {
		if n.Advice != nil {
			fmt.Fprintf(out, "\n%s\n", words.Printable(n.Node+": "+*n.Advice))
		}
		if n.Command != nil {
			fmt.Fprintf(out, "  %s\n", words.Printable(*n.Command))
		}
	}
	return out.Flush()
}
