package source

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Report says what a file is, what was read and what was not. Its JSON is public.
type Report struct {
	File             string            `json:"file"`
	Kind             string            `json:"kind"`
	Layout           []string          `json:"layout" doc:"Compression, encoding and separator, in words."`
	Records          int               `json:"records" doc:"Rows or items that were read, skipped ones included."`
	Attempts         int               `json:"attempts" doc:"Records of jobs that held or asked for GPUs, repeats included."`
	Nodes            int               `json:"nodes"`
	GPUs             string            `json:"node_gpus" doc:"In those nodes."`
	Samples          int               `json:"samples" doc:"Rows of telemetry."`
	Tables           []string          `json:"tables" doc:"That those rows are for; the first 1,000."`
	Devices          []device.GPU      `json:"gpus" doc:"Of a capture from a GPU's own tool: one for each record, up to 10,000."`
	RejectedReadings int               `json:"rejected_readings" doc:"Values of those that are impossible, and so unknown."`
	Faults           []device.Fault    `json:"faults" doc:"Of a kernel log: one for each message, up to 10,000."`
	Steps            int               `json:"steps" doc:"Of a training run: one for each rank and step."`
	Link             *step.Link        `json:"link" doc:"Of nccl-tests output."`
	Profile          *step.Profile     `json:"profile" doc:"Of a PyTorch profiler trace."`
	Skipped          map[string]int    `json:"skipped" doc:"Records that add nothing to a statement, by reason."`
	Columns          map[string]string `json:"columns" doc:"The column that each field was read from."`
	Unused           []string          `json:"unused_columns"`
	From             *string           `json:"from" doc:"Earliest time in the records."`
	To               *string           `json:"to" doc:"Latest time in the records."`
	Warnings         []string          `json:"warnings"`
	Problems         []fleet.Problem   `json:"problems" doc:"The first 1,000."`
	Unreadables      int               `json:"problem_count"`
}

// MaxProblems is how many unreadable records a Report names.
const MaxProblems = 1000

// Result is a file being read. It is not safe for concurrent use: give each
// goroutine a Part, and Merge them.
type Result struct {
	Report
	fleet.Records
	// Span is the time that the file speaks of.
	Span fleet.Span
	// Horizon is the latest time that a record of a job may tell of.
	Horizon fleet.Time
	// AllHistory is set when the warnings concern every time before Span too.
	AllHistory bool
	// PriceBook is the text of a file that is one.
	PriceBook []byte
	// Training is set for a file of a training run.
	Training *Training
	// IsTelemetry is set for a file of samples. Rejected counts its problems.
	IsTelemetry bool
	Rejected    map[sample.Cause]int

	beginning beginning
	remarks   map[string]*remark
	slabs     [][]fleet.Attempt
	arena     strings.Builder
}

// remark counts the records that one warning applies to.
type remark struct{ count, firstLine int }

// NewResult starts the reading of a file.
func NewResult(file string) *Result {
	return &Result{
		Report: Report{
			File: file, Layout: []string{}, Skipped: map[string]int{}, Columns: map[string]string{},
			Devices: []device.GPU{}, Faults: []device.Fault{}, Tables: []string{}, Unused: []string{}, Warnings: []string{}, Problems: []fleet.Problem{},
		},
		Span:      fleet.Span{From: fleet.Forever, To: fleet.NoTime},
		Horizon:   fleet.Forever,
		beginning: beginning{firstEnd: fleet.Forever},
		remarks:   map[string]*remark{}, Rejected: map[sample.Cause]int{},
	}
}

// Part returns an empty result for a share of the same file.
func (r *Result) Part() *Result {
	part := NewResult(r.File)
	part.Horizon = r.Horizon
	return part
}

// Merge adds a Part to r.
func (r *Result) Merge(part *Result) {
	r.Append(part.Records)
	r.slabs = append(r.slabs, part.slabs...)
	r.beginning.firstEnd = min(r.beginning.firstEnd, part.beginning.firstEnd)
	r.beginning.starts = append(r.beginning.starts, part.beginning.starts...)
	r.Report.Attempts += part.Report.Attempts
	r.Report.Records += part.Report.Records
	r.Unreadables += part.Unreadables
	r.Problems = append(r.Problems, part.Problems...)
	r.Span = fleet.Span{From: min(r.Span.From, part.Span.From), To: max(r.Span.To, part.Span.To)}
	for reason, count := range part.Skipped {
		r.Skipped[reason] += count
	}
	for text, other := range part.remarks {
		if own := r.remarks[text]; own != nil {
			own.count, own.firstLine = own.count+other.count, min(own.firstLine, other.firstLine)
		} else {
			r.remarks[text] = other
		}
	}
}

// Keep adds an attempt. Attempts are stored in slabs, because a million small
// allocations would cost more than the parsing.
func (r *Result) Keep(a *fleet.Attempt) {
	if n := len(r.slabs); n == 0 || len(r.slabs[n-1]) == cap(r.slabs[n-1]) {
		r.slabs = append(r.slabs, make([]fleet.Attempt, 0, 16<<min(n, 8)))
	}
	slab := &r.slabs[len(r.slabs)-1]
	*slab = append(*slab, *a)
	r.Report.Attempts++
}

// Kept yields the attempts that were kept. Finish lists them in Records.
func (r *Result) Kept(yield func(*fleet.Attempt) bool) {
	for _, slab := range r.slabs {
		for i := range slab {
			if !yield(&slab[i]) {
				return
			}
		}
	}
}

