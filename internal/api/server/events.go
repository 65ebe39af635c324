package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	postEventsPattern = "POST /api/v1/events"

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
		Summary: "Every version that was recorded and not withdrawn, in order",
	}, s.listEvents)
}

func (s *Server) postEvents(ctx context.Context, in *postEventsInput) (*postEventsOutput, error) {
	sender := callerOf(ctx)
	records, err := s.checkEvents(in.Body.Events, sender.Rights)
	if err != nil {
		return nil, err
	}
	changes, err := s.rewrites(ctx, records, sender.Rights)
	if err != nil {
		return nil, s.failure(ctx, "recording the events", err)
	}

	end := func(audit.Outcome) {}
	if len(changes) > 0 && sender.Proof != access.ByMachine {
		end = s.audit.Begin(ctx, sender.Identity, sender.address, postEventsPattern, describeRewrites(changes))
	}
	appended, err := s.keep(ctx, records)
	if err != nil {
		end(audit.Outcome{Note: err.Error()})
		return nil, s.failure(ctx, "recording the events", err)
	}
	end(audit.Outcome{OK: true, Note: fmt.Sprintf("%d added, %d known", appended.Added, appended.Known)})
	return &postEventsOutput{appended}, nil
}

// checkEvents makes records of events, which also spells equal ones alike. Its errors are ready for the client.
func (s *Server) checkEvents(events []fleet.Event, sender access.Rights) (records fleet.Records, _ error) {
	var shared fleet.Interner
	var bad, forbidden []error
	now, check := s.now(), sender.EventCheck()
	for i, event := range events {
		note := func(list *[]error, err error) {
			if err != nil && len(*list) < maxNamedEvents {
				*list = append(*list, &huma.ErrorDetail{Location: fmt.Sprintf("body.events[%d]", i), Message: err.Error(), Value: event.ID})
			}
		}
		note(&forbidden, check(event))
		note(&bad, records.AddArrived(event, &shared, now))
	}
	if len(forbidden) > 0 {
		return records, huma.Error403Forbidden("this token may not send some of the events, so none was recorded", forbidden...)
	}
	if len(bad) > 0 {
		return records, huma.Error422UnprocessableEntity("some events are bad, so none was recorded", bad...)
	}
	if err := checkHostLists(records); err != nil {
		return records, huma.Error422UnprocessableEntity(err.Error())
	}
	return records, nil
}

// checkHostLists refuses records whose ranges of hosts stand for more names than any cluster has.
func checkHostLists(records fleet.Records) error {
	var budget fleet.HostBudget
	check := func(job, list string) error {
		if _, fits := budget.Admit(list); !fits {
			return fmt.Errorf("job %.80s: with %.60q, the jobs' host lists stand for more than %s, so nothing was recorded", job, list, words.Count(fleet.MaxRangedHosts, "host"))
		}
		return nil
	}
	for _, a := range records.Attempts {
		if err := check(a.Label(), a.Nodes); err != nil {
			return err
		}
	}
	for _, mark := range records.Marks {
		if err := check(mark.Job, mark.Nodes); err != nil {
			return err
		}
	}
	return nil
}

var errPageFull = errors.New("the page is full")

func (s *Server) listEvents(ctx context.Context, in *listEventsInput) (*listEventsOutput, error) {
	page := EventPage{Events: []fleet.Event{}, Next: in.After}
	// The books know a pod by its namespace, and not by the account that the rules give it.
	scope, stored := scopeOf(ctx), scopeOf(ctx)
	if len(s.Accounts) > 0 {
		stored = fleet.AllAccounts()
	}
	now, err := s.records.latest(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	err = s.Books.Events(ctx, stored, in.After, func(entry store.Entry) error {
		if _, isWithdrawn := now.withdrawals[entry.Source.Number]; isWithdrawn || entry.Event.Import != nil {
			return nil
		}
		if job := s.Accounts.Apply(entry.Event).Job; !scope.All() && (job == nil || !scope.Allows(job.Account)) {
			return nil
		}
		if scope.All() && entry.Source.Number > 0 {
			entry.Event.Sender = entry.Source.Sender
			entry.Event.Received = entry.Source.Received.Format(time.UTC)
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
