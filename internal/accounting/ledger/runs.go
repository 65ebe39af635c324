package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// runIndex ties what training runs lost to the jobs that they ran in.
type runIndex struct {
	byJob, byHost map[string][]*fleet.Losses
	// placed are those that some job was found for.
	placed map[*fleet.Losses]bool
}

// runReach is how long before a window a checkpoint may bear on it, and after it a loss.
const runReach = 30 * fleet.Day

func (t *tally) indexRuns() {
	t.runs = runIndex{map[string][]*fleet.Losses{}, map[string][]*fleet.Losses{}, map[*fleet.Losses]bool{}}
	for i := range t.fleet.Losses {
		run := &t.fleet.Losses[i]
		switch span := extentOf(run); {
		case span.To.Add(runReach) < t.Window.From || span.From.Add(-runReach) > t.Window.To:
		case run.Job != "":
			t.runs.byJob[run.Job] = append(t.runs.byJob[run.Job], run)
		case run.Host != "":
			t.runs.byHost[fleet.HostKey(run.Host)] = append(t.runs.byHost[fleet.HostKey(run.Host)], run)
		}
	}
	if len(t.runs.byHost) > 0 {
		t.placeByHost()
	}
}

func extentOf(run *fleet.Losses) fleet.Span {
	span := fleet.Span{From: fleet.MaxTime, To: fleet.MinTime}
	if run.Saved.Known() {
		span = fleet.Span{From: run.Saved - 1, To: run.Saved}
	}
	for _, loss := range run.List {
		span = fleet.Span{From: min(span.From, loss.From), To: max(span.To, loss.To)}
	}
	return span
}

// placeByHost gives a run that names no job to the one on its host, if there was only one.
func (t *tally) placeByHost() {
	jobs := map[*fleet.Losses][]string{}
	for attempts := range t.fleet.Jobs() {
		for _, a := range attempts {
			if !a.Start.Known() || a.Nodes == "" {
				continue
			}
			for _, host := range activity.HostKeys(a.Nodes) {
				for _, run := range t.runs.byHost[host] {
					span := extentOf(run)
					if middle := span.From.Add(span.Length() / 2); t.held(a).Contains(middle) {
						jobs[run] = append(jobs[run], a.ID)
					}
				}
			}
		}
	}
	for run, ids := range jobs {
		if len(ids) == 1 {
			t.runs.byJob[ids[0]] = append(t.runs.byJob[ids[0]], run)
		}
	}
}

// jobRun is a run in a job. In a service, whose pods do not work together, it is in one pod.
type jobRun struct {
	*fleet.Losses
	only *fleet.Attempt
}

func (r jobRun) isIn(a *fleet.Attempt) bool { return r.only == nil || r.only == a }

func (t *tally) runsOf(attempts []*fleet.Attempt) (runs []jobRun) {
	if len(t.runs.byJob) == 0 {
		return nil
	}
	for _, a := range attempts {
		pod := a.Alias[strings.LastIndexByte(a.Alias, '/')+1:]
		for _, name := range [...]string{a.ID, a.Alias, pod, a.JobID(), a.Job()} {
			for _, run := range t.runs.byJob[name] {
				// A cluster may be followed under another name than its own.
				elsewhere := slices.Contains(t.fleet.Clusters, run.Cluster) && t.fleet.ClusterOf(a.Cluster) != run.Cluster
				if elsewhere || !a.Start.Known() || t.held(a).Clip(extentOf(run)).Empty() || slices.ContainsFunc(runs, func(r jobRun) bool { return r.Losses == run }) {
					continue
				}
				if runs, t.runs.placed[run] = append(runs, jobRun{Losses: run}), true; isService(a) {
					runs[len(runs)-1].only = a
				}
			}
		}
	}
	slices.SortFunc(runs, func(a, b jobRun) int { return cmp.Or(cmp.Compare(a.Run, b.Run), cmp.Compare(a.Attempt, b.Attempt)) })
	return runs
}

func isService(a *fleet.Attempt) bool { return a.Grouped() && a.Course.Group.IsService() }

// portionLost is how much of its job's GPUs a loss took while it lasted. A rank has one device.
func (t *tally) portionLost(attempts []*fleet.Attempt, run jobRun, loss *fleet.Loss) portion {
	var most int64
	for _, first := range attempts {
		if !first.Start.Known() || t.held(first).Clip(loss.Span).Empty() {
			continue
		}
		at, devices := max(first.Start, loss.From), int64(0)
		for _, a := range attempts {
			if a.Start.Known() && run.isIn(a) && t.held(a).Contains(at) {
				devices += int64(wholeOf(granted(a)))
			}
		}
		if most = max(most, devices); first.Start <= loss.From {
			break
		}
	}
	return portion(portionOf(int64(run.Ranks), most).of(fleet.Share(portionOf(int64(loss.Lost), int64(loss.Length())))))
}

// wholeOf rounds up to whole devices.
func wholeOf(share fleet.Share) int { return int((share + fleet.OneGPU - 1) / fleet.OneGPU) }

// hangsOf returns how much of an attempt was hung. Starting comes first.
func (t *tally) hangsOf(j *job, a *fleet.Attempt) (hung cover) {
	for _, run := range j.runs {
		for i := range run.List {
			if loss := &run.List[i]; loss.Cause == fleet.CauseHang && run.isIn(a) {
				hung.take(loss.Clip(fleet.Span{From: max(a.Start, a.Running), To: t.held(a).To}), t.portionLost(j.attempts, run, loss))
			}
		}
	}
	return hung
}
