package alert

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// memoryBooks keeps states in memory, and fails while it has a failure.
type memoryBooks struct {
	mutex   sync.Mutex
	states  map[string][]byte
	failure error
}

func (b *memoryBooks) States(_ context.Context, name string) ([][]byte, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if body, ok := b.states[name]; ok {
		return [][]byte{body}, nil
	}
	return nil, nil
}

func (b *memoryBooks) SetState(_ context.Context, name string, body []byte) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.failure == nil {
		b.states[name] = body
	}
	return b.failure
}

func (b *memoryBooks) Ping(context.Context) error { return nil }

func (b *memoryBooks) failWith(err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.failure = err
}

// site is an engine with one SQL rule, "hot", which finds the nodes that a test names. It must be
// used in a synctest bubble, where sleeping only moves a fake clock.
type site struct {
	*Engine
	t            *testing.T
	books        *memoryBooks
	stopDelivery func()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T, pendingFor string, receivers ...Receiver) *site {
	rule, err := Compile(Definition{Name: "hot", SQL: "SELECT node FROM hot", For: pendingFor})
	must(t, err)
	s := &site{t: t, books: &memoryBooks{states: map[string][]byte{}}}
	s.start(Config{Rules: []*Rule{rule}, Receivers: receivers})
	t.Cleanup(func() { s.stopDelivery() })
	return s
}

func (s *site) start(config Config) {
	engine, err := Open(s.t.Context(), config, s.books, time.Now, slog.New(slog.DiscardHandler))
	must(s.t, err)
	s.Engine = engine
	ctx, cancel := context.WithCancel(s.t.Context())
	go engine.Deliver(ctx)
	s.stopDelivery = func() {
		cancel()
		synctest.Wait()
	}
}

func (s *site) restart() {
	s.stopDelivery()
	s.start(s.Config())
}

func (s *site) checkWith(sql func(string) (*store.Result, error)) {
	s.Check(s.t.Context(), s.Config().Rules, &World{Now: fleet.At(time.Now()), SQL: sql})
	synctest.Wait()
}

func (s *site) check(hotNodes ...string) {
	rows := [][]string{}
	for _, node := range hotNodes {
		rows = append(rows, []string{node})
	}
	body, err := json.Marshal(rows)
	s.checkWith(func(string) (*store.Result, error) {
		return &store.Result{Columns: []string{"node"}, Types: []string{"VARCHAR"}, Rows: body}, err
	})
}

func (s *site) pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// wantAlerts takes a list such as "a firing, b pending", in the order of Status.
func (s *site) wantAlerts(want string) {
	s.t.Helper()
	alerts, _, _ := s.Status()
	if got := describe(alerts); got != want {
		s.t.Errorf("the alerts are %q, want %q", got, want)
	}
}

func describe(alerts []Alert) string {
	var states []string
	for _, a := range alerts {
		states = append(states, a.Labels["node"]+" "+a.State)
	}
	return strings.Join(states, ", ")
}

func (s *site) firstAlert() Alert {
	alerts, _, _ := s.Status()
	return alerts[0]
}

func TestAnAlertIsPendingThenFiresThenResolves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "5m")
		began := time.Now()
		s.check("a", "brief")
		s.wantAlerts("brief pending, a pending")

		s.pass(5*time.Minute - time.Second)
		s.check("a")
		s.wantAlerts("a pending") // One that never fired leaves no history.

		s.pass(time.Second)
		s.check("a", "b")
		s.wantAlerts("a firing, b pending")
		if a := s.firstAlert(); !a.Since.Equal(began) || !a.FiredAt.Equal(began.Add(5*time.Minute)) {
			t.Errorf("it began at %s and fired at %s", a.Since, a.FiredAt)
		}

		s.check()
		s.pass(7 * 24 * time.Hour)
		s.check()
		s.wantAlerts("a resolved")
		s.pass(time.Second)
		s.check()
		s.wantAlerts("")
	})
}

func TestARuleThatFailsKeepsItsAlerts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a")
		s.checkWith(func(string) (*store.Result, error) { return nil, errors.New("no memory") })
		s.wantAlerts("a firing")
		if _, rules, _ := s.Status(); orEmpty(rules[0].Error) != "no memory" || rules[0].Firing != 1 {
			t.Errorf("%+v", rules[0])
		}

		s.check()
		if _, rules, _ := s.Status(); rules[0].Error != nil {
			t.Error("the error outlasts a check that passed")
		}
	})
}

func TestARuleHasAThousandAlertsAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		var nodes []string
		for i := range 1003 {
			nodes = append(nodes, fmt.Sprint(i))
		}
		s.check(nodes...)
		_, rules, _ := s.Status()
		if rules[0].Firing != 1000 || !strings.Contains(orEmpty(rules[0].Error), "3 more") {
			t.Errorf("%d fire, with the error %q", rules[0].Firing, orEmpty(rules[0].Error))
		}
	})
}

func TestTheAlertsOfARemovedRuleResolve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a")
		s.Configure(Config{Rules: []*Rule{}})
		s.check("a")
		s.wantAlerts("a resolved")
	})
}

func TestAfterARestartAnAlertKeepsItsIDAndWaitsBeforeResolving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a")
		id := s.firstAlert().ID
		s.pass(time.Hour)
		s.restart()

		s.pass(119 * time.Second)
		s.check()
		s.wantAlerts("a firing")
		s.pass(time.Second)
		s.check()
		s.wantAlerts("a resolved")
		if got := s.firstAlert().ID; got != id {
			t.Errorf("the id %s became %s", id, got)
		}
	})
}

func TestASilenceByLabelLastsUntilItsEndAndOverARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a", "b")
		silence := Silence{Rule: "hot", Labels: map[string]string{"node": "B"}, Until: new(time.Now().Add(time.Hour))}
		must(t, s.AddSilence(t.Context(), &silence))
		s.wantAlerts("a firing, b silenced")

		s.restart()
		s.pass(59 * time.Minute)
		s.check("a", "b")
		s.wantAlerts("a firing, b silenced")
		s.pass(time.Minute)
		s.check("a", "b")
		s.wantAlerts("b firing, a firing")
	})
}

func TestASilenceOfAnAlertEndsWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a")
		id := s.firstAlert().ID
		must(t, s.AddSilence(t.Context(), &Silence{Alert: id, Reason: "first"}))
		must(t, s.AddSilence(t.Context(), &Silence{Alert: id, Reason: "second"}))
		ended, err := s.EndSilence(t.Context(), id)
		if err != nil || ended.Reason != "second" {
			t.Errorf("it ended %+v: %v", ended, err)
		}
		s.wantAlerts("a firing")

		must(t, s.AddSilence(t.Context(), &Silence{Alert: id}))
		s.check()
		s.pass(time.Minute)
		s.check("a")
		s.wantAlerts("a firing, a resolved")
		if left := s.Silences(); len(left) > 0 {
			t.Errorf("%+v is left", left)
		}
	})
}

func TestASilenceThatIsRefusedHasNoEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.check("a")
		s.books.failWith(store.ErrFull)
		for want, silence := range map[error]Silence{
			ErrNoSuchAlert: {Alert: "123"},
			ErrNoSuchRule:  {Rule: "cold"},
			store.ErrFull:  {Rule: "hot"},
		} {
			if err := s.AddSilence(t.Context(), &silence); !errors.Is(err, want) {
				t.Errorf("%+v: %v, want %v", silence, err, want)
			}
		}
		if _, err := s.EndSilence(t.Context(), ""); !errors.Is(err, ErrNoSuchSilence) {
			t.Error(err)
		}
		s.wantAlerts("a firing")
	})
}
