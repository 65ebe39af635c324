package server

import (
	"context"
	"fmt"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/alerting"
	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/service/periods"
)

// alertHandlers serve alerts, their silences, and replays of a rule.
type alertHandlers struct {
	alerting *alerting.Service
	periods  *periods.Service
}

func (h alertHandlers) register(r *router) {
	addJSON(r, route{
		pattern: "GET /api/v1/alerts",
		id:      "list-alerts",
		summary: "The alerts, their rules and their receivers",
	}, h.list)
	addJSON(r, route{
		pattern:     alertTestPattern,
		id:          "test-alert",
		summary:     "Replay a rule over history, by default the last day",
		description: "It sends nothing, and changes nothing.",
	}, h.replay)
	addJSON(r, route{
		pattern: "POST /api/v1/alerts/silences",
		id:      "silence-alerts",
		summary: "Keep an alert, or those of a rule, from the receivers",
	}, h.silence)
	addJSON(r, route{
		pattern: "POST /api/v1/alerts/silences/{id}/end",
		id:      "end-silence",
		summary: "End a silence, so that its alerts fire again",
	}, h.endSilence)
}

type alertsInput struct {
	States   []string `query:"state" enum:"pending,firing,silenced,resolved" doc:"Comma-separated. Default: all."`
	Rule     string   `query:"rule"`
	Accounts []string `query:"account,explode"`
	Offset   int      `query:"offset" minimum:"0"`
	Limit    int      `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
}

func (h alertHandlers) list(ctx context.Context, in *alertsInput) (*wire.AlertList, error) {
	status := h.alerting.Status(alerting.Filter{Scope: scopeOf(ctx), Accounts: in.Accounts, States: in.States, Rule: in.Rule})
	page, count := pageOf(status.Alerts, in.Offset, in.Limit)
	return &wire.AlertList{
		Alerts:    page,
		Count:     count,
		Rules:     status.Rules,
		Receivers: status.Receivers,
		Silences:  status.Silences,
		Warnings:  h.periods.Notices(),
	}, nil
}

type replayInput struct {
	NodeWindow
	Body wire.AlertTest
}

func (h alertHandlers) replay(ctx context.Context, in *replayInput) (*wire.AlertReplay, error) {
	request := alerting.ReplayRequest{Rule: in.Body.Rule, Selection: in.selection(), Every: in.Body.Every}
	replay, err := h.alerting.Replay(ctx, request)
	if err != nil {
		return nil, err
	}
	return &wire.AlertReplay{
		Rule:     replay.Rule,
		From:     replay.Checks[0].Format(replay.Zone),
		To:       replay.Checks[len(replay.Checks)-1].Format(replay.Zone),
		Every:    replay.Every.Seconds(),
		Checks:   len(replay.Checks),
		Alerts:   replay.Alerts,
		Warnings: append(h.periods.Notices(), replay.Warnings...),
	}, nil
}

func (h alertHandlers) silence(ctx context.Context, in *bodyInput[wire.NewSilence]) (*alert.Silence, error) {
	signature := signatureOf(ctx, in.Body.Signature)
	silence := alert.Silence{
		Alert:  in.Body.Alert,
		Rule:   in.Body.Rule,
		Labels: in.Body.Labels,
		Reason: signature.Reason,
		By:     signature.By,
	}
	return h.alerting.Silence(ctx, silence, in.Body.For)
}

type endSilenceInput struct {
	ID string `path:"id" doc:"The id of the silence, or of its alert."`
}

func (h alertHandlers) endSilence(ctx context.Context, in *endSilenceInput) (*alert.Silence, error) {
	noteInAudit(ctx, fmt.Sprintf("silence %.64s", in.ID))
	return h.alerting.EndSilence(ctx, in.ID)
}
