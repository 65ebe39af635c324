package export

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/ledger"
	"github.com/gputally/gputally/internal/words"
)

// view is a statement in the words and figures that people read. The table and
// the HTML page both show one.
type view struct {
	Title, Window string
	Columns       []column
	Rows          []row
	Total         row
	More          string // what stands for the lines left out
	Capacity      []slice
	Facts         []fact
}

type column struct {
	Name   string
	Figure bool
}

type row struct {
	Cells []string
	Bar   float64 // of the largest line's GPU time
}

// slice is one term of capacity.
type slice struct {
	Name, Hours, Percent string
	Part                 float64
}

type fact struct{ Name, Value string }

const unknown = "(unknown)"

func newView(s *ledger.Statement) *view {
	v := &view{Title: "GPU statement", Window: window(s), Capacity: capacitySlices(s.Total), Facts: facts(s)}
	var keys []string
	for _, key := range s.By {
		keys = append(keys, string(key))
	}
	v.Title += " by " + words.List(keys, len(keys))
	details := jobDetails(s.By)
	for _, name := range slices.Concat(keys, details) {
		v.Columns = append(v.Columns, column{Name: name})
	}
	figures := figureColumns(s)
	for _, f := range figures {
		v.Columns = append(v.Columns, column{f.name, true})
	}
	newRow := func(line *ledger.Line, labels []string) row {
		for _, f := range figures {
			labels = append(labels, f.value(line))
		}
		return row{Cells: labels}
	}

	largest := 0.0
	for i := range s.Lines {
		line := &s.Lines[i]
		var labels []string
		for _, value := range labelsOf(s.By, details, line) {
			labels = append(labels, orElse(value, unknown))
		}
		r := newRow(line, labels)
		r.Bar = approximate(line.GPUSeconds)
		v.Rows, largest = append(v.Rows, r), max(largest, r.Bar)
	}
	for i := range v.Rows {
		v.Rows[i].Bar = ratio(v.Rows[i].Bar, largest)
	}
	total := ledger.Line{Figures: s.Total.Figures, Percent: "100.0"}
	if s.Total.GPUSeconds == "0" {
		total.Percent = "0.0"
	}
	v.Total = newRow(&total, append([]string{"Total"}, make([]string, len(keys)+len(details)-1)...))
	if hidden := s.LineCount - len(s.Lines); hidden > 0 {
		v.More = "and " + words.Count(hidden, "more line")
	}
	return v
}

// jobDetails names what is shown beside a job, unless it is a key already.
func jobDetails(by []ledger.Key) []string {
	if !slices.Contains(by, ledger.Job) {
		return nil
	}
	return slices.DeleteFunc([]string{"name", "account", "user"}, func(name string) bool { return slices.Contains(by, ledger.Key(name)) })
}

func labelsOf(by []ledger.Key, details []string, line *ledger.Line) []*string {
	var labels []*string
	for _, key := range by {
		labels = append(labels, line.Key[key])
	}
	for _, name := range details {
		switch name {
		case "name":
			labels = append(labels, line.Job.Name)
		case "account":
			labels = append(labels, line.Job.Account)
		default:
			labels = append(labels, line.Job.User)
		}
	}
	return labels
}

type figureColumn struct {
	name  string
	value func(*ledger.Line) string
}

func figureColumns(s *ledger.Statement) []figureColumn {
	columns := []figureColumn{
		{"jobs", func(l *ledger.Line) string { return words.Group(fmt.Sprint(l.Jobs)) }},
		{"GPU-hours", func(l *ledger.Line) string { return hours(l.GPUSeconds) }},
	}
	add := func(wanted bool, name string, value func(*ledger.Line) string) {
		if wanted {
			columns = append(columns, figureColumn{name, value})
		}
	}
	linesHaveCapacity := len(s.Lines) > 0 && s.Lines[0].Split.Capacity != nil
	add(linesHaveCapacity, "unallocated", func(l *ledger.Line) string { return hours(*l.Split.Unallocated) })
	add(cmp.Or(s.Total.EstimatedGPUSeconds, "0") != "0", "estimated", func(l *ledger.Line) string { return hours(l.EstimatedGPUSeconds) })
	add(s.Currency != nil && s.Total.UnpricedGPUSeconds != "0", "unpriced", func(l *ledger.Line) string { return hours(l.UnpricedGPUSeconds) })
	add(true, strings.TrimSpace("cost "+orElse(s.Currency, "")), func(l *ledger.Line) string { return money(l.Cost, "unpriced") })
	// Lines of holders have the cost of what they held. The total's is that of all
	// capacity, which would not be the sum of the column; it is among the facts.
	add(s.Total.HardwareCost != nil, "hardware", func(l *ledger.Line) string {
		if l.Key == nil && l.Split.Capacity != nil && !linesHaveCapacity {
			return ""
		}
		return money(l.HardwareCost, "unknown")
	})
	add(true, "share", func(l *ledger.Line) string { return l.Percent + "%" })
	add(true, "wait p50", func(l *ledger.Line) string { return span(l.Wait.Median) })
	add(true, "p95", func(l *ledger.Line) string { return span(l.Wait.P95) })
	return columns
}

