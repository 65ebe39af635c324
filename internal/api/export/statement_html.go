package export

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
)

//go:embed *.html
var pageFiles embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"percent": func(part float64) string { return fmt.Sprintf("%.2f%%", 100*part) },
}).ParseFS(pageFiles, "*.html"))

// HTML writes a statement as one page that needs nothing else: no script, font or image. trend is
// the same statement by day or by month.
func HTML(w io.Writer, s, trend *ledger.Statement) error {
	return pages.ExecuteTemplate(w, "statement.html", map[string]any{
		"View":     newStatementView(s),
		"Headline": headline(s),
		"Chart":    newChart(trend),
		"Warnings": s.Warnings,
		"Problems": s.Problems,
	})
}

func headline(s *ledger.Statement) factList {
	charged := "unpriced"
	if s.Total.Cost != nil {
		charged = formatAmount(s.Total.Cost, s.Currency)
	}
	var facts factList
	facts.add("Charged", charged)
	facts.add("GPU-hours", formatHours(s.Total.GPUSeconds))
	facts.add("Jobs", formatCount(s.Total.Jobs))
	if s.Total.Unrecovered != nil {
		facts.add("Unrecovered", formatAmount(s.Total.Unrecovered, s.Currency))
	}
	return facts
}

// chart is the GPU time of each day or month. It is drawn with table cells, since mail programs
// drop scripts and SVG.
type chart struct {
	Title, Peak, First, Last string
	Bars                     []chartBar
}

type chartBar struct {
	Label  string
	Height int // in pixels
}

const (
	chartHeight = 120
	// maxDailyChart is the longest window that has a bar for each day. It holds any three months.
	maxDailyChart = 93 * 24 * time.Hour
	maxChartBars  = 600
)

// trendKey says whether a statement's chart is by day or by month.
func trendKey(s *ledger.Statement) ledger.Key {
	from, errFrom := time.Parse(time.RFC3339Nano, orEmpty(s.From))
	to, errTo := time.Parse(time.RFC3339Nano, orEmpty(s.To))
	if errFrom == nil && errTo == nil && to.Sub(from) <= maxDailyChart {
		return ledger.Day
	}
	return ledger.Month
}

// calendarUnit describes a key whose values are days or months.
type calendarUnit struct {
	layout       string
	months, days int
}

var calendarUnits = map[ledger.Key]calendarUnit{
	ledger.Day:   {layout: time.DateOnly, days: 1},
	ledger.Month: {layout: billing.MonthLayout, months: 1},
}

func (u calendarUnit) next(date time.Time) time.Time { return date.AddDate(0, u.months, u.days) }

// newChart returns nil unless there are two periods or more to compare.
func newChart(trend *ledger.Statement) *chart {
	if len(trend.Lines) < 2 {
		return nil
	}
	key := trend.By[0]
	secondsByPeriod := map[string]string{}
	peak := "0"
	for _, line := range trend.Lines {
		secondsByPeriod[*line.Key[key]] = line.GPUSeconds
		if approximate(line.GPUSeconds) > approximate(peak) {
			peak = line.GPUSeconds
		}
	}

	first := *trend.Lines[0].Key[key]
	last := *trend.Lines[len(trend.Lines)-1].Key[key]
	c := &chart{Title: "GPU-hours by " + string(key), Peak: formatHours(peak), First: first}
	// A period in which nothing was held has no line, so the bars follow the calendar.
	for _, period := range calendarUnits[key].between(first, last, maxChartBars) {
		seconds := cmp.Or(secondsByPeriod[period], "0")
		height := chartHeight * ratio(approximate(seconds), approximate(peak))
		c.Bars = append(c.Bars, chartBar{
			Label:  period + ": " + formatHours(seconds),
			Height: int(height + 0.999), // Rounding up keeps a little time visible.
		})
		c.Last = period
	}
	return c
}

// between lists the days or months from first to last, both included, up to a limit.
func (u calendarUnit) between(first, last string, limit int) []string {
	var periods []string
	date, _ := time.Parse(u.layout, first) // The ledger wrote it.
	for date.Format(u.layout) <= last && len(periods) < limit {
		periods = append(periods, date.Format(u.layout))
		date = u.next(date)
	}
	return periods
}
