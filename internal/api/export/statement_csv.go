package export

import (
	"cmp"
	"encoding/csv"
	"io"
	"strconv"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

// csvHourDecimals is how many decimals GPU-hours have in a CSV file.
const csvHourDecimals = 6

// csvCell is a value with the name of its column.
type csvCell struct{ column, value string }

// CSV writes a statement with one row for each line and none for the total, so that a column can
// be summed. What is not known is an empty cell.
func CSV(w io.Writer, s *ledger.Statement) error {
	out := csv.NewWriter(w)
	labels := newLineLabels(s.By)
	header := labels.names()
	for _, cell := range csvFigures(s, new(ledger.Line)) {
		header = append(header, cell.column)
	}
	if err := out.Write(header); err != nil {
		return err
	}

	record := make([]string, 0, len(header))
	for i := range s.Lines {
		line := &s.Lines[i]
		record = record[:0]
		for _, label := range labels.of(line) {
			record = append(record, escapeFormula(orEmpty(label)))
		}
		for _, cell := range csvFigures(s, line) {
			record = append(record, cell.value)
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// csvFigures returns the cells that follow a line's labels. Scripts may rely on their order, so a
// new one goes at the end.
func csvFigures(s *ledger.Statement, line *ledger.Line) []csvCell {
	split := &line.Split
	costs := cmp.Or(line.SplitCost, new(ledger.SplitCost))
	return []csvCell{
		{"jobs", strconv.Itoa(line.Jobs)},
		{"attempts", strconv.Itoa(line.Attempts)},
		{"gpu_seconds", line.GPUSeconds},
		{"gpu_hours", secondsToHours(line.GPUSeconds, csvHourDecimals)},
		{"cost", orEmpty(line.Cost)},
		{"cost_precise", orEmpty(line.CostPrecise)},
		{"currency", orEmpty(s.Currency)},
		{"unpriced_gpu_seconds", line.UnpricedGPUSeconds},
		{"hardware_cost", orEmpty(line.HardwareCost)},
		{"percent", line.Percent},
		{"wait_median_seconds", orEmpty(line.Wait.Median)},
		{"wait_p95_seconds", orEmpty(line.Wait.P95)},
		{"capacity", orEmpty(split.Capacity)},
		{"oversold", orEmpty(split.Oversold)},
		{"unavailable", orEmpty(split.Unavailable)},
		{"unallocated", orEmpty(split.Unallocated)},
		{"starting", split.Starting},
		{"active", split.Active},
		{"idle", split.Idle},
		{"hung", split.Hung},
		{"unknown", split.Unknown},
		{"from", orEmpty(s.From)},
		{"to", orEmpty(s.To)},
		{"estimated_gpu_seconds", line.EstimatedGPUSeconds},
		{"coverage_percent", orEmpty(line.Coverage)},
		{"energy_kwh", orEmpty(line.Energy)},
		{"starting_cost", costs.Starting},
		{"active_cost", costs.Active},
		{"idle_cost", costs.Idle},
		{"hung_cost", costs.Hung},
		{"unknown_cost", costs.Unknown},
	}
}
