package server

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// maxLogPods keeps the query a length that the engines take.
const maxLogPods = 1000

// logSources returns whose lines a reader who is limited to accounts sees. Its errors are ready for the client.
func (s *Server) logSources(ctx context.Context, search store.LogSearch) (*store.LogSources, error) {
	f, err := s.records.settled(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	sources := logSourcesOf(f, scopeOf(ctx), search)
	if len(sources.Pods) > maxLogPods {
		return nil, huma.Error400BadRequest("your accounts have over 1,000 jobs or pods in that time; name a pod, or shorten the time")
	}
	return sources, nil
}

// logSourcesOf lets a reader see a namespace that is named as their account, and the pods of
// their jobs. A line names no cluster, so a name that another account has used too is hidden.
func logSourcesOf(f *fleet.Fleet, scope fleet.Scope, search store.LogSearch) *store.LogSources {
	namespaces, pods, shared := map[string]bool{}, map[store.LogPod]bool{}, map[store.LogPod]bool{}
	for job := range f.Jobs() {
		for _, a := range job {
			if pod := logPodOf(a); scope.Allows(a.Account) {
				namespaces[a.Namespace] = a.Namespace != "" && scope.Allows(a.Namespace)
				if mayHaveLines(a, pod, search) {
					pods[pod] = true
				}
			}
		}
	}
	for job := range f.Jobs() {
		for _, a := range job {
			if pod := logPodOf(a); !scope.Allows(a.Account) {
				if delete(namespaces, a.Namespace); pods[pod] {
					shared[pod] = true
				}
			}
		}
	}
	sources := new(store.LogSources)
	for namespace, whole := range namespaces {
		if whole {
			sources.Namespaces = append(sources.Namespaces, namespace)
		}
	}
	for pod := range pods {
		if !shared[pod] && !namespaces[pod.Namespace] {
			sources.Pods = append(sources.Pods, pod)
		}
	}
	slices.Sort(sources.Namespaces)
	return sources
}

// logPodOf gives a job that is no pod its id for a name, as the dashboard looks for it.
func logPodOf(a *fleet.Attempt) store.LogPod {
	return store.LogPod{Namespace: a.Namespace, Name: strings.TrimPrefix(a.Label(), a.Namespace+"/")}
}

func mayHaveLines(a *fleet.Attempt, pod store.LogPod, search store.LogSearch) bool {
	over := a.End.Known() && !search.From.IsZero() && a.End.Add(fleet.Hour) < fleet.At(search.From)
	notBegun := !a.Start.Known() || !search.To.IsZero() && a.Start.Add(-fleet.Hour) > fleet.At(search.To)
	return !over && !notBegun && cmp.Or(search.Equal["pod"], pod.Name) == pod.Name && cmp.Or(search.Equal["namespace"], pod.Namespace) == pod.Namespace
}
