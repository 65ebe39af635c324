package export

import (
	"cmp"
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

var csvFigures = []string{
	"jobs", "attempts", "gpu_seconds", "gpu_hours", "cost", "cost_precise", "currency", "unpriced_gpu_seconds",
	"hardware_cost", "percent", "wait_median_seconds", "wait_p95_seconds",
	"capacity", "oversold", "unavailable", "unallocated", "starting", "active", "idle", "hung", "unknown", "from", "to", "estimated_gpu_seconds",
	"coverage_percent", "energy_kwh", "starting_cost", "active_cost", "idle_cost", "hung_cost", "unknown_cost",
}

// CSV writes one row for each line and none for the total, so that a column can
// be summed. What is not known is an empty cell.
func CSV(w io.Writer, s *ledger.Statement) error {
	out := csv.NewWriter(w)
	details := jobDetails(s.By)
	var header []string
	for _, key := range s.By {
		header = append(header, string(key))
	}
	if err := out.Write(slices.Concat(header, details, csvFigures)); err != nil {
		return err
	}
	for i := range s.Lines {
		line, split, costs := &s.Lines[i], &s.Lines[i].Split, cmp.Or(s.Lines[i].SplitCost, new(ledger.SplitCost))
		var cells []string
		for _, label := range labelsOf(s.By, details, line) {
			cells = append(cells, asText(orElse(label, "")))
		}
		cells = append(cells, strconv.Itoa(line.Jobs), strconv.Itoa(line.Attempts), line.GPUSeconds, inHours(line.GPUSeconds, 6))
		for _, figure := range []*string{
			line.Cost, line.CostPrecise, s.Currency, &line.UnpricedGPUSeconds, line.HardwareCost, &line.Percent, line.Wait.Median, line.Wait.P95,
			split.Capacity, split.Oversold, split.Unavailable, split.Unallocated,
			&split.Starting, &split.Active, &split.Idle, &split.Hung, &split.Unknown, s.From, s.To, &line.EstimatedGPUSeconds,
			line.Coverage, line.Energy, &costs.Starting, &costs.Active, &costs.Idle, &costs.Hung, &costs.Unknown,
		} {
			cells = append(cells, orElse(figure, ""))
		}
		if err := out.Write(cells); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// asText stops a spreadsheet from running a user's text as a formula.
func asText(cell string) string {
	if trimmed := strings.TrimLeft(cell, " \t\r\n"); trimmed != cell || strings.IndexAny(trimmed, "=+-@＝＋－＠") == 0 {
		return "'" + cell
	}
	return cell
}
