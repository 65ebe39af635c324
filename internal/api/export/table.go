package export

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	barWidth     = 16
	maxCellWidth = 64
)

// Table writes a statement for a terminal. Its warnings are the caller's to show.
func Table(w io.Writer, s *ledger.Statement) error {
	out := bufio.NewWriter(w)
	newView(s).write(out)
	return out.Flush()
}

func (v *view) write(out io.Writer) {
	fmt.Fprintf(out, "%s\n%s\n\n", words.Printable(v.Title), v.Window)
	writeGrid(out, v.Columns, v.Rows, v.More, &v.Total)
	if len(v.Facts) > 0 {
		fmt.Fprintln(out)
	}
	for _, f := range v.Facts {
		fmt.Fprintf(out, "%-12s %s\n", f.Name, words.Printable(f.Value))
	}
}

// JobTable writes a list of jobs for a terminal, one attempt to a row.
func JobTable(w io.Writer, list *jobs.JobList) error {
	columns := []column{
		{"job", false}, {"name", false}, {"account", false}, {"user", false}, {"state", false}, {"nodes", false}, {"start", false},
		{"held", true}, {"GPU-hours", true}, {strings.TrimSpace("cost " + orElse(list.Currency, "")), true},
	}
	var rows []row
	for _, job := range list.Jobs {
		for i, a := range job.Attempts {
			state := orElse(a.State, "-")
			if job.Runaway && a.Status == "open" {
				state += " (runaway?)"
			} else if a.Status == "estimated" {
				state += " (estimated)"
			}
			who, figures := []string{"", "", "", ""}, []string{"", ""}
			if i == 0 {
				who = []string{job.ID, orElse(job.Name, "-"), orElse(job.Account, "-"), orElse(job.User, "-")}
				figures = []string{hours(job.GPUSeconds), money(job.Cost, "unpriced")}
			}
			rows = append(rows, row{Cells: slices.Concat(who, []string{state, orElse(a.Nodes, "-"), clock(orElse(a.Start, "-")), span(&a.HeldSeconds)}, figures)})
		}
	}
	out := bufio.NewWriter(w)
	writeGrid(out, columns, rows, fmt.Sprintf("%s of %s; times in %s", words.Group(fmt.Sprint(len(list.Jobs))), words.Count(list.JobCount, "job"), list.Zone), nil)
	return out.Flush()
}

func writeGrid(out io.Writer, columns []column, rows []row, note string, total *row) {
	header := row{}
	for _, c := range columns {
		header.Cells = append(header.Cells, strings.ToUpper(c.Name))
	}
	all := append([]row{header}, rows...)
	if total != nil {
		all = append(all, *total)
	}
	widths := make([]int, len(columns))
	for _, r := range all {
		for i, cell := range r.Cells {
			r.Cells[i] = runewidth.Truncate(words.Printable(cell), maxCellWidth, "…")
			widths[i] = max(widths[i], runewidth.StringWidth(r.Cells[i]))
		}
	}
	write := func(r row) {
		var line strings.Builder
		for i, cell := range r.Cells {
			if columns[i].Figure {
				line.WriteString(runewidth.FillLeft(cell, widths[i]) + "  ")
			} else {
				line.WriteString(runewidth.FillRight(cell, widths[i]) + "  ")
			}
		}
		fmt.Fprintln(out, strings.TrimRight(line.String()+bar(r.Bar), " "))
	}
	for _, r := range all[:1+len(rows)] {
		write(r)
	}
	if note != "" {
		fmt.Fprintln(out, note)
	}
	if total != nil {
		write(*total)
	}
}

// bar draws a part from 0 to 1, in eighths of a character.
func bar(part float64) string {
	eighths := int(part*barWidth*8 + 0.5)
	if part > 0 {
		eighths = max(eighths, 1)
	}
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}
