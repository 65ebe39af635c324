package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

const pricePreviewPath = "/api/v1/prices/preview"

// PriceBookText is the price book in force.
type PriceBookText struct {
	YAML    *string      `json:"yaml" doc:"Null if the server has none."`
	Version int          `json:"version" doc:"0 if it has none."`
	Form    pricing.Form `json:"form"`
}

// ProposedPrices are a whole price book, or else changes to the one in force.
type ProposedPrices struct {
	YAML     string        `json:"yaml,omitempty"`
	Form     *pricing.Form `json:"form,omitempty"`
	Replaces int           `json:"replaces,omitempty" minimum:"0" doc:"The version that the form was made of."`
}

// PricePreview says what putting a book in force would do.
type PricePreview struct {
	YAML     string `json:"yaml"`
	Replaces int    `json:"replaces" doc:"The version that it is compared with."`
	billing.PriceChange
}

// NewPrices puts a book in force.
type NewPrices struct {
	YAML     string `json:"yaml" minLength:"1"`
	Replaces int    `json:"replaces" minimum:"0" doc:"The version in force, or 0 for none. If another has come since, nothing changes."`
	File     string `json:"file,omitempty" maxLength:"1024" doc:"That it came from."`
}

type (
	previewPricesInput struct{ Body ProposedPrices }
	setPricesInput     struct{ Body NewPrices }
)

func (s *Server) addPriceEditing(api huma.API) {
	addView(api, view("get-price-book", "prices", "The price book in force"), func(ctx context.Context, _ *struct{}) (*PriceBookText, error) {
		return s.priceBook(ctx)
	})
	huma.Register(api, huma.Operation{
		OperationID: "preview-prices", Method: http.MethodPost, Path: pricePreviewPath, Security: needsToken,
		Summary: "What each account would owe for the time that is not closed, under other prices", Description: "It changes nothing.",
	}, s.previewPrices)
	huma.Register(api, huma.Operation{
		OperationID: "set-prices", Method: http.MethodPost, Path: "/api/v1/prices", Security: needsToken,
		Summary: "Put a price book in force, in place of a version", Description: "Setting the one that is in force changes nothing.",
	}, s.replacePrices)
}

// priceBook returns errors that are ready for the client.
func (s *Server) priceBook(ctx context.Context) (*PriceBookText, error) {
	versions, err := s.Books.PriceBooks(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	book := &PriceBookText{Version: len(versions)}
	if len(versions) > 0 {
		book.YAML = new(string(versions[len(versions)-1]))
	}
	if book.Form, err = pricing.FormOf(book.text()); err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	return book, nil
}

func (b *PriceBookText) text() []byte {
	if b.YAML == nil {
		return nil
	}
	return []byte(*b.YAML)
}

func (b *PriceBookText) conflict() error {
	return huma.Error409Conflict(fmt.Sprintf("the prices have been changed meanwhile, to version %d; start again from that", b.Version))
}

func (s *Server) previewPrices(ctx context.Context, in *previewPricesInput) (*viewOutput[PricePreview], error) {
	current, err := s.priceBook(ctx)
	if err != nil {
		return nil, err
	}
	proposed := in.Body
	text := []byte(proposed.YAML)
	switch {
	case (proposed.Form == nil) == (proposed.YAML == ""):
		err = errors.New("give either yaml or form")
	case proposed.Form == nil:
		_, err = pricing.Parse("prices", text, s.Zone)
	case proposed.Replaces != current.Version:
		return nil, current.conflict()
	default:
		text, err = proposed.Form.Apply(current.text(), s.Zone)
	}
	if err != nil {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	}

	books := s.periods.current()
	open, err := s.period(ctx, books, "this", "")
	if err != nil {
		return nil, err
	}
	open.From, open.To = fleet.NoTime, s.now()
	open.Terms.Prices = textOf(current.YAML)
	if last := books.Last(); last != nil {
		open.From = last.To
	}
	records, err := s.records.settled(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	change, err := billing.ComparePrices(records, *open, string(text), s.now())
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	return &viewOutput[PricePreview]{&PricePreview{YAML: string(text), Replaces: current.Version, PriceChange: *change}}, nil
}

func (s *Server) replacePrices(ctx context.Context, in *setPricesInput) (*viewOutput[PriceBookText], error) {
	text := []byte(in.Body.YAML)
	if _, err := pricing.Parse("prices", text, s.Zone); err != nil {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	}
	s.settingPrices.Lock()
	defer s.settingPrices.Unlock()
	book, err := s.priceBook(ctx)
	if err != nil {
		return nil, err
	}
	if in.Body.Replaces != book.Version && !bytes.Equal(text, book.text()) {
		return nil, book.conflict()
	}
	if err := s.addPriceVersion(ctx, text, callerOf(ctx).String(), in.Body.File); err != nil {
		return nil, s.failure(ctx, "setting the prices", err)
	}
	noteInAudit(ctx, describePrices(text))
	book, err = s.priceBook(ctx)
	return &viewOutput[PriceBookText]{book}, err
}
