package export

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/text/words"
)

// Board returns the lines of a view of GPUs: those above the table, its heading, and its rows.
func Board(b *activity.Board) (summary []string, heading string, rows []string) {
	var cells [][]string
	for _, gpu := range b.GPUs {
		name := gpu.UUID[:min(len(gpu.UUID), len("GPU-12345678"))]
		if gpu.Index != nil {
			name = strconv.Itoa(*gpu.Index)
		}
		model := strings.TrimPrefix(orElse(gpu.Model, "-"), "NVIDIA ")
		cells = append(cells, useCells(b, gpu.LiveUse, len(gpu.Faults) > 0, []string{gpu.Node, name, model},
			reading(gpu.Temperature, 1, "%.0f"), reading(gpu.Power, 1, "%.0f"), money(gpu.CostPerHour, "-")))
		for _, instance := range gpu.Instances {
			cells = append(cells, useCells(b, instance.LiveUse, false, []string{gpu.Node, name + ":" + instance.ID, "  MIG " + orElse(instance.Profile, "")}, "", "", ""))
		}
	}
	var table strings.Builder
	_ = Grid(&table, []string{"node", "GPU", "model", "state", ">busy", ">GiB", ">°C", ">W", ">" + orElse(b.Currency, "cost") + "/h", "holder"}, cells, "") // a builder does not fail
	lines := strings.Split(strings.TrimSuffix(table.String(), "\n"), "\n")
	return boardSummary(b), lines[0], lines[1:]
}

func ago(b *activity.Board, t time.Time) string {
	return span(new(strconv.Itoa(max(0, int(b.Time.Sub(t).Seconds())))))
}

func useCells(b *activity.Board, use activity.LiveUse, faulty bool, first []string, more ...string) []string {
	state := use.State
	if use.State == activity.Idle.String() {
		state += " " + ago(b, *use.QuietSince)
	} else if use.QuietSince != nil {
		state = "quiet " + ago(b, *use.QuietSince)
	}
	if use.IsHung {
		state = "hung"
	}
	if faulty && use.State != activity.Gone.String() {
		state = "FAULT " + state
	}
	const gib = 1 << 30
	memory := reading(use.MemoryUsed, gib, "%.0f")
	if use.MemoryTotal != nil {
		memory += reading(use.MemoryTotal, gib, "/%.0f")
	}
	return slices.Concat(first, []string{state, reading(use.Utilization, 1, "%.0f%%"), memory}, more, []string{holderNames(use.Holders)})
}

const maxBoardWarnings = 5

func boardSummary(b *activity.Board) []string {
	states, nodes, held, heldIdle, unpriced := map[string]int{}, map[string]bool{}, 0, 0, 0
	var warnings []string
	for _, gpu := range b.GPUs {
		states[gpu.State]++
		nodes[gpu.Node] = true
		if len(gpu.Holders) > 0 || slices.ContainsFunc(gpu.Instances, func(i activity.LiveInstance) bool { return len(i.Holders) > 0 }) {
			if held++; gpu.State == activity.Idle.String() {
				heldIdle++
			}
		}
		if gpu.CostPerHour == nil {
			unpriced++
		}
		for _, fault := range gpu.Faults {
			warnings = append(warnings, fmt.Sprintf("%s %s: %s", gpu.Node, gpu.UUID, fault))
		}
	}
	for _, fault := range b.NodeFaults {
		warnings = append(warnings, strings.TrimSpace(fault.Node+" "+fault.GPU)+": "+fault.Meaning)
	}
	first := fmt.Sprintf("%s on %s: %d held; %d active, %d idle (%d of them held), %d unknown, %d lost",
		words.Count(len(b.GPUs), "GPU"), words.Count(len(nodes), "node"), held, states["active"], states["idle"], heldIdle, states["unknown"], states["lost"])
	second := "No GPU has a price: give --rate or --prices"
	if b.Currency != nil {
		if second = fmt.Sprintf("%s %s an hour, of which %s is idle", money(b.CostPerHour, ""), *b.Currency, money(b.IdleCostPerHour, "")); unpriced > 0 {
			second += "; " + words.Count(unpriced, "GPU") + " unpriced"
		}
	}
	if len(b.GPUs) == 0 {
		first, second = "No GPU has been heard of.", "Run `gputally agent` on each node; `gputally doctor` says what one lacks."
	}
	for _, agent := range b.Agents {
		warnings = append(warnings, agentWarnings(b, agent)...)
	}
	if more := len(warnings) - maxBoardWarnings; more > 0 {
		warnings = append(warnings[:maxBoardWarnings], "and "+words.Count(more, "more warning")+"; see --format json")
	}
	lines := []string{first, second}
	for _, warning := range warnings {
		lines = append(lines, "! "+words.Printable(warning))
	}
	return lines
}

func agentWarnings(b *activity.Board, agent activity.AgentStatus) (warnings []string) {
	say := func(applies bool, format string, args ...any) {
		if applies {
			warnings = append(warnings, agent.Node+": "+fmt.Sprintf(format, args...))
		}
	}
	skew := *cmp.Or(agent.Skew, new(0.0))
	say(skew > forward.MaxSkew.Seconds(), "its clock is %.0f s ahead of the server's", skew)
	say(-skew > forward.MaxSkew.Seconds(), "its clock is %.0f s behind the server's", -skew)
	say(b.Time.Sub(agent.Seen).Seconds()+skew > float64(activity.Reach/1000), "its agent has been silent for %s", ago(b, agent.Seen))
	say(agent.Dropped > 0, "its agent had no room for %.0f rows", agent.Dropped)
	say(agent.Trouble != nil, "%s", orElse(agent.Trouble, ""))
	return warnings
}
