package alert

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// The states of an alert.
const (
	Pending  = "pending"
	Firing   = "firing"
	Silenced = "silenced"
	Resolved = "resolved"
)

// Alert is one stretch in which a rule found one thing. Its JSON is public.
type Alert struct {
	ID          string            `json:"id"`
	Rule        string            `json:"rule"`
	State       string            `json:"state" enum:"pending,firing,silenced,resolved" doc:"A silenced one would be firing."`
	Severity    string            `json:"severity"`
	Summary     string            `json:"summary"`
	Description string            `json:"description"`
	Account     *string           `json:"account"`
	Labels      map[string]string `json:"labels" doc:"Once it fires, they change only if it gets an account."`
	Finding     *string           `json:"finding"`
	Since       time.Time         `json:"since"`
	FiredAt     *time.Time        `json:"fired_at"`
	ResolvedAt  *time.Time        `json:"resolved_at"`
	Silence     *Silence          `json:"silence" doc:"Null unless it is silenced, or was when it resolved."`
}

// tracked is an alert as it is stored.
type tracked struct {
	Alert
	Key string `json:"key"`
	// Mute is set while its finding is muted.
	Mute *Silence `json:"mute,omitempty"`
	// Told has the last state that each of its receivers was told of, or "".
	Told map[string]string `json:"told,omitempty"`
}

// state is the alerts, oldest first.
type state []*tracked

// errTooEarly leaves a rule's alerts as they are.
var errTooEarly = errors.New("the server has only just started")

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// apply takes what a rule found, and reports whether any alert changed its state. Unless
// mayResolve, those that it did not find stay.
func (s *state) apply(r *Rule, matches []match, now fleet.Time, mayResolve bool) (changed bool) {
	active, at := map[string]*tracked{}, now.In(time.UTC)
	for _, a := range *s {
		if a.Rule == r.Name && a.State != Resolved {
			active[a.Key] = a
		}
	}
	for _, m := range matches {
		a := active[m.key]
		if delete(active, m.key); a == nil {
			id := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", r.Name, m.key, now))
			a = &tracked{Alert: Alert{ID: hex.EncodeToString(id[:6]), Rule: r.Name, State: Pending, Since: min(cmp.Or(m.since, now), now).In(time.UTC)}, Key: m.key}
			*s, changed = append(*s, a), true
		}
		a.Summary = m.summary
		a.Description = m.description
		a.Finding = orNull(m.finding)
		a.Mute = m.mute
		// The record of a run's job may come after its alert.
		gainsAccount := a.Account == nil && m.finding != "" && m.labels["account"] != ""
		if a.State == Pending || gainsAccount {
			a.Labels = m.labels
			a.Account = orNull(m.labels["account"])
			a.Severity = cmp.Or(m.labels["severity"], r.Severity)
			changed = changed || gainsAccount
		}
		if a.State == Pending && now.Sub(fleet.At(a.Since)) >= r.For {
			a.State = Firing
			a.FiredAt = &at
			changed = true
		}
	}
	if !mayResolve || len(active) == 0 {
		return changed
	}
	for _, a := range active {
		a.State, a.ResolvedAt = Resolved, &at
	}
	*s = slices.DeleteFunc(*s, func(a *tracked) bool { return a.State == Resolved && a.FiredAt == nil })
	return true
}

// Resolved alerts are kept for a while, and so many at most.
const (
	keptFor = 7 * fleet.Day
	maxKept = 5000
)

func (s *state) prune(now fleet.Time) {
	excess := -maxKept
	for _, a := range *s {
		if a.State == Resolved {
			excess++
		}
	}
	*s = slices.DeleteFunc(*s, func(a *tracked) bool {
		if a.State != Resolved {
			return false
		}
		excess--
		return excess >= 0 || now.Sub(fleet.At(*a.ResolvedAt)) > keptFor
	})
}

// Replay returns the alerts that a rule would have fired, had it been checked at some times.
func Replay(r *Rule, times []fleet.Time, worldAt func(fleet.Time) (*World, error)) ([]Alert, error) {
	var s state
	for _, now := range times {
		w, err := worldAt(now)
		if err != nil {
			return nil, err
		}
		matches, _, err := r.find(w)
		if err != nil {
			return nil, err
		} else if s.apply(r, matches, now, true); len(s) > maxKept {
			return nil, ErrTooMany
		}
	}
	fired := []Alert{}
	for _, a := range s {
		if a.State != Pending && a.Mute == nil {
			fired = append(fired, a.Alert)
		}
	}
	return fired, nil
}

// ErrTooMany ends a replay.
var ErrTooMany = errors.New("it would have fired over 5,000 times; narrow the rule or the window")
