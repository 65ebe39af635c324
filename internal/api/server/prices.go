package server

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
)

const (
	// priceSettingName is the state that has the price book which the configuration last gave.
	priceSettingName  = "setting/prices"
	priceAuthorPrefix = "prices/"
	theConfiguration  = "the configuration"
)

// priceAuthor says who put a version of the price book in force. Its JSON is stored.
type priceAuthor struct {
	Version int        `json:"version"`
	Digest  string     `json:"digest"`
	By      string     `json:"by"`
	From    string     `json:"from"`
	At      fleet.Time `json:"at"`
}

// putPrices makes text the current price book, unless it is.
func (s *Server) putPrices(ctx context.Context, text []byte, by, from string) error {
	s.settingPrices.Lock()
	defer s.settingPrices.Unlock()
	return s.addPriceVersion(ctx, text, by, from)
}

// addPriceVersion is putPrices for a caller that holds the lock.
func (s *Server) addPriceVersion(ctx context.Context, text []byte, by, from string) error {
	versions, err := s.Books.PriceBooks(ctx)
	if err != nil || len(versions) > 0 && bytes.Equal(versions[len(versions)-1], text) {
		return err
	}
	// The author goes first. If the book does not follow, the next one's author takes its place.
	author := priceAuthor{Version: len(versions) + 1, Digest: billing.DigestOf(text), By: by, From: from, At: s.now()}
	body, _ := json.Marshal(author) // plain values
	if err := s.Books.SetState(ctx, fmt.Sprintf("%s%09d", priceAuthorPrefix, author.Version), body); err != nil {
		return err
	}
	return s.Books.SetPrices(ctx, text)
}

// SetPrices puts the configuration's price book in force if the configuration has changed, so that a
// book which was imported since outlasts a restart.
func (s *Server) SetPrices(ctx context.Context, text []byte) error {
	isApplied, err := s.isPriceSettingApplied(ctx, text)
	if err != nil {
		return err
	}
	current, err := s.Books.Prices(ctx)
	switch {
	case err != nil:
		return err
	case bytes.Equal(current, text):
	case isApplied:
		s.Log.Info("the prices that were set since the configuration last changed stay in force; `gputally prices versions` lists them")
	default:
		if _, err := pricing.Parse("the configured prices", text, s.Zone); err != nil {
			return err
		}
		put := func() error { return s.putPrices(ctx, text, theConfiguration, "") }
		if err := s.audit.Do(ctx, access.Local(theConfiguration, access.ByMachine), "set prices", describePrices(text), put); err != nil {
			return err
		}
	}
	return s.Books.SetState(ctx, priceSettingName, text)
}

func (s *Server) isPriceSettingApplied(ctx context.Context, text []byte) (bool, error) {
	applied, err := s.Books.States(ctx, priceSettingName)
	if err != nil || len(applied) > 0 {
		return len(applied) > 0 && bytes.Equal(applied[0], text), err
	}
	// A version with no author is from before settings were remembered, and may have been this one.
	versions, err := s.priceVersions(ctx)
	return slices.ContainsFunc(versions, func(v PriceVersion) bool { return v.By == nil && v.Text == string(text) }), err
}

func describePrices(text []byte) string {
	return fmt.Sprintf("price book sha256:%x", sha256.Sum256(text))
}

// PriceVersions are the price books that have been in force, latest first.
type PriceVersions struct {
	Versions []PriceVersion `json:"versions"`
	Count    int            `json:"version_count" doc:"Before offset and limit."`
}

// PriceVersion is one of them.
type PriceVersion struct {
	Version int     `json:"version"`
	By      *string `json:"by" doc:"Null if that was not recorded."`
	At      *string `json:"at"`
	From    string  `json:"from,omitempty" doc:"The file that it was imported from."`
	Text    string  `json:"text"`
}

func (s *Server) priceVersions(ctx context.Context) ([]PriceVersion, error) {
	texts, err := s.Books.PriceBooks(ctx)
	if err != nil {
		return nil, err
	}
	versions := make([]PriceVersion, len(texts))
	for i, text := range texts {
		versions[i] = PriceVersion{Version: i + 1, Text: string(text)}
	}
	bodies, err := s.Books.States(ctx, priceAuthorPrefix)
	for _, body := range bodies {
		var author priceAuthor
		if err := json.Unmarshal(body, &author); err != nil {
			return nil, err
		}
		if i := author.Version - 1; i < len(texts) && billing.DigestOf(texts[i]) == author.Digest {
			versions[i].By = &author.By
			versions[i].At = new(author.At.Format(s.Zone))
			versions[i].From = author.From
		}
	}
	slices.Reverse(versions)
	return versions, err
}

func (s *Server) addPriceVersions(api huma.API) {
	operation := view("list-price-versions", "prices/versions", "Every price book that has been in force, and who set it")
	huma.Register(api, operation, func(ctx context.Context, in *Paging) (*viewOutput[PriceVersions], error) {
		versions, err := s.priceVersions(ctx)
		if err != nil {
			return nil, s.failure(ctx, "reading the prices", err)
		}
		list := &PriceVersions{}
		list.Versions, list.Count = pageOf(versions, in.Offset, in.Limit)
		return &viewOutput[PriceVersions]{list}, nil
	})
}
