package alerting

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/literal"
)

// Filter chooses alerts. An empty field matches every alert.
type Filter struct {
	Scope    fleet.Scope
	Accounts []string
	States   []string
	Rule     string
}

func (f Filter) matches(a alert.Alert) bool {
	// An alert with no account is about the whole cluster.
	if a.Account == nil && !f.Scope.All() {
		return false
	}
	return billing.IsVisible(a.Account, f.Scope, f.Accounts) &&
		(len(f.States) == 0 || slices.Contains(f.States, a.State)) &&
		(f.Rule == "" || f.Rule == a.Rule)
}

// Status is the alerts, and the state of what makes and sends them.
type Status struct {
	Alerts    []alert.Alert
	Rules     []alert.RuleStatus
	Receivers []alert.ReceiverStatus
	Silences  []alert.Silence
}

// Status returns the alerts that match. A reader who is limited to accounts gets no rules, receivers or silences.
func (s *Service) Status(filter Filter) Status {
	alerts, rules, receivers := s.options.Engine.Status()
	status := Status{
		Alerts:    slices.DeleteFunc(alerts, func(a alert.Alert) bool { return !filter.matches(a) }),
		Rules:     rules,
		Receivers: receivers,
		Silences:  s.options.Engine.Silences(),
	}
	if !filter.Scope.All() {
		status.Rules = []alert.RuleStatus{}
		status.Receivers = []alert.ReceiverStatus{}
		status.Silences = []alert.Silence{}
	}
	return status
}

const (
	defaultSilenceOfMany = "1d"
	maxSilence           = 366 * fleet.Day
)

// Silence keeps one alert, or those of a rule or with some labels, from the receivers. length is such as
// "2h". By default one alert is silenced until it resolves, and several for a day.
func (s *Service) Silence(ctx context.Context, silence alert.Silence, length string) (*alert.Silence, error) {
	isOfOne := silence.Alert != ""
	isOfMany := silence.Rule != "" || len(silence.Labels) > 0
	if isOfOne == isOfMany {
		return nil, errs.New(errs.Invalid, "give either an alert's id, or a rule or labels")
	}
	if silence.Reason == "" {
		return nil, errs.New(errs.Invalid, "say why, in a reason")
	}
	if isOfMany {
		length = cmp.Or(length, defaultSilenceOfMany)
	}
	if length != "" {
		millis, err := literal.Numbers{}.Duration([]byte(length), fleet.Second)
		if err != nil || millis <= 0 || millis > maxSilence {
			return nil, errs.New(errs.Invalid, "for: give a length of time of up to a year, such as 2h or 7d")
		}
		silence.Until = new(s.clock.Now().Add(millis).In(time.UTC))
	}
	if err := s.options.Engine.AddSilence(ctx, &silence); err != nil {
		return nil, errs.Failed("keeping the silence", err)
	}
	return &silence, nil
}

// EndSilence ends a silence, given its id or that of its alert.
func (s *Service) EndSilence(ctx context.Context, id string) (*alert.Silence, error) {
	ended, err := s.options.Engine.EndSilence(ctx, id)
	if err != nil {
		return nil, errs.Failed("ending the silence", err)
	}
	return &ended, nil
}
