package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

func (s *Server) ruleOf(d alert.Definition) (*alert.Rule, error) {
	rules := s.alerts.Config().Rules
	own := slices.IndexFunc(rules, func(r *alert.Rule) bool { return literal.Key(r.Name) == literal.Key(d.Name) })
	if own < 0 || d.SQL != "" {
		return alert.Compile(d)
	}
	rule := *rules[own]
	changed, err := alert.Compile(alert.Definition{Name: d.Name, SQL: rule.SQL, For: d.For, Above: d.Above})
	if err == nil && d.For != "" {
		rule.For = changed.For
	}
	rule.Above = *cmp.Or(d.Above, &rule.Above)
	return &rule, err
}

const maxChecks = 2000

// checkTimes start at the window's start, and end no later than now.
func (s *Server) checkTimes(window fleet.Span, everyText string) (times []fleet.Time, every fleet.Millis, err error) {
	if window.To = min(window.To, s.now()); !window.From.Known() {
		window.From = window.To.Add(-fleet.Day)
	}
	if every = max(window.Length()/200/fleet.Minute, 1) * fleet.Minute; window.Empty() {
		return nil, 0, errors.New("the window is in the future")
	} else if everyText != "" {
		if every, err = (literal.Numbers{}).Duration([]byte(everyText), fleet.Second); err != nil || every < fleet.Second {
			return nil, 0, fmt.Errorf("every: %.40q is not a length of time, such as 5m", everyText)
		}
	}
	if window.Length()/every > maxChecks {
		return nil, 0, fmt.Errorf("that is over %s; check less often, or shorten the window", words.Count(maxChecks, "check"))
	}
	for at := window.From; at <= window.To; at = at.Add(every) {
		times = append(times, at)
	}
	return times, every, nil
}

func (s *Server) testAlert(ctx context.Context, in *alertTestInput) (*alertTestOutput, error) {
	window, zone, err := s.window(in.Window)
	if err != nil {
		return nil, err
	}
	rule, errRule := s.ruleOf(in.Body.Rule)
	times, every, errTimes := s.checkTimes(window, in.Body.Every)
	if err = cmp.Or(errRule, errTimes); err == nil {
		err = rule.Try(&alert.World{Now: times[0], SQL: s.sqlAsOf(ctx, times[0])})
	}
	if err != nil {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	}
	span := fleet.Span{From: times[0], To: times[len(times)-1] + 1}
	replay := AlertReplay{Rule: rule.Name, From: span.From.Format(zone), To: (span.To - 1).Format(zone), Every: every.Seconds(), Checks: len(times), Warnings: s.notices()}
	worldAt, err := s.worlds(ctx, span)
	if err == nil {
		sources := map[string]map[string][]string{"overheating": activity.HeatSources(), "silent_agent": agentSource}[rule.Name]
		sensors, read := &activity.Live{Rules: s.Idle}, span.From.Add(-activity.Reach)
		replay.Alerts, err = alert.Replay(rule, times, func(now fleet.Time) (w *alert.World, err error) {
			if w = worldAt(now); s.Samples != nil && sources != nil {
				err = s.replaySensors(ctx, sensors, sources, fleet.Span{From: read, To: now}, nil)
				w.Sensors, read = sensors, now+1
			}
			return w, cmp.Or(err, ctx.Err())
		})
	}
	if errors.Is(err, alert.ErrTooMany) || errors.As(err, new(store.QueryError)) {
		return nil, huma.Error422UnprocessableEntity(err.Error())
	} else if err != nil {
		return nil, s.sampleFailure(ctx, "the replay", err)
	}
	replay.Alerts = slices.DeleteFunc(replay.Alerts, func(a alert.Alert) bool { return !in.has(a.Labels["node"]) })
	if rule.For > 0 && every > rule.For {
		replay.Warnings = append(replay.Warnings, fmt.Sprintf("It was checked every %s, so it missed what was over sooner.", time.Duration(every)*time.Millisecond))
	}
	return &alertTestOutput{replay}, nil
}
