package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// importedFile is one that has events in the log.
type importedFile struct {
	store.Source
	fleet.ImportEvent
	records int
}

// withdrawal is the undoing of an import.
type withdrawal struct {
	store.Source
	reason string
}

func (r *replica) noteImport(entry store.Entry) {
	if event := entry.Event.Import; event != nil && event.Withdraws != 0 {
		if _, isKnown := r.withdrawals[event.Withdraws]; !isKnown {
			r.withdrawals = maps.Clone(r.withdrawals) // a snapshot may have the map
			if r.withdrawals == nil {
				r.withdrawals = map[int64]withdrawal{}
			}
			r.withdrawals[event.Withdraws] = withdrawal{entry.Source, event.Reason}
			r.tainted = true
		}
		return
	}
	if entry.Source.File == "" {
		return
	}
	if n := len(r.imports); n == 0 || r.imports[n-1].Number != entry.Source.Number {
		r.imports = append(r.imports, importedFile{Source: entry.Source})
	}
	switch file := &r.imports[len(r.imports)-1]; {
	case entry.Event.Import != nil:
		file.ImportEvent = *entry.Event.Import
	case entry.Event.Coverage == nil:
		file.records++
	}
}

// activeImports returns those that are not withdrawn.
func (now *snapshot) activeImports() []importedFile {
	return slices.DeleteFunc(slices.Clone(now.imports), func(file importedFile) bool {
		_, isWithdrawn := now.withdrawals[file.Number]
		return isWithdrawn
	})
}

// ImportList is the imported files of jobs, nodes and faults, latest first.
type ImportList struct {
	Imports []Import `json:"imports"`
	Count   int      `json:"import_count" doc:"Before offset and limit."`
}

// Import is one of them. Times are RFC 3339.
type Import struct {
	ID         int64       `json:"id"`
	File       string      `json:"file"`
	Kind       string      `json:"kind"`
	By         string      `json:"by"`
	Received   string      `json:"received"`
	Zone       string      `json:"zone" doc:"That its times were read in, where they name none."`
	From       *string     `json:"from" doc:"The earliest time in it."`
	To         *string     `json:"to" doc:"The latest."`
	Records    int         `json:"records"`
	Unreadable int         `json:"unreadable"`
	Withdrawn  *Withdrawal `json:"withdrawn"`
}

// Withdrawal says who undid an import.
type Withdrawal struct {
	By     string `json:"by"`
	At     string `json:"at"`
	Reason string `json:"reason"`
}

// NewWithdrawal asks for an import to be undone.
type NewWithdrawal struct {
	Reason string `json:"reason,omitempty" maxLength:"1000"`
}

type withdrawInput struct {
	ID   int64 `path:"id" minimum:"1"`
	Body *NewWithdrawal
}

func (s *Server) addImports(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-imports", Method: http.MethodGet, Path: "/api/v1/imports", Security: needsToken,
		Summary: "The files that records came from, and who sent them",
	}, s.listImports)
	huma.Register(api, huma.Operation{
		OperationID: "withdraw-import", Method: http.MethodPost, Path: "/api/v1/imports/{id}/withdraw", Security: needsToken,
		Summary:     "Undo an import",
		Description: "Its records stay in the log, and no longer count. What that changes in a closed month becomes an adjustment.",
	}, s.withdrawImport)
}

func (s *Server) listImports(ctx context.Context, in *Paging) (*viewOutput[ImportList], error) {
	now, err := s.records.latest(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	list := &ImportList{Imports: []Import{}}
	for _, file := range slices.Backward(now.imports) {
		list.Imports = append(list.Imports, describeImport(now, file, s.Zone))
	}
	list.Imports, list.Count = pageOf(list.Imports, in.Offset, in.Limit)
	return &viewOutput[ImportList]{list}, nil
}

func describeImport(now *snapshot, file importedFile, zone *time.Location) Import {
	described := Import{
		ID:         file.Number,
		File:       file.File,
		Kind:       file.Kind,
		By:         file.Sender,
		Received:   file.Received.Format(zone),
		Zone:       file.Zone,
		Records:    file.records,
		Unreadable: file.Unreadable,
	}
	if file.Mentions != nil {
		described.From = new(file.Mentions.From.Format(zone))
		described.To = new(file.Mentions.To.Format(zone))
	}
	if undone, isWithdrawn := now.withdrawals[file.Number]; isWithdrawn {
		described.Withdrawn = &Withdrawal{By: undone.Sender, At: undone.Received.Format(zone), Reason: undone.reason}
	}
	return described
}

func (s *Server) withdrawImport(ctx context.Context, in *withdrawInput) (*viewOutput[Import], error) {
	s.recordingFile.Lock()
	defer s.recordingFile.Unlock()
	now, err := s.records.latest(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	at := slices.IndexFunc(now.imports, func(file importedFile) bool { return file.Number == in.ID })
	if at < 0 {
		return nil, huma.Error404NotFound(fmt.Sprintf("there is no import %d; `gputally imports` lists them", in.ID))
	}
	file := now.imports[at]
	noteInAudit(ctx, fmt.Sprintf("import %d, %s", file.Number, file.File))

	if _, isWithdrawn := now.withdrawals[in.ID]; !isWithdrawn {
		undoing := &fleet.ImportEvent{Withdraws: in.ID}
		if in.Body != nil {
			undoing.Reason = in.Body.Reason
		}
		var clearing *store.Note
		if file.Noted != nil {
			clearing = &store.Note{File: file.File, Covers: *file.Noted}
		}
		events := slices.Values([]fleet.Event{{Kind: fleet.KindImport, ID: fmt.Sprint("withdrawal of ", in.ID), Import: undoing}})
		appended, errAppend := s.Books.Append(ctx, events, s.sourceOf(ctx), clearing)
		s.announce(appended, events)
		var errRead error
		now, errRead = s.records.latest(ctx)
		if err := errors.Join(errAppend, errRead); err != nil {
			return nil, s.failure(ctx, "withdrawing the import", err)
		}
	}
	return &viewOutput[Import]{new(describeImport(now, file, s.Zone))}, nil
}
