package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Verdict writes a run's report for a terminal.
func Verdict(w io.Writer, r *diagnose.Report) error {
	out := bufio.NewWriter(w)
	say := func(name, text string) {
		if text != "" {
			fmt.Fprintf(out, "%-10s %s\n", name, words.Printable(text))
		}
	}
	fmt.Fprintf(out, "%s\n\n", words.Printable(r.Summary))
	run := []string{r.Run, words.Count(r.Ranks, "rank")}
	if r.Steps > 0 {
		run = append(run, words.Count(r.Steps, "step"))
	}
	if r.Attempts > 1 {
		run = append(run, words.Count(r.Attempts, "attempt"))
	}
	if r.Job != nil {
		run = append(run, "job "+*r.Job)
	}
	if r.TokensPerSecond != nil {
		run = append(run, words.Group(fmt.Sprintf("%.0f", *r.TokensPerSecond))+" tokens a second")
	}
	say("Run", strings.Join(run, ", "))
	if say("Verdict", r.Verdict); r.Slowdown != nil {
		say("Slowdown", fmt.Sprintf("%.2fx over the whole attempt", *r.Slowdown))
	}
	say("Since", orElse(r.Since, ""))
	for _, text := range r.Evidence {
		say("Evidence", text)
	}
	say("Next step", r.NextStep)
	for _, f := range r.Others {
		if f.Attempt != r.Attempt {
			f.Summary = "In an earlier attempt: " + f.Summary
		}
		say("Also", f.Summary)
	}
	for _, advice := range r.Advice {
		say("Advice", advice.Message)
	}
	say("Goodput", goodput(r.Goodput))
	for _, stack := range r.Stacks {
		const shown = 3
		fmt.Fprintf(out, "\n%s %s, innermost last:\n", map[bool]string{true: "Rank", false: "Ranks"}[len(stack.Ranks) == 1], diagnose.RankRanges(stack.Ranks))
		// The program's own frames say more than a library's.
		for i, frame := range stack.Frames {
			if _, inLibrary, found := strings.Cut(frame, "-packages/"); !found && i >= len(stack.Frames)-25 {
				fmt.Fprintln(out, " ", words.Printable(frame))
			} else if i >= len(stack.Frames)-shown {
				fmt.Fprintln(out, " ", words.Printable(inLibrary))
			}
		}
	}
	return out.Flush()
}

func goodput(g *diagnose.Goodput) string {
	if g == nil {
		return ""
	}
	var parts []string
	for i, term := range [...]fact{
		{"productive", g.Productive}, {"starting", g.Starting}, {"input stall", g.Input}, {"straggler wait", g.Straggler}, {"network", g.Network},
		{"checkpoint", g.Checkpoint}, {"evaluation", g.Evaluation}, {"hung", g.Hung}, {"redone", g.Redone}, {"unknown", g.Unknown},
	} {
		if part := ratio(approximate(term.Value), approximate(g.Total)); part >= 0.005 || i == 0 {
			parts = append(parts, fmt.Sprintf("%.0f%% %s", 100*part, term.Name))
		}
	}
	return hours(g.Total) + " GPU-hours: " + strings.Join(parts, ", ")
}

// Runs writes a line for each, for a terminal.
func Runs(w io.Writer, runs []diagnose.Standing) error {
	if len(runs) == 0 {
		_, err := fmt.Fprintln(w, "No run has reported. Start one with `gputally run --server URL -- COMMAND`.")
		return err
	}
	named := map[string]int{}
	for _, r := range runs {
		named[r.Run]++
	}
	var rows []row
	for _, r := range runs {
		if named[r.Run] > 1 {
			r.Run += fmt.Sprintf(" (account %s, cluster %s)", *cmp.Or(r.Account, new("-")), *cmp.Or(r.Cluster, new("-")))
		}
		slowdown := "-"
		if r.Slowdown != nil {
			slowdown = fmt.Sprintf("%.2fx", *r.Slowdown)
		}
		rows = append(rows, row{Cells: []string{
			r.Run, r.State, clock(r.Heard), strconv.Itoa(r.Ranks), words.Group(strconv.Itoa(r.Steps)), r.Verdict, diagnose.RankRanges(r.Culprits), slowdown, money(r.Cost, "-"),
		}})
	}
	out := bufio.NewWriter(w)
	writeGrid(out, []column{{"run", false}, {"state", false}, {"heard", false}, {"ranks", true}, {"steps", true}, {"verdict", false}, {"culprits", false}, {"slowdown", true}, {"lost", true}}, rows, "", nil)
	return out.Flush()
}
