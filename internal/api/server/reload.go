package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/alert"
)

// Settings are the options that can change while a server runs.
type Settings struct {
	// PriceBook is nil to leave the books' own in force.
	PriceBook []byte
	Budgets   []billing.Budget
	Alerts    alert.Config
	Access    access.Settings
}

// Reloaded says what a reload did.
type Reloaded struct {
	PricesChanged bool     `json:"prices_changed"`
	Rules         int      `json:"rules"`
	AwaitRestart  []string `json:"await_restart" doc:"Keys that have changed, and apply only after a restart."`
}

// Source gives a server its settings again.
type Source interface {
	// Reread passes them to apply, with the keys that have changed and are not among them. It
	// makes one call at a time, and takes them to be in force if apply succeeds.
	Reread(apply func(next Settings, awaitRestart []string) error) error
}

func (s *Server) inForce() *Settings { return s.settings.Load() }

// Reload changes nothing unless all is well.
func (s *Server) Reload(ctx context.Context) (done *Reloaded, _ error) {
	if s.Source == nil {
		return nil, errors.New("this server has no configuration to read again")
	}
	err := s.Source.Reread(func(next Settings, awaitRestart []string) error {
		if next.Access.IsEmpty() && !s.inForce().Access.IsEmpty() && len(s.keys.Tokens()) == 0 {
			return errors.New("it would leave the server with no token; restart it if that is meant")
		} else if err := s.tryRules(ctx, next.Alerts.Rules); err != nil {
			return err
		}
		// A book that was imported since stays, unless the file has changed too.
		done = &Reloaded{PricesChanged: next.PriceBook != nil && !bytes.Equal(next.PriceBook, s.inForce().PriceBook), AwaitRestart: append([]string{}, awaitRestart...)}
		if done.PricesChanged {
			if err := s.SetPrices(ctx, next.PriceBook); err != nil {
				return err
			}
		}
		if err := s.SetBudgets(ctx, next.Budgets); err != nil {
			return err
		}
		s.settings.Store(&next)
		s.keys.Configure(next.Access)
		s.alerts.Configure(next.Alerts)
		done.Rules = len(s.alerts.Config().Rules)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("nothing was reloaded: %w", err)
	} else if len(done.AwaitRestart) > 0 {
		s.Log.Warn("some changes apply only after a restart", "keys", done.AwaitRestart)
	}
	return done, nil
}

// ReloadOnSignal is Reload for a caller who gets no answer.
func (s *Server) ReloadOnSignal(ctx context.Context) {
	err := s.audit.Do(ctx, access.Local("SIGHUP", access.ByMachine), "reload", "", func() error {
		_, err := s.Reload(ctx)
		return err
	})
	if err != nil {
		s.Log.Error("the old configuration stays in force", "error", err)
	}
}

func (s *Server) addReload(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "reload", Method: http.MethodPost, Path: "/api/v1/reload", Security: needsToken,
		Summary: "Read prices, budgets, alerts, token files and groups again", Description: "If anything is wrong with them, the old ones stay.",
	}, func(ctx context.Context, _ *struct{}) (*viewOutput[Reloaded], error) {
		done, err := s.Reload(ctx)
		if err != nil {
			noteInAudit(ctx, err.Error())
			return nil, huma.Error422UnprocessableEntity(err.Error())
		}
		return &viewOutput[Reloaded]{done}, nil
	})
}
