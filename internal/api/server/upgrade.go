package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
)

const listsCoveredName = "upgraded/lists"

// upgrade adds to the books what an earlier release left unsaid. It only appends, so the months that
// are closed keep their facts.
func (s *Server) upgrade(ctx context.Context) error {
	if err := s.makePricesExplicit(ctx); err != nil {
		return err
	}
	done, err := s.Books.States(ctx, listsCoveredName)
	if err != nil || len(done) > 0 {
		return err
	}
	coverage, err := coverageOfOldLists(ctx, s.Books)
	if err != nil {
		return err
	}
	// One that is dated in the future would end every pod that is seen until then.
	coverage = slices.DeleteFunc(coverage, func(c fleet.Coverage) bool { return !c.To.Known() || c.To > fleet.Horizon(s.now()) })
	if _, err := s.Books.Append(ctx, fleet.Records{Coverage: coverage}.Events, s.sourceOf(ctx), nil); err != nil {
		return err
	}
	return s.Books.SetState(ctx, listsCoveredName, []byte("done"))
}

func (s *Server) makePricesExplicit(ctx context.Context) error {
	stored, err := s.Books.Prices(ctx)
	if err != nil || stored == nil {
		return err
	}
	explicit, err := pricing.MakeExplicit(stored, s.Zone)
	if err != nil {
		s.Log.Warn("the price book has too many overlapping entries to be made explicit, and bills as before", "error", err)
		return nil
	}
	if bytes.Equal(explicit, stored) {
		return nil
	}
	return s.putPrices(ctx, explicit, store.TheServer, "")
}

// oldList is what the log has of a list from before coverage was recorded.
type oldList struct {
	contents   source.Contents
	namespaces map[string]bool
	hasNodes   bool
}

type oldListKey struct {
	cluster string
	at      fleet.Time
}

// coverageOfOldLists puts the lists of pods together again: the records of one have the same observed time.
func coverageOfOldLists(ctx context.Context, log store.ReadOnlyBooks) (coverage []fleet.Coverage, _ error) {
	lists := map[oldListKey]*oldList{}
	var shared fleet.Interner
	err := log.Events(ctx, fleet.AllAccounts(), 0, func(entry store.Entry) error {
		if entry.Source.Number > 0 {
			return errFarEnough
		}
		var one fleet.Records
		isPod := entry.Event.Job != nil && fleet.Source(entry.Event.Job.Source) == fleet.SourcePodList
		if !isPod && entry.Event.Node == nil {
			return nil
		}
		if err := one.Add(entry.Event, &shared); err != nil {
			return err
		}
		for _, a := range one.Attempts {
			key := oldListKey{a.Cluster, a.Observed}
			if lists[key] == nil {
				lists[key] = &oldList{namespaces: map[string]bool{}}
			}
			lists[key].namespaces[a.Namespace] = true
			lists[key].contents.Add("pod "+a.ID, a.Submit)
			if a.Nodes != "" {
				lists[key].contents.Add("node "+a.Nodes, fleet.NoTime)
			}
		}
		// A file's nodes were logged after its pods.
		for _, node := range one.Nodes {
			if list := lists[oldListKey{node.Cluster, node.Observed}]; list != nil {
				list.hasNodes = true
				list.contents.Add("node "+node.Name, node.From)
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errFarEnough) {
		return nil, err
	}

	byTime := func(a, b oldListKey) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.cluster, b.cluster)) }
	for _, key := range slices.SortedFunc(maps.Keys(lists), byTime) {
		list := lists[key]
		pods := list.contents.Coverage(fleet.OfPods, key.at)
		pods.Cluster = key.cluster
		nodes := pods
		nodes.Of = fleet.OfNodes
		if len(list.namespaces) == 1 {
			pods.Namespace = slices.Collect(maps.Keys(list.namespaces))[0]
		}
		coverage = append(coverage, pods)
		if list.hasNodes {
			coverage = append(coverage, nodes)
		}
	}
	return coverage, nil
}
