package alert

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Silence keeps alerts from their receivers: one alert, or all of a rule that have some labels.
// Its JSON is public, and is stored.
type Silence struct {
	ID     string            `json:"id,omitempty" doc:"Absent for the mute of a finding."`
	Alert  string            `json:"alert,omitempty"`
	Rule   string            `json:"rule,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Until  *time.Time        `json:"until" doc:"Null is until the alert resolves."`
	Reason string            `json:"reason"`
	By     string            `json:"by"`
}

// The ways in which a silence can be wrong.
var (
	ErrNoSuchAlert   = errors.New("no alert that has not resolved has that id")
	ErrNoSuchRule    = errors.New("no rule has that name")
	ErrNoSuchSilence = errors.New("no silence has that id, or is of an alert that has; for a muted finding, open the finding")
	ErrManySilences  = errors.New("there are 1,000 silences already; silence a rule in place of its alerts")
)

const (
	silencesName = "silences"
	maxSilences  = 1000
)

func (s *Silence) covers(a *tracked) bool {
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

func (s state) isActive(id string) bool {
	return slices.ContainsFunc(s, func(a *tracked) bool { return a.ID == id && a.State != Resolved })
}

// applySilences needs the mutex. It drops those that are over, and moves alerts between firing and silenced.
func (e *Engine) applySilences(now time.Time) {
	e.silences = slices.DeleteFunc(e.silences, func(s *Silence) bool {
		return s.Until != nil && !s.Until.After(now) || s.Alert != "" && !e.alerts.isActive(s.Alert)
	})
	for _, a := range e.alerts {
		if a.State != Firing && a.State != Silenced {
			continue
		}
		a.Silence = a.Mute
		if i := slices.IndexFunc(e.silences, func(s *Silence) bool { return s.covers(a) }); i >= 0 {
			a.Silence = e.silences[i]
		}
		state := Firing
		if a.Silence != nil {
			state = Silenced
			// A receiver that has yet to hear of it never does.
			maps.DeleteFunc(a.Told, func(_, told string) bool { return told == "" })
		}
		e.unsaved = e.unsaved || a.State != state
		a.State = state
	}
}

// replaceSilences needs the mutex. They take effect only once they are stored.
func (e *Engine) replaceSilences(ctx context.Context, silences []*Silence) error {
	body, _ := json.Marshal(silences) // plain values
	if err := e.books.SetState(ctx, silencesName, body); err != nil {
		return err
	}
	e.silences = silences
	e.applySilences(e.now())
	e.wakeCouriers()
	e.save(ctx)
	return nil
}

// AddSilence gives a silence its id, and keeps it.
func (e *Engine) AddSilence(ctx context.Context, s *Silence) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case s.Alert != "" && !e.alerts.isActive(s.Alert):
		return ErrNoSuchAlert
	case s.Rule != "" && !slices.Contains(Names(e.config.Rules), s.Rule):
		return ErrNoSuchRule
	case len(e.silences) >= maxSilences:
		return ErrManySilences
	}
	s.ID = strings.ToLower(rand.Text()[:12])
	// An alert has one silence of its own, and a new one replaces it.
	others := slices.DeleteFunc(slices.Clone(e.silences), func(old *Silence) bool { return s.Alert != "" && old.Alert == s.Alert })
	return e.replaceSilences(ctx, append(others, s))
}

// EndSilence takes the id of a silence, or of the alert that it names.
func (e *Engine) EndSilence(ctx context.Context, id string) (Silence, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	i := slices.IndexFunc(e.silences, func(s *Silence) bool { return id != "" && (s.ID == id || s.Alert == id) })
	if i < 0 {
		return Silence{}, ErrNoSuchSilence
	}
	ended := *e.silences[i]
	return ended, e.replaceSilences(ctx, slices.Delete(slices.Clone(e.silences), i, i+1))
}

// Silences returns those that are in force, oldest first.
func (e *Engine) Silences() []Silence {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	silences := []Silence{}
	for _, s := range e.silences {
		silences = append(silences, *s)
	}
	return silences
}
