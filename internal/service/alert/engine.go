package alert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// Config is what the config file says of alerts.
type Config struct {
	// Every is how often rules are checked. Default: 30 seconds.
	Every time.Duration
	// Rules is nil for the built-in ones.
	Rules     []*Rule
	Receivers []Receiver
	// Link is where people reach the server, for messages to point at.
	Link string
}

// Engine checks rules, and keeps their alerts in the books. It is safe for concurrent use.
type Engine struct {
	books   store.Books
	now     func() time.Time
	log     *slog.Logger
	started fleet.Time
	// resumed is set if there were alerts at the start.
	resumed      bool
	reconfigured chan struct{}

	mutex    sync.Mutex
	config   Config
	couriers []*courier
	alerts   state
	silences []*Silence
	unsaved  bool
	// away is why the last save failed, if the books were out of reach.
	away   error
	errors map[string]string // by rule
}

const stateName = "alerts"

// Open picks up the alerts that are in the books.
func Open(ctx context.Context, config Config, books store.Books, now func() time.Time, log *slog.Logger) (*Engine, error) {
	e := &Engine{books: books, now: now, log: log, started: fleet.At(now()), errors: map[string]string{}}
	e.Configure(config)
	e.reconfigured = make(chan struct{}, 1)
	err := errors.Join(e.load(ctx, stateName, &e.alerts), e.load(ctx, silencesName, &e.silences))
	e.resumed = slices.ContainsFunc(e.alerts, func(a *tracked) bool { return a.State != Resolved })
	return e, err
}

func (e *Engine) load(ctx context.Context, name string, into any) error {
	bodies, err := e.books.States(ctx, name)
	if err != nil || len(bodies) == 0 {
		return err
	}
	return json.Unmarshal(bodies[0], into)
}

// Configure replaces the rules and the receivers. Alerts go on, and a receiver that keeps its
// name is told nothing twice.
func (e *Engine) Configure(config Config) {
	if config.Every = cmp.Or(config.Every, 30*time.Second); config.Rules == nil {
		config.Rules = Builtin()
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.config, e.couriers = config, nil
	for _, r := range config.Receivers {
		e.couriers = append(e.couriers, &courier{Receiver: r, link: config.Link, engine: e, wake: make(chan struct{}, 1)})
	}
	nudge(e.reconfigured)
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Config returns that which is in force, with its defaults.
func (e *Engine) Config() Config {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.config
}

// settlingTime is how long after a start an alert stays although it is not found: agents and
// followers have yet to call, and it would only fire again.
const settlingTime = 2 * fleet.Minute

// Check runs the rules of a Config once. One that fails keeps its alerts as they are.
func (e *Engine) Check(ctx context.Context, rules []*Rule, w *World) {
	w.Listening = e.started
	mayResolve := !e.resumed || w.Now.Sub(e.started) >= settlingTime
	for _, r := range rules {
		matches, more, err := r.find(w)
		if ctx.Err() != nil {
			return
		}
		e.mutex.Lock()
		if err == nil {
			e.unsaved = e.alerts.apply(r, matches, w.Now, mayResolve) || e.unsaved
			e.applySilences(w.Now.In(time.UTC))
			if more > 0 {
				err = fmt.Errorf("only its first %s are alerts, and %d more are not", words.Count(maxMatches, "result"), more)
			}
		}
		e.noteError(r, err)
		e.mutex.Unlock()
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	names := Names(rules)
	for _, a := range slices.Clone(e.alerts) {
		if a.State != Resolved && !slices.Contains(names, a.Rule) { // it has left the config
			e.unsaved = e.alerts.apply(&Rule{Name: a.Rule}, nil, w.Now, true) || e.unsaved
		}
	}
	e.alerts.prune(w.Now)
	e.applySilences(w.Now.In(time.UTC))
	e.wakeCouriers()
	e.save(ctx)
}

// wakeCouriers needs the mutex.
func (e *Engine) wakeCouriers() {
	for _, c := range e.couriers {
		c.claim()
		nudge(c.wake)
	}
}

func (e *Engine) noteError(r *Rule, err error) {
	if err == nil || errors.Is(err, errTooEarly) {
		delete(e.errors, r.Name)
		return
	} else if e.errors[r.Name] == "" {
		e.log.Warn("an alert rule cannot be checked in full", "rule", r.Name, "error", err)
	}
	e.errors[r.Name] = err.Error()
}

// save needs the mutex. If it fails, the next does its work.
func (e *Engine) save(ctx context.Context) {
	if e.unsaved {
		body, _ := json.Marshal(e.alerts) // plain values
		err := e.books.SetState(context.WithoutCancel(ctx), stateName, body)
		if e.away = nil; errors.Is(err, store.ErrUnavailable) {
			e.away = err
		} else if e.unsaved = err != nil; e.unsaved {
			e.log.Error("the alerts were not saved, so a restart would repeat them", "error", err)
		}
	}
}

// Deliver tells the receivers until ctx ends.
func (e *Engine) Deliver(ctx context.Context) {
	for ctx.Err() == nil {
		var running sync.WaitGroup
		round, stop := context.WithCancel(ctx)
		e.mutex.Lock()
		for _, c := range e.couriers {
			running.Go(func() { c.run(round) })
		}
		e.mutex.Unlock()
		select {
		case <-e.reconfigured:
		case <-ctx.Done():
		}
		stop()
		running.Wait()
	}
}

// RuleStatus is how a rule stands. Its JSON is public.
type RuleStatus struct {
	Name    string  `json:"name"`
	Builtin bool    `json:"builtin"`
	For     string  `json:"for" doc:"In seconds."`
	Firing  int     `json:"firing"`
	Error   *string `json:"error" doc:"Why its last check failed."`
}

// ReceiverStatus is how a receiver stands. Its JSON is public.
type ReceiverStatus struct {
	Name    string  `json:"name"`
	Type    string  `json:"type"`
	Waiting int     `json:"waiting" doc:"Alerts that it has yet to be told of."`
	Error   *string `json:"error" doc:"Why the last try failed."`
}

// Status returns the alerts, firing before pending before silenced before resolved, and then the gravest and the
// latest first.
func (e *Engine) Status() (alerts []Alert, rules []RuleStatus, receivers []ReceiverStatus) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	alerts, receivers = []Alert{}, []ReceiverStatus{}
	firing := map[string]int{}
	for _, a := range slices.Backward(e.alerts) {
		if alerts = append(alerts, a.Alert); a.State == Firing {
			firing[a.Rule]++
		}
	}
	rank := func(a Alert) int {
		if a.State == Resolved {
			return 10
		}
		return map[string]int{Pending: 3, Silenced: 6}[a.State] + map[string]int{"critical": -1, "info": 1}[a.Severity]
	}
	slices.SortStableFunc(alerts, func(a, b Alert) int { return rank(a) - rank(b) })
	for _, r := range e.config.Rules {
		rules = append(rules, RuleStatus{r.Name, r.SQL == "", r.For.Seconds(), firing[r.Name], orNull(e.errors[r.Name])})
	}
	for _, c := range e.couriers {
		receivers = append(receivers, ReceiverStatus{c.Name, c.Type, len(c.news()), orNull(c.failure)})
	}
	return alerts, append([]RuleStatus{}, rules...), receivers
}
