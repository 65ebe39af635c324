package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

type logsInput struct {
	Words     string `query:"q" maxLength:"1024" doc:"Words that must all be in the message, in any letter case. One that ends with * is the start of a word."`
	Component string `query:"component"`
	Container string `query:"container"`
	Namespace string `query:"namespace"`
	Pod       string `query:"pod"`
	Stream    string `query:"stream"`
	Job       string `query:"job" doc:"Only the lines of this job's pods, or that name it as a job, up to 15 minutes after its end."`
	Cluster   string `query:"cluster" doc:"Of the job."`
	JobOffset int    `query:"job_offset" minimum:"0" doc:"How many later jobs have the same id."`
	Tails     bool   `query:"tails" doc:"Give the last lines of each of the job's pods, with the limit shared among them."`
	Month     string `query:"month" doc:"YYYY-MM, this or last."`
	Since     string `query:"since" doc:"How far back, such as 15m or 2d; in place of from."`
	From      string `query:"from"`
	To        string `query:"to"`
	Zone      string `query:"tz" doc:"Of a month, or of a from or to that names none. Default: the server's."`
	After     string `query:"after" pattern:"^[0-9]{1,18}$" doc:"The next of an earlier answer, for the lines that were stored since."`
	Before    string `query:"before" pattern:"^-?[0-9]{1,18}:[0-9]{1,9}$" doc:"The earlier of another answer, for the lines before those."`
	Limit     int    `query:"limit" minimum:"1" maximum:"10000" default:"100"`
}

func (s *Server) logs(ctx context.Context, in *logsInput) (*viewOutput[store.LogPage], error) {
	search, err := s.logSearch(ctx, in)
	if err != nil {
		return nil, err
	}
	var page *store.LogPage
	switch {
	case search.After != nil:
		page, err = s.Samples.Logs(ctx, fleet.AllAccounts(), search)
	case in.Tails && search.Job != nil && len(search.Job.Pods) > 1:
		page, err = s.logTails(ctx, search)
	default:
		page, err = s.logPage(ctx, search, in.Before)
	}
	if err != nil {
		return nil, s.sampleFailure(ctx, "searching the logs", err)
	}
	return &viewOutput[store.LogPage]{page}, nil
}

// logSearch returns errors that are ready for the client.
func (s *Server) logSearch(ctx context.Context, in *logsInput) (store.LogSearch, error) {
	search := store.LogSearch{Words: strings.Fields(in.Words), Limit: in.Limit, Equal: map[string]string{
		"component": in.Component, "container": in.Container, "namespace": in.Namespace, "pod": in.Pod, "stream": in.Stream,
	}}
	maps.DeleteFunc(search.Equal, func(_, value string) bool { return value == "" })
	if after, err := strconv.ParseInt(in.After, 10, 64); err == nil {
		search.After = &after
	}
	window, _, err := s.window(Window{Month: in.Month, From: in.From, To: in.To, Since: in.Since, Zone: in.Zone})
	if err != nil {
		return search, err
	}
	if in.Job != "" {
		var life fleet.Span
		if search.Job, life, err = s.logJob(ctx, in); err != nil {
			return search, err
		}
		window = window.Clip(life)
	}
	if window.From.Known() {
		search.From = window.From.In(time.UTC)
	}
	if window.To != fleet.Forever {
		search.To = window.To.In(time.UTC)
	}
	if !scopeOf(ctx).All() {
		search.Only, err = s.logSources(ctx, search)
	}
	return search, err
}

// logPage goes back from a cursor, which is a time in microseconds and how many lines of that very time
// have been given. A time alone cannot lead through the lines of one instant.
func (s *Server) logPage(ctx context.Context, search store.LogSearch, before string) (*store.LogPage, error) {
	var micros int64
	if _, err := fmt.Sscanf(before, "%d:%d", &micros, &search.Skip); err == nil {
		if end := time.UnixMicro(micros + 1); search.To.IsZero() || end.Before(search.To) {
			search.To = end
		}
	}
	wanted := search.Limit
	search.Limit++ // the one more shows that there are earlier ones
	page, err := s.Samples.Logs(ctx, fleet.AllAccounts(), search)
	if err != nil || len(page.Lines) <= wanted {
		return page, err
	}
	page.Lines = page.Lines[1:]
	oldest, given := page.Lines[0].Time.UnixMicro(), 0
	if oldest == micros {
		given = search.Skip
	}
	for _, line := range page.Lines {
		if line.Time.UnixMicro() == oldest {
			given++
		}
	}
	page.Earlier = new(fmt.Sprintf("%d:%d", oldest, given))
	return page, nil
}

// logTails keeps a pod that writes much from pushing out the last words of the one that died.
func (s *Server) logTails(ctx context.Context, search store.LogSearch) (*store.LogPage, error) {
	const mostPods = 16
	pods := search.Job.Pods
	tails := &store.LogPage{Lines: []store.LogLine{}, PodsLeftOut: max(0, len(pods)-mostPods)}
	pods = pods[:min(len(pods), mostPods)]
	search.Limit = max(1, search.Limit/len(pods))
	for _, pod := range pods {
		search.Job = &store.LogJob{Pods: []store.LogPod{pod}}
		page, err := s.Samples.Logs(ctx, fleet.AllAccounts(), search)
		if err != nil {
			return nil, err
		}
		tails.Lines = append(tails.Lines, page.Lines...)
		tails.Next = page.Next
	}
	slices.SortStableFunc(tails.Lines, func(a, b store.LogLine) int { return a.Time.Compare(b.Time) })
	return tails, nil
}
