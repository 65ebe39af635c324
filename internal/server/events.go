package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/store"
)

const (
	maxEventsBody  = 16 << 20
	maxNamedEvents = 100
)

// EventBatch is events to record, all or none.
type EventBatch struct {
	Events []fleet.Event `json:"events"`
}

// EventPage is a stretch of the log.
type EventPage struct {
	Events []fleet.Event `json:"events"`
	Next   int64         `json:"next" doc:"Pass as after to go on. A page with no events is the end."`
}

type (
	postEventsInput  struct{ Body EventBatch }
	postEventsOutput struct{ Body store.Appended }
	listEventsInput  struct {
		After int64 `query:"after" minimum:"0"`
		Limit int   `query:"limit" minimum:"1" maximum:"10000" default:"1000"`
	}
	listEventsOutput struct{ Body EventPage }
)

func (s *Server) addEvents(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "post-events", Method: http.MethodPost, Path: "/api/v1/events", Security: needsToken,
		Summary:      "Record versions of job attempts, nodes, faults and queues, and time points",
		Description:  "Sending an event again changes nothing. If any event is bad, none is recorded.",
		MaxBodyBytes: maxEventsBody, BodyReadTimeout: time.Minute,
	}, s.postEvents)
	huma.Register(api, huma.Operation{
		OperationID: "list-events", Method: http.MethodGet, Path: "/api/v1/events", Security: needsToken,
		Summary: "Every version that was recorded, in order",
	}, s.listEvents)
}

func (s *Server) postEvents(ctx context.Context, in *postEventsInput) (*postEventsOutput, error) {
	// Going through records checks the events, and spells equal ones alike.
	var records fleet.Records
	var shared fleet.Interner
	var bad []error
	for i, event := range in.Body.Events {
		if err := records.Add(event, &shared); err != nil && len(bad) < maxNamedEvents {
			bad = append(bad, &huma.ErrorDetail{Location: fmt.Sprintf("body.events[%d]", i), Message: err.Error(), Value: event.ID})
		}
	}
	if len(bad) > 0 {
		return nil, huma.Error422UnprocessableEntity("some events are bad, so none was recorded", bad...)
	}
	appended, err := s.keep(ctx, records)
	if err != nil {
		return nil, s.failure(ctx, "recording the events", err)
	}
	return &postEventsOutput{appended}, nil
}

var errPageFull = errors.New("the page is full")

func (s *Server) listEvents(ctx context.Context, in *listEventsInput) (*listEventsOutput, error) {
	page := EventPage{Events: []fleet.Event{}, Next: in.After}
	// The books know a pod by its namespace, and not by the account that the rules give it.
	scope, stored := scopeOf(ctx), scopeOf(ctx)
	if len(s.Accounts) > 0 {
		stored = fleet.AllAccounts()
	}
	err := s.Books.Events(ctx, stored, in.After, func(entry store.Entry) error {
		if job := s.Accounts.Apply(entry.Event).Job; !scope.All() && (job == nil || !scope.Allows(job.Account)) {
			return nil
		}
		if page.Events, page.Next = append(page.Events, entry.Event), entry.Position; len(page.Events) == in.Limit {
			return errPageFull
		}
		return nil
	})
	if err != nil && !errors.Is(err, errPageFull) {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return &listEventsOutput{page}, nil
}
