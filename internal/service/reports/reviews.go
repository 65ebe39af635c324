package reports

import (
	"context"
	"slices"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/store"
)

// Reviews keeps what people have said of findings: that one is acknowledged, muted, or open again.
type Reviews struct {
	Store store.States
	Clock clock.Clock
}

var storedReviews = store.Collection[findings.Review]{Kind: store.KindReviews}

// All returns the reviews by the id of their finding.
func (r *Reviews) All(ctx context.Context) (map[string]findings.Review, error) {
	stored, err := storedReviews.All(ctx, r.Store)
	if err != nil {
		return nil, errs.Reading(err)
	}
	byID := make(map[string]findings.Review, len(stored))
	for _, review := range stored {
		byID[review.ID] = review
	}
	return byID, nil
}

// Review stores a review of a finding that exists, and returns it with its time.
func (s *Service) Review(ctx context.Context, scope fleet.Scope, review findings.Review) (*findings.Review, error) {
	if review.Reason == "" && review.Status != findings.Open {
		return nil, errs.New(errs.Invalid, "say why, in a reason")
	}
	id, err := s.currentID(ctx, scope, review.ID)
	if err != nil {
		return nil, err
	}
	review.ID = id
	review.At = s.Reviews.Clock.Now().Format(s.Reviews.Clock.Zone)
	if err := storedReviews.Put(ctx, s.Reviews.Store, review.ID, review); err != nil {
		return nil, errs.Failed("keeping the review", err)
	}
	return &review, nil
}

// searchWindows are where a finding is looked for, in order. Most findings are recent. Some exist only
// in a short window, such as that of a job which was oversized for one month of its life.
var searchWindows = []ledger.Request{{Month: "this"}, {Month: "last"}, {Since: "1d"}, {}}

// currentID returns the id that a finding has now. It may be asked for by an id from an earlier release.
func (s *Service) currentID(ctx context.Context, scope fleet.Scope, id string) (string, error) {
	for _, window := range searchWindows {
		list, err := s.Findings(ctx, Request{Request: window, Scope: scope}, findings.Choice{ID: id})
		if err != nil {
			return "", err
		}
		if slices.ContainsFunc(list.Findings, func(found findings.Finding) bool { return found.ID == id }) {
			return id, nil
		}
		if len(list.Findings) > 0 {
			return list.Findings[0].ID, nil
		}
	}
	return "", errs.New(errs.NotFound, "no finding has the id %s", id)
}
