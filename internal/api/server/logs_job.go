package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// A job's lines may be stamped by another clock, and those that say why it died come after its end.
const (
	logLead  = fleet.Minute
	logGrace = 15 * fleet.Minute
)

// logJob returns which lines are a job's, and in what time. Its errors are ready for the client.
func (s *Server) logJob(ctx context.Context, in *logsInput) (*store.LogJob, fleet.Span, error) {
	f, err := s.records.settled(ctx)
	if err != nil {
		return nil, fleet.Span{}, s.failure(ctx, "reading the books", err)
	}
	q := ledger.NewQuery()
	q.Scope = scopeOf(ctx)
	if in.Cluster != "" {
		q.Where = map[ledger.Key][]string{ledger.Cluster: {in.Cluster}}
	}
	jobs := jobs.Find(f, q, in.Job)
	if in.JobOffset >= len(jobs) {
		return nil, fleet.Span{}, huma.Error404NotFound(fmt.Sprintf("no job with GPUs has the id %.100q", in.Job))
	}
	attempts := jobs[in.JobOffset]
	return logNamesOf(attempts), logSpanOf(f, attempts), nil
}

// logNamesOf puts the pods that failed first, and then the latest.
func logNamesOf(attempts []*fleet.Attempt) *store.LogJob {
	attempts = slices.Clone(attempts)
	slices.Reverse(attempts)
	rank := func(a *fleet.Attempt) int {
		if strings.EqualFold(a.State, "failed") {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(attempts, func(a, b *fleet.Attempt) int { return rank(a) - rank(b) })

	job := new(store.LogJob)
	for _, a := range attempts {
		pod := logPodOf(a)
		switch {
		case a.Ticket():
		case a.Namespace == "":
			job.IDs = append(job.IDs, a.Label(), a.ID)
		case len(job.Pods) < maxLogPods && !slices.Contains(job.Pods, pod):
			job.Pods = append(job.Pods, pod)
		}
	}
	slices.Sort(job.IDs)
	job.IDs = slices.Compact(job.IDs)
	job.IDs = job.IDs[:min(len(job.IDs), 16)] // each is a pattern to match
	return job
}

// logSpanOf stops short of other jobs whose pods have the same names, since a line has no UID.
func logSpanOf(f *fleet.Fleet, attempts []*fleet.Attempt) fleet.Span {
	life := fleet.Span{From: fleet.Forever, To: fleet.NoTime}
	names := map[store.LogPod]bool{}
	for _, a := range attempts {
		names[logPodOf(a)] = true
		if began := fleet.Earliest(a.Submit, a.Start); began.Known() {
			life.From = min(life.From, began)
		}
		life.To = max(life.To, a.Latest(), a.Held().To)
	}
	if life.From == fleet.Forever {
		return ledger.NewQuery().Window
	}
	span := fleet.Span{From: life.From.Add(-logLead), To: life.To.Add(logGrace)}
	if fleet.Current(attempts).Status == fleet.Open {
		span.To = fleet.Forever
	}
	for others := range f.Jobs() {
		for _, a := range others {
			if others[0] == attempts[0] || !a.Start.Known() || !names[logPodOf(a)] {
				continue
			}
			if a.Start >= life.To {
				span.To = min(span.To, a.Start)
			} else if a.End.Known() && a.End <= life.From {
				span.From = max(span.From, min(a.End.Add(logGrace), life.From))
			}
		}
	}
	return span
}
