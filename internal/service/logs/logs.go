// Package logs searches the stored log lines. It works out which lines belong to a job, and which a
// reader who is limited to accounts may see.
package logs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/store"
)

// Service is safe for concurrent use.
type Service struct {
	Samples store.Samples
	Records *records.Service
	Clock   clock.Clock
}

// Request is a search.
type Request struct {
	Scope  fleet.Scope
	Window clock.Window
	// Words must all be in a line's message.
	Words string
	// Columns has the value that each of some columns must have. Empty values are ignored.
	Columns map[string]string
	// Job keeps only the lines of one job, unless its ID is empty.
	Job JobChoice
	// Tails gives the last lines of each of the job's pods, with the limit shared among them.
	Tails bool
	// After and Before are cursors from an earlier answer: its Next, and its Earlier.
	After  string
	Before string
	Limit  int
}

// Search returns the latest lines that match, oldest first.
func (s *Service) Search(ctx context.Context, request Request) (*store.LogPage, error) {
	search, err := s.buildSearch(ctx, request)
	if err != nil {
		return nil, err
	}
	switch {
	case search.After != nil:
		return s.run(ctx, search)
	case request.Tails && search.Job != nil && len(search.Job.Pods) > 1:
		return s.tails(ctx, search)
	}
	return s.pageBefore(ctx, search, request.Before)
}

// run searches with the scope of all accounts, since search.Only already has the reader's limits.
func (s *Service) run(ctx context.Context, search store.LogSearch) (*store.LogPage, error) {
	return s.Samples.Logs(ctx, fleet.AllAccounts(), search)
}

func (s *Service) buildSearch(ctx context.Context, request Request) (store.LogSearch, error) {
	search := store.LogSearch{Words: strings.Fields(request.Words), Equal: maps.Clone(request.Columns), Limit: request.Limit}
	maps.DeleteFunc(search.Equal, func(_, value string) bool { return value == "" })
	if after, err := strconv.ParseInt(request.After, 10, 64); err == nil {
		search.After = &after
	}

	window, _, err := s.Clock.Resolve(request.Window)
	if err != nil {
		return search, err
	}
	if request.Job.ID != "" {
		var life fleet.Span
		search.Job, life, err = s.findJob(ctx, request.Scope, request.Job)
		if err != nil {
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

	if !request.Scope.All() {
		search.Only, err = s.visibleSources(ctx, request.Scope, search)
	}
	return search, err
}

// cursor is a place to go back from. A time alone is not enough, because many lines can have the same one.
type cursor struct {
	micros int64
	// given is how many lines with exactly that time have been returned already.
	given int
}

const cursorFormat = "%d:%d"

// pageBefore returns the lines before a cursor, or the latest ones if there is none.
func (s *Service) pageBefore(ctx context.Context, search store.LogSearch, before string) (*store.LogPage, error) {
	var from cursor
	if _, err := fmt.Sscanf(before, cursorFormat, &from.micros, &from.given); err == nil {
		search.Skip = from.given
		if end := time.UnixMicro(from.micros + 1); search.To.IsZero() || end.Before(search.To) {
			search.To = end
		}
	}

	// One line more than is wanted shows whether there are earlier ones.
	wanted := search.Limit
	search.Limit++
	page, err := s.run(ctx, search)
	if err != nil || len(page.Lines) <= wanted {
		return page, err
	}
	page.Lines = page.Lines[1:]

	next := cursor{micros: page.Lines[0].Time.UnixMicro()}
	if next.micros == from.micros {
		next.given = from.given
	}
	for _, line := range page.Lines {
		if line.Time.UnixMicro() == next.micros {
			next.given++
		}
	}
	page.Earlier = new(fmt.Sprintf(cursorFormat, next.micros, next.given))
	return page, nil
}

// tails searches each pod on its own, so that one which writes much cannot push out the last lines of
// the one that died.
func (s *Service) tails(ctx context.Context, search store.LogSearch) (*store.LogPage, error) {
	const maxPods = 16
	pods := search.Job.Pods
	tails := &store.LogPage{Lines: []store.LogLine{}, PodsLeftOut: max(0, len(pods)-maxPods)}
	pods = pods[:min(len(pods), maxPods)]
	search.Limit = max(1, search.Limit/len(pods))
	for _, pod := range pods {
		search.Job = &store.LogJob{Pods: []store.LogPod{pod}}
		page, err := s.run(ctx, search)
		if err != nil {
			return nil, err
		}
		tails.Lines = append(tails.Lines, page.Lines...)
		tails.Next = page.Next
	}
	slices.SortStableFunc(tails.Lines, func(a, b store.LogLine) int { return a.Time.Compare(b.Time) })
	return tails, nil
}
