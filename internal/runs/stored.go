package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/gputally/gputally/internal/diagnose"
)

// The books have each run's last report for good, and for keepState what is needed to go on with it.
const (
	reportPrefix = "run-report/"
	keepState    = 30 * 24 * time.Hour
)

func reportKey(name string) string { return reportPrefix + url.PathEscape(name) + "/" }
func stateKey(name string) string  { return "run-state/" + url.PathEscape(name) + "/" }

// kept is a run's state. Its JSON is stored.
type kept struct {
	Heard     time.Time          `json:"heard"`
	Beats     bool               `json:"beats"`
	Announced string             `json:"announced"`
	Losses    map[int64]recorded `json:"losses,omitempty"` // by attempt
	Run       []byte             `json:"run"`              // only while it is saved or loaded

	run *diagnose.Run
}

// markOf is what has to change for a verdict to be news.
func markOf(s *diagnose.Standing) string {
	return fmt.Sprint(s.Attempt, s.Verdict, s.Culprits, s.State == diagnose.Finished)
}

// load returns an empty run if the books have none.
func (r *Registry) load(ctx context.Context, name string) (k kept, _ error) {
	bodies, err := r.Books.States(ctx, stateKey(name))
	if err == nil && len(bodies) > 0 {
		if err = json.Unmarshal(bodies[0], &k); err == nil {
			k.run, err = diagnose.Load(k.Run, r.Rules)
		}
	} else {
		k.run = &diagnose.Run{Name: name, Rules: r.Rules}
	}
	k.Run = nil
	return k, err
}

func (r *Registry) save(ctx context.Context, k *kept, s *diagnose.Standing) (err error) {
	state := *k
	if state.Run, err = k.run.Save(); err != nil {
		return err
	}
	body, errState := json.Marshal(state)
	report, errReport := json.Marshal(s)
	if err = errors.Join(errState, errReport); err == nil {
		err = r.Books.SetState(ctx, stateKey(s.Run), body)
	}
	if err == nil {
		err = r.Books.SetState(ctx, reportKey(s.Run), report)
	}
	return err
}

// reports reads those of runs that are not in memory, and so are not running.
func (r *Registry) reports(ctx context.Context, prefix string) (all []*diagnose.Standing, _ error) {
	bodies, err := r.Books.States(ctx, prefix)
	for _, body := range bodies {
		s := new(diagnose.Standing)
		if err := json.Unmarshal(body, s); err != nil {
			return nil, err
		}
		if all = append(all, s); s.State == diagnose.Running {
			s.State = diagnose.Silent
			silence(s)
		}
	}
	return all, err
}

func (r *Registry) sweep(ctx context.Context) error {
	all, err := r.reports(ctx, reportPrefix)
	for i := 0; i < len(all) && err == nil; i++ {
		if r.Now().Sub(heard(all[i])) > keepState {
			err = r.Books.SetState(ctx, stateKey(all[i].Run), nil)
		}
	}
	return err
}
