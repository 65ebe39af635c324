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
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	maxBoardWarnings = 5
	shortUUIDLength  = len("GPU-12345678")
)

// Board returns the screen of `gputally top` in parts, so that the rows can scroll: the lines above
// the table, the table's heading, and its rows.
func Board(b *activity.Board) (summary []string, heading string, rows []string) {
	costHeading := ">" + orElse(b.Currency, "cost") + "/h"
	t := newTable("node", "GPU", "model", "state", ">busy", ">GiB", ">°C", ">W", costHeading, "holder")
	for i := range b.GPUs {
		addBoardRows(t, &b.GPUs[i], b.Time)
	}

	var text strings.Builder
	_ = t.writeTo(&text) // A builder cannot fail.
	lines := strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
	return boardSummary(b), lines[0], lines[1:]
}

// addBoardRows adds a row for a GPU, and one for each of its MIG instances.
func addBoardRows(t *table, gpu *activity.LiveGPU, now time.Time) {
	name := gpu.UUID[:min(len(gpu.UUID), shortUUIDLength)]
	if gpu.Index != nil {
		name = strconv.Itoa(*gpu.Index)
	}
	state := describeUse(&gpu.LiveUse, now)
	if len(gpu.Faults) > 0 && gpu.State != activity.Gone.String() {
		state = "FAULT " + state
	}
	t.addRow(
		gpu.Node,
		name,
		strings.TrimPrefix(orDash(gpu.Model), "NVIDIA "),
		state,
		formatReading("%.0f%%", gpu.Utilization),
		formatMemoryUse(&gpu.LiveUse),
		formatReading("%.0f", gpu.Temperature),
		formatReading("%.0f", gpu.Power),
		formatMoney(gpu.CostPerHour, "-"),
		holderNames(gpu.Holders),
	)

	for _, instance := range gpu.Instances {
		t.addRow(
			gpu.Node,
			name+":"+instance.ID,
			"  MIG "+orEmpty(instance.Profile),
			describeUse(&instance.LiveUse, now),
			formatReading("%.0f%%", instance.Utilization),
			formatMemoryUse(&instance.LiveUse),
			"", "", "", // Only a whole GPU has a temperature, a power and a price.
			holderNames(instance.Holders),
		)
	}
}

func formatSince(since, now time.Time) string {
	return formatSeconds(max(0, int64(now.Sub(since).Seconds())))
}

// describeUse returns a state such as "active" or "idle 12m30s". "quiet" is for a GPU that has
// stopped working, but not yet for long enough to count as idle.
func describeUse(use *activity.LiveUse, now time.Time) string {
	switch {
	case use.IsHung:
		return "hung"
	case use.State == activity.Idle.String():
		return "idle " + formatSince(*use.QuietSince, now)
	case use.QuietSince != nil:
		return "quiet " + formatSince(*use.QuietSince, now)
	}
	return use.State
}

// formatMemoryUse returns the GiB that are used, and those there are if that is known: "12/80".
func formatMemoryUse(use *activity.LiveUse) string {
	used := formatGiB("%.0f", use.MemoryUsed)
	if use.MemoryTotal == nil {
		return used
	}
	return used + "/" + formatGiB("%.0f", use.MemoryTotal)
}

func boardSummary(b *activity.Board) []string {
	lines := []string{
		"No GPU has been heard of.",
		"Run `gputally agent` on each node; `gputally doctor` says what one lacks.",
	}
	if len(b.GPUs) > 0 {
		lines = []string{boardCounts(b), boardCost(b)}
	}

	warnings := boardWarnings(b)
	if hidden := len(warnings) - maxBoardWarnings; hidden > 0 {
		more := "and " + words.Count(hidden, "more warning") + "; see --format json"
		warnings = append(warnings[:maxBoardWarnings], more)
	}
	for _, warning := range warnings {
		lines = append(lines, "! "+words.Printable(warning))
	}
	return lines
}

func boardCounts(b *activity.Board) string {
	byState := map[string]int{}
	nodes := map[string]bool{}
	var held, heldIdle int
	for i := range b.GPUs {
		gpu := &b.GPUs[i]
		byState[gpu.State]++
		nodes[gpu.Node] = true
		if !isHeld(gpu) {
			continue
		}
		held++
		if gpu.State == activity.Idle.String() {
			heldIdle++
		}
	}
	return fmt.Sprintf("%s on %s: %d held; %d active, %d idle (%d of them held), %d unknown, %d lost",
		words.Count(len(b.GPUs), "GPU"), words.Count(len(nodes), "node"), held,
		byState["active"], byState["idle"], heldIdle, byState["unknown"], byState["lost"])
}

func isHeld(gpu *activity.LiveGPU) bool {
	hasHolder := func(instance activity.LiveInstance) bool { return len(instance.Holders) > 0 }
	return len(gpu.Holders) > 0 || slices.ContainsFunc(gpu.Instances, hasHolder)
}

func boardCost(b *activity.Board) string {
	if b.Currency == nil {
		return "No GPU has a price: give --rate or --prices"
	}
	line := fmt.Sprintf("%s an hour, of which %s is idle",
		formatAmount(b.CostPerHour, b.Currency), formatMoney(b.IdleCostPerHour, ""))
	unpriced := 0
	for i := range b.GPUs {
		if b.GPUs[i].CostPerHour == nil {
			unpriced++
		}
	}
	if unpriced > 0 {
		line += "; " + words.Count(unpriced, "GPU") + " unpriced"
	}
	return line
}

func boardWarnings(b *activity.Board) []string {
	var warnings []string
	for _, gpu := range b.GPUs {
		for _, fault := range gpu.Faults {
			warnings = append(warnings, fmt.Sprintf("%s %s: %s", gpu.Node, gpu.UUID, fault))
		}
	}
	for _, fault := range b.NodeFaults {
		warnings = append(warnings, strings.TrimSpace(fault.Node+" "+fault.GPU)+": "+fault.Meaning)
	}
	for _, agent := range b.Agents {
		for _, problem := range agentProblems(agent, b.Time) {
			warnings = append(warnings, agent.Node+": "+problem)
		}
	}
	return warnings
}

func agentProblems(agent activity.AgentStatus, now time.Time) []string {
	var problems []string
	skew := *cmp.Or(agent.Skew, new(0.0))
	switch {
	case skew > forward.MaxSkew.Seconds():
		problems = append(problems, fmt.Sprintf("its clock is %.0f s ahead of the server's", skew))
	case -skew > forward.MaxSkew.Seconds():
		problems = append(problems, fmt.Sprintf("its clock is %.0f s behind the server's", -skew))
	}
	// Seen is by the agent's clock, so the skew is added to get the silence by the server's.
	silentSeconds := now.Sub(agent.Seen).Seconds() + skew
	if silentSeconds > float64(activity.MaxSampleValidity/fleet.Second) {
		problems = append(problems, "its agent has been silent for "+formatSince(agent.Seen, now))
	}
	if agent.Dropped > 0 {
		problems = append(problems, fmt.Sprintf("its agent had no room for %.0f rows", agent.Dropped))
	}
	if agent.Trouble != nil {
		problems = append(problems, *agent.Trouble)
	}
	return problems
}
