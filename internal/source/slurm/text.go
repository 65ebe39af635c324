package slurm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/words"
)

// HasResources reports whether a table has one of sacct's resource lists.
func HasResources(layout *table.Layout) bool {
	return layout.Column("alloctres", "allocgres", "reqtres", "reqgres") >= 0
}

// textColumns are the columns of a dump; -1 is not there.
type textColumns struct {
	*table.Columns
	id, alias, name, nodes int
	submit, start, end     int
	eligible               int
	elapsed, suspended     int
	limit                  int
	allocated, requested   []int // to try in order
	ids                    ids
}

// ReadText reads sacct's parsable or fixed-width output.
func ReadText(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindSacct
	c, err := findColumns(layout, options, out)
	if err != nil {
		return out.Errorf(layout.Line, "%v", err)
	}
	habits := layout.NewHabits(options, []int{c.submit, c.start, c.end}, nil)
	var parsers []*textParser
	err = layout.Read(out, options.MaxRecords, func(part *source.Result) table.Parser {
		parsers = append(parsers, newTextParser(c, habits, part))
		return parsers[len(parsers)-1].parse
	})
	if err != nil {
		return err
	}
	habits.Report(out)
	out.CoverDump()
	warnIfNoGPUs(out)
	warnOfOrphans(parsers, out)
	return nil
}

func findColumns(layout *table.Layout, options *source.Options, out *source.Result) (*textColumns, error) {
	columns, err := layout.NewColumns(options)
	if err != nil {
		return nil, err
	}
	c := &textColumns{
		Columns: columns,
		id:      columns.Find("id", "jobidraw", "jobid", "idjob", "id"), alias: -1,
		name: columns.Find("name", "jobname"), nodes: columns.Find("node", "nodelist"),
		submit:    columns.Find("submit", "submit", "submittime", "timesubmit"),
		eligible:  columns.Find("eligible", "eligible", "eligibletime", "timeeligible"),
		start:     columns.Find("start", "start", "starttime", "timestart"),
		end:       columns.Find("end", "end", "endtime", "timeend"),
		elapsed:   columns.Find("duration", "elapsedraw", "elapsed", "elapsedtime", "runtime"),
		suspended: columns.Find("suspended", "suspended"),
		limit:     columns.Find("limit", "timelimitraw", "timelimit"),
	}
	if c.id >= 0 && layout.Keys[c.id] == "jobidraw" {
		c.alias = columns.Find("alias", "jobid")
	}
	for _, field := range [...]string{"cluster", "account", "user", "qos", "state"} {
		columns.Find(field, field, field+"name", "job"+field)
	}
	columns.Find("pool", "partition")
	columns.Find("queue", "partition")
	present := func(at ...int) []int { return slices.DeleteFunc(at, func(column int) bool { return column < 0 }) }
	c.allocated = present(columns.Find("gpus", "alloctres"), columns.Find("gres", "allocgres"))
	c.requested = present(columns.Find("requested", "reqtres"))
	if len(c.allocated) == 0 && len(c.requested) > 0 {
		c.allocated = c.requested
		out.Warn("there is no AllocTRES column, so jobs are billed for the GPUs they asked for. A job that was given whole nodes held more.")
	}
	columns.Report(out)
	c.setShapes()
	if err := c.missing(); err != nil {
		return nil, err
	}
	c.ids = studyIDs(layout, c.id)
	return c, nil
}

func (c *textColumns) setShapes() {
	c.Shapes = make([]table.Shape, len(c.Keys))
	for i, key := range c.Keys {
		c.Shapes[i], _ = shapeOf(key)
		// Free text matters only if --map bills by it; a job's name is just shown.
		c.Shapes[i].Billed = c.Used(i) && i != c.name && (c.Shapes[i].Billed || c.Shapes[i].Fits == nil)
	}
}

func (c *textColumns) missing() error {
	var missing []string
	for name, lacking := range map[string]bool{
		"JobID": c.id < 0, "AllocTRES": len(c.allocated) == 0,
		"Start":   c.start < 0 && (c.elapsed < 0 || c.end < 0 && c.submit < 0),
		"Elapsed": c.elapsed < 0 && c.end < 0,
	} {
		if lacking {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	hint := ""
	if len(c.allocated) == 0 {
		hint = " (" + trackGPUs + ")"
	}
	return fmt.Errorf("this sacct output lacks %s%s; dump it again with: %s", words.List(missing, 4), hint, Command)
}

// warnOfOrphans notices GPU steps whose job is not in the dump.
func warnOfOrphans(parsers []*textParser, out *source.Result) {
	orphans := map[string]bool{}
	for _, p := range parsers {
		maps.Copy(orphans, p.parentsToFind)
	}
	if len(orphans) == 0 || out.Report.Attempts == 0 {
		return
	}
	for a := range out.Kept {
		delete(orphans, a.ID)
	}
	if len(orphans) > 0 {
		out.Warn("the bill may be low: there are steps with GPUs of %s whose own record is missing (%s).",
			words.Count(len(orphans), "job"), words.List(slices.Sorted(maps.Keys(orphans)), 5))
	}
}

// LooksLikeRows reports whether text has sacct's resource lists in it.
func LooksLikeRows(head []byte) bool {
	start := string(head[:min(len(head), 64<<10)])
	return strings.Contains(start, "cpu=") && (strings.Contains(start, "node=") || strings.Contains(start, "mem=")) || strings.Contains(start, "gres/gpu")
}