// Text is literal.Text, with the same economy as Keep.
func (r *Result) Text(b []byte) string {
	if len(b) == 0 || !literal.Plain(b) {
		return literal.Text(b)
	}
	if r.arena.Cap()-r.arena.Len() < len(b) {
		size := min(2*r.arena.Cap()+256, 64<<10)
		r.arena = strings.Builder{}
		r.arena.Grow(max(size, len(b)))
	}
	r.arena.Write(b)
	return r.arena.String()[r.arena.Len()-len(b):]
}

// Mention notes a time that the file speaks of. One in the future is passed over, since the
// latest time dates the whole file.
func (r *Result) Mention(t fleet.Time) {
	if t <= r.Horizon {
		r.extendSpan(t)
	}
}

func (r *Result) extendSpan(t fleet.Time) {
	if t.Known() {
		r.Span = fleet.Span{From: min(r.Span.From, t), To: max(r.Span.To, t)}
	}
}

// MentionAll notes the times of an attempt, kept or not.
func (r *Result) MentionAll(a *fleet.Attempt) {
	r.Mention(a.Submit)
	r.Mention(a.Start)
	r.Mention(a.Latest())
	r.beginning.note(a)
}

// Skip counts a record that adds nothing to a statement.
func (r *Result) Skip(reason string) { r.Skipped[reason]++ }

// NoGPUs is the reason to skip a job that neither held nor asked for any.
const NoGPUs = "jobs without GPUs"

// Done counts a record as read or, given an error, as a problem. It returns an
// error only if the whole file must be given up: an ambiguity, or one from Errorf.
func (r *Result) Done(line int, err error) error {
	if err == nil {
		r.Report.Records++
		return nil
	}
	if literal.IsAmbiguous(err) {
		return r.Errorf(line, "%v", err)
	}
	if errors.As(err, new(fleet.Problem)) {
		return err
	}
	r.Problem(line, err.Error())
	return nil
}

// Problem notes a record that could not be read.
func (r *Result) Problem(line int, message string) {
	if r.Unreadables++; len(r.Problems) < MaxProblems {
		r.Problems = append(r.Problems, fleet.Problem{File: r.File, Line: line, Message: message})
	}
}

// Errorf returns an error that names the file and a line, or the file alone for 0.
func (r *Result) Errorf(line int, format string, args ...any) error {
	return fleet.Problem{File: r.File, Line: line, Message: fmt.Sprintf(format, args...)}
}

// CheckCount refuses a file that has more than limit records; 0 is no limit.
func (r *Result) CheckCount(count, limit int) error {
	if limit > 0 && count > limit {
		return r.Errorf(0, "there are more than %s; split the file", words.Count(limit, "record"))
	}
	return nil
}

// Warn adds a warning about the whole file.
func (r *Result) Warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, r.File+": "+fmt.Sprintf(format, args...))
}

// Remark adds a warning about a record. Equal texts become one warning.
func (r *Result) Remark(line int, text string) {
	if r.remarks[text] == nil {
		r.remarks[text] = &remark{firstLine: line}
	}
	r.remarks[text].count++
}

// listAttempts is bound by memory, not by arithmetic, so slabs go side by side.
func (r *Result) listAttempts() {
	r.Records.Attempts = make([]*fleet.Attempt, r.Report.Attempts)
	var running sync.WaitGroup
	rest := r.Records.Attempts
	for _, slab := range r.slabs {
		listed := rest[:len(slab)]
		rest = rest[len(slab):]
		running.Go(func() {
			for i := range slab {
				if listed[i] = &slab[i]; !slab[i].Observed.Known() {
					slab[i].Observed = r.Span.To
				}
				if slab[i].Eligible == EndOfFile {
					slab[i].Eligible = r.Span.To
				}
			}
		})
	}
	running.Wait()
}

// EndOfFile stands for the latest time that a file mentions, as the time at which an attempt is eligible.
const EndOfFile = fleet.Forever

// Finish completes the report, and dates the records: a file was taken no
// earlier than the latest time it mentions.
func (r *Result) Finish(options *Options) {
	r.listAttempts()
	var gpus fleet.Share
	for i := range r.Records.Nodes {
		node := &r.Records.Nodes[i]
		if !node.Observed.Known() {
			node.Observed = r.Span.To
		}
		node.Cluster = cmp.Or(node.Cluster, options.Cluster)
		gpus += node.GPUs()
	}
	for i := range r.Coverage {
		r.Coverage[i].Cluster = options.Cluster
	}
	if len(r.Records.Nodes) > 0 && gpus == 0 {
		r.Warn("none of the nodes has a GPU.")
	}
	r.Report.Nodes, r.GPUs = len(r.Records.Nodes), gpus.String()
	if r.Span.To.Known() {
		r.From, r.To = new(r.Span.From.Format(options.Zone)), new(r.Span.To.Format(options.Zone))
	}
	slices.SortStableFunc(r.Problems, func(a, b fleet.Problem) int { return cmp.Compare(a.Line, b.Line) })
	r.Problems = r.Problems[:min(len(r.Problems), MaxProblems)]
	for _, text := range slices.Sorted(maps.Keys(r.remarks)) {
		remark := r.remarks[text]
		r.Warn("%s (%s, first at line %d).", text, words.Count(remark.count, "record"), remark.firstLine)
	}
}

var doubtful = regexp.MustCompile(`(?i)(^|: )the bill may be low|nothing is billed|cut off|cut to fit|only one page|--tz may not|billed for the GPUs they asked`)

// IsDoubt reports whether a reader's or a follower's warning means that the money may be wrong. Such
// warnings are stored as text, and so are known by their words.
func IsDoubt(warning string) bool { return doubtful.MatchString(warning) }
