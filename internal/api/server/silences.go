package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/literal"
)

// NewSilence names one alert, or else a rule, some labels or both.
type NewSilence struct {
	Alert  string            `json:"alert,omitempty" maxLength:"64" doc:"Its id."`
	Rule   string            `json:"rule,omitempty" maxLength:"100"`
	Labels map[string]string `json:"labels,omitempty" maxProperties:"20"`
	For    string            `json:"for,omitempty" doc:"Such as 2h or 7d. Default: until the alert resolves; for a rule or labels, a day."`
	Signature
}

type (
	silenceInput    struct{ Body NewSilence }
	silenceOutput   struct{ Body alert.Silence }
	endSilenceInput struct {
		ID string `path:"id" doc:"Of the silence, or of its alert."`
	}
)

func (s *Server) addSilences(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "silence-alerts", Method: http.MethodPost, Path: "/api/v1/alerts/silences", Security: needsToken,
		Summary: "Keep an alert, or those of a rule, from the receivers",
	}, s.silence)
	huma.Register(api, huma.Operation{
		OperationID: "end-silence", Method: http.MethodPost, Path: "/api/v1/alerts/silences/{id}/end", Security: needsToken,
		Summary: "End a silence, so that its alerts fire again",
	}, func(ctx context.Context, in *endSilenceInput) (*silenceOutput, error) {
		noteInAudit(ctx, fmt.Sprintf("silence %.64s", in.ID))
		ended, err := s.alerts.EndSilence(ctx, in.ID)
		if err != nil {
			return nil, s.silenceFailure(ctx, err)
		}
		return &silenceOutput{ended}, nil
	})
}

func (s *Server) silence(ctx context.Context, in *silenceInput) (*silenceOutput, error) {
	asked := in.Body
	signed := asked.of(ctx)
	isOfMany := asked.Rule != "" || len(asked.Labels) > 0
	if isOfMany == (asked.Alert != "") {
		return nil, huma.Error422UnprocessableEntity("give either an alert's id, or a rule or labels")
	}
	if signed.Reason == "" {
		return nil, huma.Error422UnprocessableEntity("say why, in a reason")
	}
	if isOfMany {
		asked.For = cmp.Or(asked.For, "1d")
	}

	silence := alert.Silence{Alert: asked.Alert, Rule: asked.Rule, Labels: asked.Labels, Reason: signed.Reason, By: signed.By}
	if asked.For != "" {
		length, err := literal.Numbers{}.Duration([]byte(asked.For), fleet.Second)
		if err != nil || length <= 0 || length > 366*fleet.Day {
			return nil, huma.Error422UnprocessableEntity("for: give a length of time of up to a year, such as 2h or 7d")
		}
		silence.Until = new(s.now().Add(length).In(time.UTC))
	}
	if err := s.alerts.AddSilence(ctx, &silence); err != nil {
		return nil, s.silenceFailure(ctx, err)
	}
	return &silenceOutput{silence}, nil
}

func (s *Server) silenceFailure(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, alert.ErrNoSuchAlert), errors.Is(err, alert.ErrNoSuchRule), errors.Is(err, alert.ErrNoSuchSilence):
		return huma.Error404NotFound(err.Error())
	case errors.Is(err, alert.ErrManySilences):
		return huma.Error409Conflict(err.Error())
	}
	return s.failure(ctx, "keeping the silence", err)
}
