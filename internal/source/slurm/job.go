package slurm

import (
	"cmp"
	"errors"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// The kinds of file that this package reads.
const (
	KindSacct     = "sacct"
	KindSacctJSON = "sacct-json"
	KindScontrol  = "scontrol-nodes"
	KindSinfo     = "sinfo"
)

// Command prints a dump that has all that a statement can use.
const Command = "sacct -a -X -D -P -S START -E END -o ALL"

const (
	trackGPUs = "Slurm records GPUs only if slurm.conf has AccountingStorageTRES=gres/gpu"
	steps     = "job steps, which repeat their job's GPUs"
)

// stateName drops the "by 1001" of a cancelled job.
func stateName(state string) string {
	name, _, _ := strings.Cut(strings.ToUpper(state), " ")
	name, _, _ = strings.Cut(name, "+")
	return name
}

func isActive(state string) bool {
	switch state {
	case "RUNNING", "R", "PENDING", "PD", "SUSPENDED", "S", "COMPLETING", "CG", "CONFIGURING", "CF", "STOPPED", "ST":
		return true
	}
	return false
}

// allocation is one job record, from text or JSON, before it is judged.
type allocation struct {
	fleet.Attempt
	line      int
	suspended fleet.Millis // NoMillis if the dump does not say
	// neverEligible is set if the dump says that its dependencies or holds never let it start.
	neverEligible bool
	requested     *fleet.Grant // needed only if no GPUs were allocated
}

// keep completes the record and adds it to out, unless it has no GPUs.
func (a *allocation) keep(out *source.Result) error {
	active := isActive(a.State)
	if active && (a.Elapsed != fleet.NoMillis || a.End > out.Horizon) {
		a.End = fleet.NoTime // at most the time limit's guess
	}
	if !active && (a.End.Known() || a.State != "") {
		a.Status = fleet.Final
	}
	if a.Start.Known() && a.End.Known() && a.Elapsed == fleet.NoMillis && a.suspended > 0 {
		a.Elapsed = max(0, a.End.Sub(a.Start)-a.suspended)
	}
	if !a.Start.Known() && a.Elapsed > 0 {
		if err := a.inferStart(out); err != nil {
			return err
		}
	}
	// A job that was cancelled in the queue may show its end as its start.
	if a.State == "PENDING" && a.Elapsed <= 0 || a.Nodes == "" && len(a.Devices) == 0 && a.Elapsed <= 0 && a.Start == a.End {
		a.Start = fleet.NoTime
	}
	if a.Eligible <= a.Submit || !a.Submit.Known() || a.Eligible > out.Horizon {
		a.Eligible = fleet.NoTime
	}
	out.MentionAll(&a.Attempt)
	if len(a.Devices) == 0 {
		if len(a.requested.Devices) == 0 {
			out.Skip(source.NoGPUs)
			return nil
		}
		if a.Start.Known() {
			out.Remark(a.line, "the bill may be low: jobs asked for GPUs and ran, but show none allocated, so they are not billed")
			out.Skip(source.NoGPUs)
			return nil
		}
		a.Grant = a.requested
	} else if !a.Start.Known() && a.State != "PENDING" && a.State != "CANCELLED" {
		out.Remark(a.line, "the bill may be low: jobs were allocated GPUs but have no start time, and are taken as never started")
	}
	if err := cmp.Or(a.Check(), a.CheckPast(out.Horizon)); err != nil {
		return err
	}
	a.checkElapsed(out)
	if a.neverEligible && !a.Start.Known() && a.Submit.Known() {
		// None of the time for which it is known was a wait for the cluster.
		a.Eligible = source.EndOfFile
		if a.End.Known() {
			a.Eligible = a.End
		}
	}
	if a.Status == fleet.Open && a.Start.Known() && a.Elapsed != fleet.NoMillis {
		a.Observed = a.Held().To
	}
	out.Keep(&a.Attempt)
	return nil
}

// inferStart places a job that ran but has no start: before its end if that is
// believable, or else at its submit time.
func (a *allocation) inferStart(out *source.Result) error {
	if a.End.Known() {
		if a.Start = a.End.Add(-a.Elapsed - max(a.suspended, 0)); a.Start >= a.Submit && a.Start.InRange() {
			return nil
		}
	}
	if !a.Submit.Known() {
		return errors.New("the job ran, but has no start, end or submit time to place it by")
	}
	a.Start, a.End, a.Status = a.Submit, fleet.NoTime, min(a.Status, fleet.Estimated)
	if len(a.Devices) > 0 {
		out.Remark(a.line, "jobs ran but have no start time, so their elapsed time is counted from their submit time")
	}
	return nil
}

func (a *allocation) checkElapsed(out *source.Result) {
	if !a.Start.Known() || !a.End.Known() || a.Elapsed == fleet.NoMillis {
		return
	}
	switch gap := a.End.Sub(a.Start) - a.Elapsed - max(a.suspended, 0); {
	case gap == fleet.Hour || gap == -fleet.Hour:
		out.Remark(a.line, "elapsed time and end - start differ by exactly an hour, so --tz may not be the cluster's zone; the elapsed time is billed")
	case gap < -fleet.Second || gap > fleet.Second:
		out.Remark(a.line, "elapsed time differs from end - start by more than any recorded suspension; the elapsed time is billed")
	}
}

// warnIfNoGPUs explains a dump that bills nothing.
func warnIfNoGPUs(out *source.Result) {
	for a := range out.Kept {
		if a.Start.Known() {
			return
		}
	}
	switch {
	case out.Skipped[source.NoGPUs] > 0:
		out.Warn("no job has a GPU in its allocated TRES, so nothing is billed. %s.", trackGPUs)
	case out.Skipped[steps] > 0 && out.Report.Attempts == 0:
		out.Warn("there are job steps but no jobs, so nothing is billed. Dump the jobs themselves: %s", Command)
	}
}
