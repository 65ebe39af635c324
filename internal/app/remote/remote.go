// Package remote is gputally's own use of the API client. It adds what the command line, the agent and
// the followers all want: advice in errors, a warning about demos, and the skew of the clocks.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/delivery/outbox"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

// Server is a server elsewhere. It is safe for concurrent use.
type Server struct {
	*client.Client
	skew       atomic.Pointer[time.Duration]
	warnOfDemo sync.Once
}

// Connect checks the address. It sends nothing yet.
func Connect(address, token string) (*Server, error) {
	api, err := client.New(address, token)
	if err != nil {
		return nil, errs.Wrap(errs.Malformed, err)
	}
	s := &Server{Client: api}
	api.OnAnswer = s.noteAnswer
	api.Explain = explain
	return s, nil
}

func (s *Server) noteAnswer(response *http.Response, sent time.Time) {
	if response.Header.Get(wire.SimulatedHeader) != "" {
		s.warnOfDemo.Do(func() { fmt.Fprintln(os.Stderr, "warning:", wire.SimulatedNotice) })
	}
	s.skew.Store(forward.SkewOf(response, sent))
}

// explain says what to do about the two commonest failures.
func explain(err error) error {
	if errors.As(err, new(*client.NoAnswer)) {
		return fmt.Errorf("%w. Start one with `gputally serve`, or name another with --server", err)
	}
	refusal, isRefusal := errors.AsType[*client.Refusal](err)
	if isRefusal && refusal.Status == http.StatusUnauthorized && refusal.Message != "" && refusal.Message != wire.OwnerOnly {
		return errors.New("the server needs a valid token: set GPUTALLY_TOKEN, or use --token-file")
	}
	return err
}

// Skew returns how far this machine's clock was ahead of the server's at the last answer, or nil.
func (s *Server) Skew() *time.Duration { return s.skew.Load() }

// EventSender returns a function that fails until the server has the events.
//
// An event that is dated a little ahead of the server's clock is taken once that clock has caught up. One
// that is dated over a day ahead would hold up all those behind it, so it is logged and left out.
func (s *Server) EventSender(log *slog.Logger) outbox.Send {
	return func(ctx context.Context, events []fleet.Event) error {
		err := s.postEvents(ctx, events)
		skew := s.Skew()
		if err == nil || client.IsTemporary(err) || skew == nil {
			return err
		}
		serverNow := fleet.At(time.Now().Add(-*skew))
		possible := follow.WithoutImpossible(events, serverNow, log)
		if len(possible) == len(events) {
			return err
		}
		return s.postEvents(ctx, possible)
	}
}

func (s *Server) postEvents(ctx context.Context, events []fleet.Event) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// The answer is decoded, so that a 200 from something that is not gputally does not count as delivery.
	return s.Post(ctx, "/api/v1/events", nil, wire.EventBatch{Events: events}, new(store.Appended))
}
