package logs

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/store"
)

// visibleSources returns whose lines a reader who is limited to accounts may see.
func (s *Service) visibleSources(
	ctx context.Context, scope fleet.Scope, search store.LogSearch,
) (*store.LogSources, error) {
	settled, err := s.Records.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	sources := sourcesOf(settled, scope, search)
	if len(sources.Pods) > maxPodsInQuery {
		return nil, errs.New(errs.Malformed,
			"your accounts have over 1,000 jobs or pods in that time; name a pod, or shorten the time")
	}
	return sources, nil
}

// sourcesOf returns the namespaces that are named as one of the reader's accounts, and the pods of the
// reader's jobs. A line names no cluster, so a name that another account has used too is left out.
func sourcesOf(all *fleet.Fleet, scope fleet.Scope, search store.LogSearch) *store.LogSources {
	namespaces := map[string]bool{}
	pods := map[store.LogPod]bool{}
	for attempt := range attemptsIn(all) {
		if !scope.Allows(attempt.Account) {
			continue
		}
		if attempt.Namespace != "" && scope.Allows(attempt.Namespace) {
			namespaces[attempt.Namespace] = true
		}
		if pod := podOf(attempt); mayHaveLines(attempt, pod, search) {
			pods[pod] = true
		}
	}
	for attempt := range attemptsIn(all) {
		if !scope.Allows(attempt.Account) {
			delete(namespaces, attempt.Namespace)
			delete(pods, podOf(attempt))
		}
	}

	sources := &store.LogSources{Namespaces: slices.Sorted(maps.Keys(namespaces))}
	for pod := range pods {
		if !namespaces[pod.Namespace] {
			sources.Pods = append(sources.Pods, pod)
		}
	}
	return sources
}

func attemptsIn(all *fleet.Fleet) iter.Seq[*fleet.Attempt] {
	return func(yield func(*fleet.Attempt) bool) {
		for attempts := range all.Jobs() {
			for _, attempt := range attempts {
				if !yield(attempt) {
					return
				}
			}
		}
	}
}

// mayHaveLines reports whether a search could find lines of an attempt. It keeps the list of pods short.
func mayHaveLines(attempt *fleet.Attempt, pod store.LogPod, search store.LogSearch) bool {
	const margin = fleet.Hour
	if !attempt.Start.Known() {
		return false
	}
	if !search.To.IsZero() && attempt.Start.Add(-margin) > fleet.At(search.To) {
		return false
	}
	if !search.From.IsZero() && attempt.End.Known() && attempt.End.Add(margin) < fleet.At(search.From) {
		return false
	}
	matches := func(column, value string) bool { return search.Equal[column] == "" || search.Equal[column] == value }
	return matches("pod", pod.Name) && matches("namespace", pod.Namespace)
}
