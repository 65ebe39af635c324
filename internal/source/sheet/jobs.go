package sheet

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/words"
)

// jobColumns are the columns of a table of jobs; -1 is not there.
type jobColumns struct {
	*table.Columns
	id, name, node, model            int
	submit, start, end               int
	duration, limit                  int
	gpus, milli, percent, workers    int
	claim                            [4]int
	unit                             fleet.Millis // of duration; 0 if not stated
	durationFirst, idWithinNamespace bool
}

// ReadJobs reads a table with one attempt of a job in each row.
func ReadJobs(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindJobs
	columns, err := layout.NewColumns(options)
	if err != nil {
		return out.Errorf(layout.Line, "%v", err)
	}
	c := findJobColumns(columns)
	c.Report(out)
	if err := c.missing(options); err != nil {
		return out.Errorf(layout.Line, "%v", err)
	}
	if at := layout.Column(workerNames...); at >= 0 && c.workers < 0 {
		out.Warn("the GPUs of a row are taken as its total. If they are for each of its %s, add --map workers=%[1]s.", layout.Names[at])
	}
	habits := layout.NewHabits(options, []int{c.submit, c.start, c.end}, append(c.claim[:], c.duration, c.gpus, c.percent))
	err = layout.Read(out, options.MaxRecords, func(part *source.Result) table.Parser {
		return newJobParser(c, habits, part).parse
	})
	if err != nil {
		return err
	}
	out.CoverJobs(out.Span.From)
	habits.Report(out)
	if c.id < 0 {
		numberRepeats(out)
		out.Warn("there is no id column, so a job is known by its whole row, and a changed row in another file is another job. Name one with --map id=COLUMN.")
	}
	if out.Report.Attempts == 0 && out.Skipped[source.NoGPUs] > 0 {
		out.Warn("no job has a GPU, so nothing is billed.")
	}
	return nil
}

func findJobColumns(columns *table.Columns) *jobColumns {
	find := func(field string) int {
		keys := namesOf(field)
		if field == "submit" || field == "start" || field == "end" {
			for _, key := range namesOf(field) {
				keys = append(keys, key+"utc", key+"epoch", key+"unix", key+"s", key+"sec", key+"seconds", key+"ms")
			}
		}
		return columns.Find(field, keys...)
	}
	c := &jobColumns{
		Columns: columns, id: find("id"), name: find("name"), node: find("node"), model: find("model"),
		submit: find("submit"), start: find("start"), end: find("end"), limit: find("limit"),
		gpus: find("gpus"), milli: find("gpu_milli"), percent: find("gpu_percent"), workers: find("workers"),
		claim: [4]int{find("tflops_request"), find("tflops_limit"), find("vram_bytes_request"), find("vram_bytes_limit")},
	}
	for _, field := range [...]string{"cluster", "account", "user", "pool", "qos", "state"} {
		find(field)
	}
	c.idWithinNamespace = find("namespace") >= 0 && c.id == c.name
	// Some traces have a count of nodes, or the seconds spent queuing, under these names.
	if at := find("queue"); at >= 0 && !c.Mapped("queue") && c.Keys[at] == "queue" && c.Numeric(at) {
		c.Forget("queue")
	}
	if c.node >= 0 && !c.Mapped("node") && c.Keys[c.node] == "nodes" && c.Numeric(c.node) {
		c.Forget("node")
		c.node = -1
	}

	durations := slices.DeleteFunc(slices.Clone(c.Keys), func(key string) bool {
		_, isDuration := durationUnit(key)
		return !isDuration
	})
	if c.duration = columns.Find("duration", append(namesOf("duration"), durations...)...); c.duration >= 0 {
		named, _ := durationUnit(c.Keys[c.duration])
		c.unit = cmp.Or(named, unitInName(c.Names[c.duration]), c.UnitOf(c.duration))
		// An elapsed time leaves out suspension, as in Slurm. Any other duration
		// may well include the wait in the queue.
		c.durationFirst = !c.Mapped("end") && (c.Mapped("duration") || strings.HasPrefix(c.Keys[c.duration], "elapsed"))
	}
	return c
}

// missing says which fields a statement cannot do without, and what to type.
func (c *jobColumns) missing(options *source.Options) error {
	var fields, flag []string
	for _, field := range source.Fields {
		if column, given := options.Map[field]; given {
			flag = append(flag, field+"="+column)
		}
	}
	need := func(field, column string) {
		fields, flag = append(fields, field), append(flag, field+"="+column)
	}
	if c.start < 0 && (c.end < 0 || c.duration < 0) {
		if c.submit >= 0 {
			need("start", c.Names[c.submit])
		} else {
			need("start", "COLUMN")
		}
	}
	if c.end < 0 && c.duration < 0 {
		need("end", "COLUMN")
		fields[len(fields)-1] = "end (or duration)"
	}
	if c.gpus < 0 && c.milli < 0 && c.percent < 0 {
		need("gpus", "COLUMN")
	}
	if len(fields) == 0 {
		return nil
	}
	if c.id < 0 {
		flag = append([]string{"id=COLUMN"}, flag...)
	}
	typed := strings.Join(flag, ",")
	if strings.ContainsAny(typed, " ()") {
		typed = "'" + typed + "'"
	}
	return fmt.Errorf("no column is recognised as %s. Name them with --map %s. The columns are %s",
		words.List(fields, 3), typed, words.List(c.Names, 40))
}

// numberRepeats tells identical rows of a table without ids apart. They are
// alike in all else, so it does not matter which gets which number.
func numberRepeats(out *source.Result) {
	seen := make(map[string]int, out.Report.Attempts)
	for a := range out.Kept {
		if seen[a.ID]++; seen[a.ID] > 1 {
			a.ID += "-" + strconv.Itoa(seen[a.ID])
		}
	}
}
