package export

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// view is a statement in the words and figures that people read. The table and
// the HTML page both show one.
type view struct {
	Title, Window   string
	Columns         []column
	Rows            []row
	Total           row
	More            string // what stands for the lines left out
	Capacity, Spent []slice
	Facts           []fact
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
	v := &view{Title: "GPU statement", Window: window(s.From, s.To, s.Zone), Capacity: capacitySlices(s.Total), Spent: spentSlices(s.Total, " "+orElse(s.Currency, "")), Facts: facts(s)}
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
		switch {
		case line.Job == nil:
			labels = append(labels, new(""))
		case name == "name":
			labels = append(labels, line.Job.Name)
		case name == "account":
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
	add(linesHaveCapacity, "unallocated", func(l *ledger.Line) string { return hours(orElse(l.Split.Unallocated, "0")) })
	// Where no sample covers a line, none of it is known to be idle, which is not that none was.
	told := func(l *ledger.Line, seconds string) string {
		if !hasTelemetry(&l.Figures) && l.GPUSeconds != "0" {
			return "unknown"
		}
		return hours(seconds)
	}
	add(hasTelemetry(&s.Total.Figures), "active", func(l *ledger.Line) string { return told(l, l.Split.Active) })
	add(hasTelemetry(&s.Total.Figures), "idle", func(l *ledger.Line) string { return told(l, l.Split.Idle) })
	add(s.Total.Split.Hung != "0", "hung", func(l *ledger.Line) string { return hours(l.Split.Hung) })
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

func window(from, to *string, zone string) string {
	if from == nil || to == nil {
		return "all records, " + zone
	}
	return fmt.Sprintf("%s to %s, %s", clock(*from), clock(*to), zone)
}