func capacitySlices(total ledger.Total) []slice {
	split := total.Split
	if split.Capacity == nil {
		return nil
	}
	whole := approximate(*split.Capacity) + approximate(*split.Oversold)
	var terms []slice
	for _, term := range [][2]string{{"allocated", total.GPUSeconds}, {"unallocated", *split.Unallocated}, {"unavailable", *split.Unavailable}} {
		part := ratio(approximate(term[1]), whole)
		terms = append(terms, slice{term[0], hours(term[1]), fmt.Sprintf("%.1f%%", 100*part), part})
	}
	return terms
}

func facts(s *ledger.Statement) []fact {
	total, unit := s.Total, " "+orElse(s.Currency, "")
	var list []fact
	add := func(name, value string) { list = append(list, fact{name, value}) }
	if split := total.Split; split.Capacity != nil {
		var terms []string
		for _, term := range capacitySlices(total) {
			terms = append(terms, fmt.Sprintf("%s %s (%s)", term.Hours, term.Name, term.Percent))
		}
		oversold := ""
		if *split.Oversold != "0" {
			oversold = " + " + hours(*split.Oversold) + " oversold"
		}
		add("Capacity", hours(*split.Capacity)+" GPU-hours"+oversold+" = "+strings.Join(terms, " + "))
	}
	if total.Split.Starting != "0" {
		add("Starting", hours(total.Split.Starting)+" of the allocated GPU-hours passed before containers ran")
	}
	if total.UnallocatedCost != nil && total.Spread {
		add("Unallocated", "worth "+money(total.UnallocatedCost, "")+unit+", which is spread over the lines")
	} else if total.UnallocatedCost != nil {
		add("Unallocated", "worth "+money(total.UnallocatedCost, "")+unit+", charged to nobody")
	}
	if total.Unrecovered != nil {
		what, left := "the hardware", money(total.Unrecovered, "")+unit+" unrecovered"
		if total.Split.Capacity == nil {
			what = "the allocated time"
		}
		if surplus, negative := strings.CutPrefix(left, "-"); negative {
			left = strings.Replace(surplus, "unrecovered", "over cost", 1)
		}
		add("Recovery", fmt.Sprintf("%s cost %s and %s was charged: %s", what, money(total.HardwareCost, ""), money(total.Cost, ""), left))
	}
	if total.NeverStarted > 0 {
		add("Queue", words.Count(total.NeverStarted, "job")+" asked for GPUs and never started")
	}
	const mostRates = 12
	for _, rate := range s.Rates[:min(len(s.Rates), mostRates)] {
		add("Rate", describeRate(rate, unit))
	}
	if hidden := len(s.Rates) - mostRates; hidden > 0 {
		add("Rate", "and "+words.Count(hidden, "more rate")+", listed in the JSON")
	}
	return list
}

func describeRate(rate ledger.Rate, unit string) string {
	per := map[string]string{"gpu": "GPU-hour", "slice": "slice-hour", "claim": "hour of a claim"}[rate.Per]
	text := words.Group(rate.PerHour) + unit + " per " + per
	for _, part := range [][2]string{{" of ", strings.TrimSpace(rate.Model + " " + rate.Slice)}, {" in pool ", rate.Pool}, {" at QoS ", rate.QoS}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	if rate.From != nil {
		text += " from " + clock(*rate.From)
	}
	return text + ", for " + hours(rate.GPUSeconds) + " GPU-hours"
}

func window(s *ledger.Statement) string {
	if s.From == nil || s.To == nil {
		return "all records, " + s.Zone
	}
	return fmt.Sprintf("%s to %s, %s", clock(*s.From), clock(*s.To), s.Zone)
}
