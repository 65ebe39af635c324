package prices

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/store"
)

// Version is a price book that is or was in force.
type Version struct {
	// Number counts from 1. The zero Version stands for having no prices.
	Number int
	Text   []byte
	// Author is nil if it was not recorded.
	Author *Author
}

// Author says who put a version in force. Its JSON is stored.
type Author struct {
	Version int        `json:"version"`
	Digest  string     `json:"digest"`
	By      string     `json:"by"`
	File    string     `json:"from"`
	At      fleet.Time `json:"at"`
}

var authors = store.Collection[Author]{Kind: store.KindPriceAuthors}

// Versions returns every book that has been in force, latest first.
func (s *Service) Versions(ctx context.Context) ([]Version, error) {
	texts, err := s.options.Store.PriceBooks(ctx)
	if err != nil {
		return nil, errs.Failed("reading the prices", err)
	}
	recorded, err := authors.All(ctx, s.options.Store)
	if err != nil {
		return nil, errs.Failed("reading the prices", err)
	}

	versions := make([]Version, len(texts))
	for i, text := range texts {
		versions[i] = Version{Number: i + 1, Text: text}
	}
	for _, author := range recorded {
		index := author.Version - 1
		if index < len(texts) && billing.DigestOf(texts[index]) == author.Digest {
			versions[index].Author = &author
		}
	}
	slices.Reverse(versions)
	return versions, nil
}

// Current returns the version in force.
func (s *Service) Current(ctx context.Context) (Version, error) {
	versions, err := s.Versions(ctx)
	if err != nil || len(versions) == 0 {
		return Version{}, err
	}
	return versions[0], nil
}

// Change is a book to put in force.
type Change struct {
	Text []byte
	By   string
	// File is the name of the file that it came from, if any.
	File string
}

// Describe names a book in the audit log.
func Describe(text []byte) string { return "price book " + billing.DigestOf(text) }

// Import puts an imported book in force. With onlyIfFirst it does so only if that replaces no other book,
// so that the dashboard can show a preview first.
func (s *Service) Import(ctx context.Context, change Change, onlyIfFirst bool) (isInForce bool, _ error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	current, err := s.Current(ctx)
	if err != nil {
		return false, err
	}
	if onlyIfFirst && current.Number > 0 && !bytes.Equal(current.Text, change.Text) {
		return false, nil
	}
	return true, s.addAfter(ctx, current, change)
}

// Replace puts a book in force in place of a given version. It refuses if another has been set since.
func (s *Service) Replace(ctx context.Context, version int, change Change) error {
	if _, err := pricing.Parse("prices", change.Text, s.options.Clock.Zone); err != nil {
		return errs.Wrap(errs.Invalid, err)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	current, err := s.Current(ctx)
	if err != nil {
		return err
	}
	if version != current.Number && !bytes.Equal(change.Text, current.Text) {
		return changedMeanwhile(current)
	}
	return s.addAfter(ctx, current, change)
}

func changedMeanwhile(current Version) error {
	return errs.New(errs.Conflict, "the prices have been changed meanwhile, to version %d; start again from that",
		current.Number)
}

func (s *Service) set(ctx context.Context, change Change) error {
	_, err := s.Import(ctx, change, false)
	return err
}

// addAfter stores a change as the next version, unless it is the current one. The caller holds s.changing.
func (s *Service) addAfter(ctx context.Context, current Version, change Change) error {
	if current.Number > 0 && bytes.Equal(current.Text, change.Text) {
		return nil
	}
	author := Author{
		Version: current.Number + 1,
		Digest:  billing.DigestOf(change.Text),
		By:      change.By,
		File:    change.File,
		At:      s.options.Clock.Now(),
	}
	// The author is stored first. If storing the book then fails, the next author overwrites this one.
	if err := authors.Put(ctx, s.options.Store, fmt.Sprintf("%09d", author.Version), author); err != nil {
		return errs.Failed("setting the prices", err)
	}
	return errs.Failed("setting the prices", s.options.Store.SetPrices(ctx, change.Text))
}

// Proposal is a whole price book, or else changes that were made in a form to one version.
type Proposal struct {
	YAML string
	Form *pricing.Form
	// FormOf is the version that the form was made of.
	FormOf int
}

// Resolve returns the text of the book that a proposal comes to, if it is to replace current.
func (s *Service) Resolve(proposal Proposal, current Version) ([]byte, error) {
	hasForm := proposal.Form != nil
	hasYAML := proposal.YAML != ""
	if hasForm == hasYAML {
		return nil, errs.New(errs.Invalid, "give either yaml or form")
	}
	if hasYAML {
		text := []byte(proposal.YAML)
		_, err := pricing.Parse("prices", text, s.options.Clock.Zone)
		return text, errs.Wrap(errs.Invalid, err)
	}
	if proposal.FormOf != current.Number {
		return nil, changedMeanwhile(current)
	}
	text, err := proposal.Form.Apply(current.Text, s.options.Clock.Zone)
	return text, errs.Wrap(errs.Invalid, err)
}
