package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// judged is an attempt with its findings. Times are milliseconds of the wall clock.
type judged struct {
	*attempt
	options  *Options
	tally    *tally
	final    bool
	usual    float64
	highest  int64   // step
	overrun  float64 // by how much that took longer than usual, with any pause before it
	findings []*Finding

	straggling, networkLost, inputLost, hung float64
}

// leastSteps are needed to call a run healthy, or to blame anything but a rank.
const leastSteps = 10

// Judge says how the run stands. It changes nothing.
func (r *Run) Judge(options Options) *Report {
	report, _ := r.judge(&options)
	return report
}

// judge also returns the latest attempt, or nil.
func (r *Run) judge(o *Options) (*Report, *judged) {
	o.Rules, o.Zone = r.Rules, cmp.Or(o.Zone, time.UTC)
	report := newReport(r.Name)
	if len(r.Attempts) == 0 {
		report.Summary = "There are no steps."
		return report, nil
	}
	all := make([]*judged, len(r.Attempts))
	for i, a := range r.Attempts {
		all[i] = judgeAttempt(a, o, o.Final || i < len(all)-1)
	}
	var used usage
	for i, j := range all {
		var next *judged
		if i+1 < len(all) {
			next = all[i+1]
		}
		j.addUsage(&used, next)
		report.Steps, report.losses = report.Steps+j.tally.Count, append(report.losses, j.losses(r, next))
	}
	last := all[len(all)-1]
	if len(last.findings) == 0 {
		last.findings = []*Finding{last.nothingFound()}
	}
	for _, j := range slices.Backward(all) {
		for _, f := range j.findings {
			f.Ongoing = f.Ongoing && j == last
			f.finish(o)
			report.Others = append(report.Others, *f)
		}
	}
	const mostFindings = 20
	report.Finding, report.Others = report.Others[0], report.Others[1:min(len(report.Others), mostFindings)]
	report.Goodput, report.Attempts = used.goodput(), len(all)
	r.describe(report, last)
	return report, last
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (r *Run) describe(report *Report, last *judged) {
	t, o := last.tally, last.options
	report.Cluster, report.Job, report.Ranks, report.Advice = orNull(r.Cluster), orNull(r.Job), last.size(), last.advice()
	if o.Rate != nil {
		report.Currency = orNull(o.Currency.Code)
	}
	if t.Count > 0 {
		report.StepMS = new(rounded(last.usual))
	}
	if t.Measured > 0 && report.Verdict != Unknown {
		report.Slowdown = slowdown(t.Measured, last.lost())
	}
	if t.Flow.WaitMS > 0 {
		report.Communication = new(t.Flow.Record(last.linkGBps(), t.Span[1]))
	}
	counted := -1.0
	for _, a := range r.Attempts {
		if first, latest := a.Tokens[0], a.Tokens[1]; latest.Time > first.Time {
			rise := max(0, latest.Value-max(first.Value, counted))
			report.Tokens, counted = new(*cmp.Or(report.Tokens, new(0.0))+rise), max(counted, latest.Value)
			report.TokensPerSecond = new(rounded(1000 * (latest.Value - first.Value) / float64(latest.Time-first.Time)))
		}
	}
	if last.hung > 0 {
		// Its last rates would pass for those of now.
		report.TokensPerSecond, report.Communication = nil, nil
	}
	var latest int64
	for i := range last.Ranks {
		latest = max(latest, last.Ranks[i].Heard)
	}
	if latest > 0 {
		report.LastLine = new(fleet.Time(latest).Format(o.Zone))
	}
	if missing := last.size() - len(last.Ranks); missing > 0 && report.Verdict != Unknown {
		report.Warnings = append(report.Warnings, fmt.Sprintf("%d of the %d ranks have sent nothing.", missing, last.size()))
	}
	if last.lacksManySteps() && report.Verdict != Unknown {
		report.Warnings = append(report.Warnings, "Many steps came too late to be compared with those of the other ranks, and are left out.")
	}
	if stalls := t.Stalls; len(stalls) > 0 {
		latest := stalls[len(stalls)-1]
		report.Warnings = append(report.Warnings, fmt.Sprintf(
			"The run paused for %s at step %d, and then went on. That was no hang, and its time counts as unknown.",
			lengthOf(float64(latest.To-latest.From)), latest.First))
	}
	if dead := last.ranksWhere((*rank).died); len(dead) > 0 && last.hung == 0 {
		report.Warnings = append(report.Warnings, fmt.Sprintf("The run failed: %.300s", cmp.Or(dead[0].Error, fmt.Sprint("status ", dead[0].Code))))
	}
}

func slowdown(measured, lost float64) *float64 {
	return new(rounded(measured / max(measured-lost, measured/1000, 1e-9)))
}

func (j *judged) lost() float64 { return j.straggling + j.networkLost + j.inputLost }

func judgeAttempt(a *attempt, o *Options, final bool) *judged {
	j := &judged{attempt: a, options: o, final: final || a.ended(), highest: -1}
	j.tally = a.tallied(o.Rules, j.final)
	j.usual, j.straggling = j.tally.usual(), j.tally.Uneven
	for i := range a.Ranks {
		j.highest = max(j.highest, a.Ranks[i].Step)
	}
	for i := range a.Ranks {
		if r := &a.Ranks[i]; r.Step == j.highest && r.EarlierTime > 0 {
			j.overrun = max(j.overrun, float64(r.StepTime-r.EarlierTime)-j.usual)
		}
	}
	explained := j.findStragglers()
	if j.tally.Compared >= leastSteps || j.final && j.tally.Compared >= 3 {
		explained += j.findStage()
		j.findInput()
	}
	if j.tally.Compared >= leastSteps {
		j.findUneven(explained)
		j.findNetwork()
	}
	for _, f := range j.findings {
		f.Share = new(rounded(min(1, step.Ratio(f.lost, j.lost()))))
	}
	j.findHang()
	order := func(f *Finding) int {
		return map[bool]int{true: -1}[f.Verdict == Hang] + map[bool]int{true: 1}[f.minor]
	}
	slices.SortStableFunc(j.findings, func(a, b *Finding) int { return cmp.Or(order(a)-order(b), cmp.Compare(b.lost, a.lost)) })
	return j
}

// newFinding adds one. Its culprits are in order.
func (j *judged) newFinding(verdict string, culprits []*rank, lost float64) *Finding {
	f := newFinding(verdict)
	f.Attempt, f.lost, f.ranks = j.Number, lost, j.size()
	for _, r := range culprits {
		f.Culprits, f.Nodes, f.GPUs = append(f.Culprits, r.Number), append(f.Nodes, r.Host), append(f.GPUs, r.GPU)
	}
	f.Nodes, f.GPUs = distinct(f.Nodes), distinct(f.GPUs)
	j.findings = append(j.findings, f)
	return f
}

// distinct sorts names, and drops repeats and the empty one.
func distinct(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// whole is the stretch of all the steps that were compared.
func (j *judged) whole() stretch {
	t := j.tally
	return stretch{First: t.First, Last: t.Last, From: t.Span[0], To: t.Span[1], Steps: t.Compared, Late: t.Compared, Measured: t.Measured}
}

func (f *Finding) lasted(s stretch, ongoing bool) {
	f.FirstStep, f.LastStep, f.from, f.to, f.Ongoing = &s.First, &s.Last, s.From, s.To, ongoing
	f.Lasting, f.ExcessMS = slowdown(s.Measured, f.lost), new(rounded(f.lost/float64(max(s.Late, 1))))
}

// lacksManySteps reports whether over a twentieth of the ranks' steps are left out.
func (j *judged) lacksManySteps() bool { return 20*j.TooLate > int64(j.tally.Count)*int64(j.size()) }

func (j *judged) nothingFound() *Finding {
	t, f := j.tally, newFinding(Unknown)
	f.Attempt = j.Number
	switch steps := words.Count(t.Compared, "step"); {
	case t.mostlyBlind() && j.size() > 1:
		f.Summary = "The data cannot tell whether a rank is slow: it has step times, which waiting makes equal, but no wait_ms or phases"
		f.NextStep = "Record the time in collectives, as `gputally run` does."
	case len(j.Ranks) < j.size():
		f.Summary = fmt.Sprintf("Only %d of the %d ranks are known, over %s, so the data cannot tell whether one is slow", len(j.Ranks), j.size(), steps)
		f.NextStep = "Give the files of all ranks, or have all of them report."
	case j.lacksManySteps():
		f.Summary = "Many steps came too late to be compared with those of the other ranks, so the data cannot tell whether one is slow"
		f.NextStep = "Give the step files to `gputally diagnose`."
	case j.wasCutOffInPause():
		f.Summary = fmt.Sprintf("The steps end in a pause of %s at step %d, so the data cannot tell whether the run was stuck or at work", lengthOf(j.stalledFor()), j.highest+1)
		f.NextStep = "Look in its log for what it did last, such as an evaluation or an upload."
	case j.HiddenWaits && j.size() > 1:
		f.Summary = "The data cannot tell whether a rank is slow: collectives are inside a compiled graph, where waiting looks like work"
		f.NextStep = "Run some steps without torch.compile, or give profiler traces to `gputally diagnose`."
	case t.Compared < leastSteps:
		f.Summary = fmt.Sprintf("There is too little data: %s after warm-up, and a verdict needs %d", steps, leastSteps)
		f.NextStep = "Record more steps."
	default:
		f.Verdict, f.Summary = None, fmt.Sprintf("No rank holds the run up, in %s of %s on %s", steps, lengthOf(t.Measured/float64(t.Compared)), words.Count(j.size(), "rank"))
	}
	return f
}
