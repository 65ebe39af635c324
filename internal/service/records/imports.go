package records

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/store"
)

// Import is a file that has events in the log. Its Number is the id by which it can be withdrawn.
type Import struct {
	store.Source
	fleet.ImportEvent
	// Records counts its events, apart from those that describe the file itself.
	Records int
	// Withdrawal is nil while its records count.
	Withdrawal *Withdrawal
}

// Withdrawal is the undoing of an import.
type Withdrawal struct {
	store.Source
	Reason string
}

// trackImports keeps the lists of imports and withdrawals up to date with an entry.
func (r *replica) trackImports(entry store.Entry) {
	description := entry.Event.Import
	if description != nil && description.Withdraws != 0 {
		r.noteWithdrawal(description.Withdraws, Withdrawal{Source: entry.Source, Reason: description.Reason})
		return
	}
	if entry.Source.File == "" {
		return
	}
	if len(r.imports) == 0 || r.imports[len(r.imports)-1].Number != entry.Source.Number {
		r.imports = append(r.imports, Import{Source: entry.Source})
	}
	current := &r.imports[len(r.imports)-1]
	switch {
	case description != nil:
		current.ImportEvent = *description
	case entry.Event.Coverage == nil:
		current.Records++
	}
}

func (r *replica) noteWithdrawal(number int64, withdrawal Withdrawal) {
	if _, isKnown := r.withdrawals[number]; isKnown {
		return
	}
	// Snapshots share the map, so it is replaced and never changed.
	withdrawals := map[int64]Withdrawal{number: withdrawal}
	maps.Copy(withdrawals, r.withdrawals)
	r.withdrawals = withdrawals
	r.hasWithdrawnEvents = true
}

// Imports returns all imported files, earliest first.
func (s *Snapshot) Imports() []Import {
	imports := slices.Clone(s.imports)
	for i := range imports {
		if withdrawal, isWithdrawn := s.withdrawals[imports[i].Number]; isWithdrawn {
			imports[i].Withdrawal = &withdrawal
		}
	}
	return imports
}

// ActiveImports returns those that are not withdrawn, earliest first.
func (s *Snapshot) ActiveImports() []Import {
	return slices.DeleteFunc(s.Imports(), func(file Import) bool { return file.Withdrawal != nil })
}

// FindImport returns the import with a number.
func (s *Service) FindImport(ctx context.Context, number int64) (Import, error) {
	latest, err := s.Latest(ctx)
	if err != nil {
		return Import{}, err
	}
	for _, file := range latest.Imports() {
		if file.Number == number {
			return file, nil
		}
	}
	return Import{}, errs.New(errs.NotFound, "there is no import %d; `gputally imports` lists them", number)
}

// Withdraw undoes an import by appending an event that says so. Withdrawing it again changes nothing.
func (s *Service) Withdraw(ctx context.Context, sender Sender, number int64, reason string) (Import, error) {
	s.importing.Lock()
	defer s.importing.Unlock()
	file, err := s.FindImport(ctx, number)
	if err != nil || file.Withdrawal != nil {
		return file, err
	}

	events := slices.Values([]fleet.Event{{
		Kind:   fleet.KindImport,
		ID:     fmt.Sprint("withdrawal of ", number),
		Import: &fleet.ImportEvent{Withdraws: number, Reason: reason},
	}})
	// A note with no warnings replaces the one that the file left.
	var emptyNote *store.Note
	if file.Noted != nil {
		emptyNote = &store.Note{File: file.File, Covers: *file.Noted}
	}
	appended, err := s.options.Store.Append(ctx, events, s.sourceNamed(sender.String()), emptyNote)
	s.options.OnAppend(appended, events)
	if err != nil {
		return Import{}, errs.Failed("withdrawing the import", err)
	}
	return s.FindImport(ctx, number)
}
