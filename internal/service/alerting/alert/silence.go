package alert

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Silence keeps alerts from their receivers. It covers one alert, or else every alert that has its
// rule and labels.
// Its JSON is public, and is stored.
type Silence struct {
	ID     string            `json:"id,omitempty" doc:"Absent for the mute of a finding."`
	Alert  string            `json:"alert,omitempty"`
	Rule   string            `json:"rule,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Until  *time.Time        `json:"until" doc:"Null means until the alert resolves."`
	Reason string            `json:"reason"`
	By     string            `json:"by"`
}

// These are the errors of AddSilence and EndSilence.
var (
	ErrNoSuchAlert     = errors.New("no unresolved alert has that id")
	ErrNoSuchRule      = errors.New("no rule has that name")
	ErrNoSuchSilence   = errors.New("no silence or silenced alert has that id; for a muted finding, open the finding")
	ErrTooManySilences = errors.New("there are 1,000 silences already; silence a rule in place of its alerts")
)

const (
	maxSilences     = 1000
	silenceIDLength = 12
)

func (s *Silence) covers(a *trackedAlert) bool {
	if s.Alert != "" {
		return s.Alert == a.ID
	}
	for name, value := range s.Labels {
		if fleet.Fold(a.Labels[name]) != fleet.Fold(value) {
			return false
		}
	}
	return s.Rule == "" || s.Rule == a.Rule
}

// applySilences drops the silences that are over, and moves alerts between firing and silenced.
// The caller holds the mutex.
func (e *Engine) applySilences(now time.Time) {
	e.silences = slices.DeleteFunc(e.silences, func(s *Silence) bool {
		hasExpired := s.Until != nil && !s.Until.After(now)
		hasLostItsAlert := s.Alert != "" && !e.alerts.hasActive(s.Alert)
		return hasExpired || hasLostItsAlert
	})

	for _, a := range e.alerts {
		if a.State != Firing && a.State != Silenced {
			continue
		}
		a.Silence = e.silenceFor(a)
		state := Firing
		if a.Silence != nil {
			state = Silenced
			// A receiver that has not heard of the alert yet need not hear that it is silenced.
			maps.DeleteFunc(a.Told, func(_, told string) bool { return told == toldNothing })
		}
		if a.State != state {
			a.State = state
			e.unsaved = true
		}
	}
}

// silenceFor returns the oldest silence that covers an alert, or else the mute of its finding, or nil.
func (e *Engine) silenceFor(a *trackedAlert) *Silence {
	for _, s := range e.silences {
		if s.covers(a) {
			return s
		}
	}
	return a.Mute
}

// replaceSilences stores the silences, and only then lets them take effect. The caller holds the mutex.
func (e *Engine) replaceSilences(ctx context.Context, silences []*Silence) error {
	if err := storedSilences.Set(ctx, e.books, silences); err != nil {
		return err
	}
	e.silences = silences
	e.applySilences(e.now())
	e.wakeNotifiers()
	e.save(ctx)
	return nil
}

// AddSilence gives a silence its id, and puts it in force.
func (e *Engine) AddSilence(ctx context.Context, s *Silence) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case s.Alert != "" && !e.alerts.hasActive(s.Alert):
		return ErrNoSuchAlert
	case s.Rule != "" && !slices.Contains(Names(e.config.Rules), s.Rule):
		return ErrNoSuchRule
	case len(e.silences) >= maxSilences:
		return ErrTooManySilences
	}
	s.ID = strings.ToLower(rand.Text()[:silenceIDLength])

	silences := slices.Clone(e.silences)
	if s.Alert != "" {
		// An alert has at most one silence of its own, so the new one replaces any other.
		silences = slices.DeleteFunc(silences, func(old *Silence) bool { return old.Alert == s.Alert })
	}
	return e.replaceSilences(ctx, append(silences, s))
}

// EndSilence removes a silence, and returns it. The id is the silence's, or that of the alert it names.
func (e *Engine) EndSilence(ctx context.Context, id string) (Silence, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	i := slices.IndexFunc(e.silences, func(s *Silence) bool { return s.ID == id || s.Alert == id })
	if id == "" || i < 0 {
		return Silence{}, ErrNoSuchSilence
	}
	ended := *e.silences[i]
	remaining := slices.Delete(slices.Clone(e.silences), i, i+1)
	return ended, e.replaceSilences(ctx, remaining)
}

// Silences returns the silences that are in force, oldest first.
func (e *Engine) Silences() []Silence {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	silences := []Silence{}
	for _, s := range e.silences {
		silences = append(silences, *s)
	}
	return silences
}
