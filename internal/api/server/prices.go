package server

import (
	"context"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/periods"
	"github.com/gputally/gputally/internal/service/prices"
)

// priceHandlers serve the price book and its versions.
type priceHandlers struct {
	prices  *prices.Service
	periods *periods.Service
	clock   clock.Clock
}

func (h priceHandlers) register(r *router) {
	addJSON(r, route{
		pattern:    "GET /api/v1/prices",
		id:         "get-price-book",
		summary:    "The price book in force",
		compressed: true,
	}, h.current)
	addJSON(r, route{
		pattern: "GET /api/v1/prices/versions",
		id:      "list-price-versions",
		summary: "Every price book that has been in force, and who set it",
	}, h.versions)
	addJSON(r, route{
		pattern:     pricePreviewPattern,
		id:          "preview-prices",
		summary:     "What each account would owe for the time that is not closed, under other prices",
		description: "It changes nothing.",
	}, h.preview)
	addJSON(r, route{
		pattern:     "POST /api/v1/prices",
		id:          "set-prices",
		summary:     "Put a price book in force, in place of a version",
		description: "Setting the one that is in force changes nothing.",
	}, h.replace)
}

func (h priceHandlers) current(ctx context.Context, _ *noInput) (*wire.PriceBookText, error) {
	version, err := h.prices.Current(ctx)
	if err != nil {
		return nil, err
	}
	form, err := pricing.FormOf(version.Text)
	if err != nil {
		return nil, errs.Failed("reading the prices", err)
	}
	book := &wire.PriceBookText{Version: version.Number, Form: form}
	if version.Number > 0 {
		book.YAML = new(string(version.Text))
	}
	return book, nil
}

func (h priceHandlers) versions(ctx context.Context, in *Paging) (*wire.PriceVersions, error) {
	versions, err := h.prices.Versions(ctx)
	if err != nil {
		return nil, err
	}
	page, count := pageOf(versions, in.Offset, in.Limit)
	list := &wire.PriceVersions{Versions: []wire.PriceVersion{}, Count: count}
	for _, version := range page {
		described := wire.PriceVersion{Version: version.Number, Text: string(version.Text)}
		if author := version.Author; author != nil {
			described.By = &author.By
			described.At = new(author.At.Format(h.clock.Zone))
			described.From = author.File
		}
		list.Versions = append(list.Versions, described)
	}
	return list, nil
}

func (h priceHandlers) preview(ctx context.Context, in *bodyInput[wire.ProposedPrices]) (*wire.PricePreview, error) {
	current, err := h.prices.Current(ctx)
	if err != nil {
		return nil, err
	}
	proposed, err := h.prices.Resolve(prices.Proposal{
		YAML:   in.Body.YAML,
		Form:   in.Body.Form,
		FormOf: in.Body.Replaces,
	}, current)
	if err != nil {
		return nil, err
	}
	change, err := h.periods.PreviewPrices(ctx, current.Text, proposed)
	if err != nil {
		return nil, err
	}
	return &wire.PricePreview{YAML: string(proposed), Replaces: current.Number, PriceChange: *change}, nil
}

func (h priceHandlers) replace(ctx context.Context, in *bodyInput[wire.NewPrices]) (*wire.PriceBookText, error) {
	change := prices.Change{Text: []byte(in.Body.YAML), By: callerOf(ctx).String(), File: in.Body.File}
	if err := h.prices.Replace(ctx, in.Body.Replaces, change); err != nil {
		return nil, err
	}
	noteInAudit(ctx, prices.Describe(change.Text))
	return h.current(ctx, nil)
}
