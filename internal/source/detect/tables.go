package detect

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/sheet"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

func findHeader(text *stream.Text, options *source.Options) (*table.Layout, int) {
	named := map[string]bool{}
	for _, column := range options.Map {
		named[literal.Key(column)] = true
	}
	return table.Find(text, func(key string) bool { return named[key] || slurm.IsColumn(key) || sheet.IsColumn(key) })
}

// hasKnownHeader reports whether text is surely a table of jobs or nodes.
func hasKnownHeader(text *stream.Text, options *source.Options) bool {
	layout, known := findHeader(text, options)
	return known >= 3 && layout.Separator() != "" && !strings.ContainsAny(strings.Join(layout.Names, ""), "{}:=")
}

// namedTable is a table whose header has names that we know, or whose columns
// the user gives.
func namedTable(text *stream.Text, options *source.Options, out *source.Result) func() error {
	layout, known := findHeader(text, options)
	// Two known words may be chance in a wide row of data, or in a title.
	if known > 0 && known < 3 && (len(options.Columns) > 0 || len(layout.Names) > 8 && slurm.LooksLikeRows(text.Head)) {
		known = 0
	}
	if known == 0 && len(options.Columns) > 0 && !options.WantNodes {
		if layout = table.Headerless(text, options.Columns, slurm.ColumnWidth); layout == nil {
			if sinfo(text, options, out) != nil {
				return nil
			}
			return func() error {
				return fmt.Errorf("--columns names %d columns, but no separator cuts the rows into that many", len(options.Columns))
			}
		}
	} else if known == 0 {
		return nil
	}
	has := func(keys ...string) bool { return layout.Column(keys...) >= 0 }
	_, countMapped := options.Map["gpus"]
	switch {
	case slurm.IsEvents(layout):
		return func() error { return slurm.ReadEvents(layout, options, out) }
	case has("nodelist", "hostnames", "nodes") && has("gres", "avail") && !has("jobid", "start", "starttime"):
		return func() error { return slurm.ReadSinfo(text, out) }
	case !countMapped && (slurm.HasResources(layout) || isSacctWithoutGPUs(layout)):
		return func() error { return slurm.ReadText(layout, options, out) }
	case (options.WantNodes || len(options.Map) == 0) && sheet.IsNodeTable(layout, options.WantNodes):
		return func() error { return sheet.ReadNodes(layout, options, out) }
	case options.WantNodes && sinfo(text, options, out) != nil:
		return nil
	case options.WantNodes && !has("jobid"):
		return func() error { return sheet.ReadNodes(layout, options, out) }
	}
	return func() error { return sheet.ReadJobs(layout, options, out) }
}

func isSacctWithoutGPUs(layout *table.Layout) bool {
	return layout.Column("jobid", "jobidraw") >= 0 && !sheet.HasGPUCount(layout) &&
		!slices.ContainsFunc(layout.Keys, func(key string) bool { return !slurm.IsColumn(key) })
}

// otherTable explains what a table with no names that we know needs.
func otherTable(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if slurm.LooksLikeRows(text.Head) {
		return func() error {
			out.Kind = slurm.KindSacct
			return errors.New("this looks like sacct output with no header; name its columns in order, such as --columns JobID,Account,Start,End,AllocTRES")
		}
	}
	layout, _ := findHeader(text, options)
	if layout == nil {
		return nil
	}
	return func() error {
		if slices.ContainsFunc(layout.Names, func(name string) bool { return name != "" && name[0] >= '0' && name[0] <= '9' }) {
			return out.Errorf(layout.Line, "this table has no header; name its %d columns in order with --columns, such as --columns id,account,start,end,gpus", len(layout.Names))
		}
		if options.WantNodes {
			return sheet.ReadNodes(layout, options, out)
		}
		return sheet.ReadJobs(layout, options, out)
	}
}
