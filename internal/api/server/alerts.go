package server

import (
	"context"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/service/alert"
)

// AlertList is the alerts: firing, then pending, then silenced, then those that were resolved in the last week.
type AlertList struct {
	Alerts    []alert.Alert          `json:"alerts"`
	Count     int                    `json:"alert_count" doc:"Before offset and limit."`
	Rules     []alert.RuleStatus     `json:"rules" doc:"Empty for a token that is limited to accounts, as are the receivers."`
	Receivers []alert.ReceiverStatus `json:"receivers"`
	Silences  []alert.Silence        `json:"silences" doc:"Those in force. Empty for a token that is limited to accounts."`
	Warnings  []string               `json:"warnings"`
}

// AlertTest asks what a rule would have done.
type AlertTest struct {
	Rule  alert.Definition `json:"rule" doc:"With only a name, it is the server's rule of that name."`
	Every string           `json:"every,omitempty" doc:"How often it is checked. Default: so that there are about 200 checks."`
}

// AlertReplay is what a rule would have fired. Nothing was sent.
type AlertReplay struct {
	Rule     string        `json:"rule"`
	From     string        `json:"from"`
	To       string        `json:"to"`
	Every    string        `json:"every_seconds"`
	Checks   int           `json:"checks"`
	Alerts   []alert.Alert `json:"alerts"`
	Warnings []string      `json:"warnings"`
}

type (
	alertsInput struct {
		States   []string `query:"state" enum:"pending,firing,silenced,resolved" doc:"Comma-separated. Default: all."`
		Rule     string   `query:"rule"`
		Accounts []string `query:"account,explode"`
		Offset   int      `query:"offset" minimum:"0"`
		Limit    int      `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
	}
	alertsOutput   struct{ Body AlertList }
	alertTestInput struct {
		Window
		Body AlertTest
	}
	alertTestOutput struct{ Body AlertReplay }
)

const alertsTestPath = "/api/v1/alerts/test"

func (s *Server) addAlerts(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-alerts", Method: http.MethodGet, Path: "/api/v1/alerts", Security: needsToken, Summary: "The alerts, their rules and their receivers",
	}, s.listAlerts)
	huma.Register(api, huma.Operation{
		OperationID: "test-alert", Method: http.MethodPost, Path: alertsTestPath, Security: needsToken,
		Summary: "Replay a rule over history, by default the last day", Description: "It sends nothing, and changes nothing.",
	}, s.testAlert)
}

func (s *Server) listAlerts(ctx context.Context, in *alertsInput) (*alertsOutput, error) {
	list := AlertList{Warnings: s.notices(), Silences: s.alerts.Silences()}
	list.Alerts, list.Rules, list.Receivers = s.alerts.Status()
	if !scopeOf(ctx).All() {
		list.Rules = list.Rules[:0]
		list.Receivers = list.Receivers[:0]
		list.Silences = list.Silences[:0]
	}
	list.Alerts = slices.DeleteFunc(list.Alerts, func(a alert.Alert) bool {
		hidden := a.Account == nil && !scopeOf(ctx).All() || !billing.Kept(a.Account, scopeOf(ctx), in.Accounts)
		return hidden || len(in.States) > 0 && !slices.Contains(in.States, a.State) || in.Rule != "" && in.Rule != a.Rule
	})
	list.Alerts, list.Count = pageOf(list.Alerts, in.Offset, in.Limit)
	return &alertsOutput{list}, nil
}

func (s *Server) collectAlerts(p promfamily.Page) {
	firing := p.Family("gputally_alerts_firing", "Alerts that fire.", "rule")
	failing := p.Family("gputally_alert_rule_failing", "1 if the rule's last check failed.", "rule")
	waiting := p.Family("gputally_alerts_undelivered", "Alerts that a receiver has yet to be told of.", "receiver")
	_, rules, receivers := s.alerts.Status()
	for _, r := range rules {
		firing(float64(r.Firing), r.Name)
		failing(map[bool]float64{true: 1}[r.Error != nil], r.Name)
	}
	for _, r := range receivers {
		waiting(float64(r.Waiting), r.Name)
	}
}
