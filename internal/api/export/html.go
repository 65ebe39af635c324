package export

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

//go:embed *.html
var pageFiles embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"percent": func(part float64) string { return fmt.Sprintf("%.2f%%", 100*part) },
}).ParseFS(pageFiles, "*.html"))

// chart is the GPU time of each day or month. It is drawn with table cells,
// since mail programs drop scripts and SVG.
type chart struct {
	Title, Peak, First, Last string
	Bars                     []chartBar
}

type chartBar struct {
	Label  string
	Height int
}

const (
	chartHeight   = 120
	maxDailyChart = 93 * 24 * time.Hour
	maxChartBars  = 600
)

// HTML writes one page that needs nothing else: no script, font or image.
func HTML(w io.Writer, s, trend *ledger.Statement) error {
	headline := []fact{
		{"Charged", money(s.Total.Cost, "unpriced")},
		{"GPU-hours", hours(s.Total.GPUSeconds)},
		{"Jobs", words.Group(fmt.Sprint(s.Total.Jobs))},
	}
	if s.Total.Cost != nil {
		headline[0].Value += " " + *s.Currency
	}
	if s.Total.Unrecovered != nil {
		headline = append(headline, fact{"Unrecovered", money(s.Total.Unrecovered, "") + " " + *s.Currency})
	}
	return pages.ExecuteTemplate(w, "statement.html", map[string]any{
		"View": newView(s), "Headline": headline, "Chart": newChart(trend), "Warnings": s.Warnings, "Problems": s.Problems,
	})
}

func trendKey(s *ledger.Statement) ledger.Key {
	from, errFrom := time.Parse(time.RFC3339Nano, orElse(s.From, ""))
	to, errTo := time.Parse(time.RFC3339Nano, orElse(s.To, ""))
	if errFrom == nil && errTo == nil && to.Sub(from) <= maxDailyChart {
		return ledger.Day
	}
	return ledger.Month
}

// newChart returns nil unless there are two periods or more to compare.
func newChart(trend *ledger.Statement) *chart {
	if len(trend.Lines) < 2 {
		return nil
	}
	key, layout, months, days := trend.By[0], time.DateOnly, 0, 1
	if key == ledger.Month {
		layout, months, days = "2006-01", 1, 0
	}
	seconds, peak := map[string]string{}, "0"
	for _, line := range trend.Lines {
		if seconds[*line.Key[key]] = line.GPUSeconds; approximate(line.GPUSeconds) > approximate(peak) {
			peak = line.GPUSeconds
		}
	}
	c := &chart{Title: "GPU-hours by " + string(key), Peak: hours(peak), First: *trend.Lines[0].Key[key]}
	last := *trend.Lines[len(trend.Lines)-1].Key[key]
	for at, _ := time.Parse(layout, c.First); at.Format(layout) <= last && len(c.Bars) < maxChartBars; at = at.AddDate(0, months, days) {
		c.Last = at.Format(layout)
		held, ok := seconds[c.Last]
		if !ok {
			held = "0"
		}
		c.Bars = append(c.Bars, chartBar{c.Last + ": " + hours(held), int(chartHeight*ratio(approximate(held), approximate(peak)) + 0.999)})
	}
	return c
}
