// Package diagnose says why a training run is slow or stuck. It is pure: steps, traces or
// dumps go in, and a report comes out. docs/verdicts.md gives the method.
package diagnose

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/step"
)

// Rules say how long a run may make no progress. Zero is the default.
type Rules struct {
	// Hang is the least that counts as one. Default: 30 seconds.
	Hang time.Duration
	// Patience is for warm-up, compilation, evaluation and checkpoints. Default: 30 minutes.
	Patience time.Duration
}

// hangMS leaves a tenth of the limit for heartbeats to arrive, so that a hang is called within it.
func (r Rules) hangMS(usual float64) float64 {
	return 0.9 * max(3*usual, float64(cmp.Or(r.Hang, 30*time.Second).Milliseconds()))
}

func (r Rules) patienceMS(usual float64) float64 {
	return max(r.hangMS(usual), float64(cmp.Or(r.Patience, 30*time.Minute).Milliseconds()))
}

// Run is what is known of one. It is not safe for concurrent use. The fields of all that it
// holds are exported for Save.
type Run struct {
	Name, Cluster, Job, Model string
	Attempts                  []*attempt // in order

	Rules Rules
}

const maxAttempts = 1000

// Add takes a line that has passed its Check. Lines may come in any order, and any number of
// times, until Settle has passed their step.
func (r *Run) Add(l *step.Line) error {
	i, found := slices.BinarySearchFunc(r.Attempts, l.Attempt, func(a *attempt, number int64) int { return cmp.Compare(a.Number, number) })
	if !found && len(r.Attempts) == maxAttempts {
		return fmt.Errorf("a run may have at most %d attempts", maxAttempts)
	} else if !found {
		r.Attempts = slices.Insert(r.Attempts, i, &attempt{Number: l.Attempt, Tally: tally{Last: -1}})
	}
	if i == len(r.Attempts)-1 && l.Job != "" || r.Job == "" {
		r.Cluster, r.Job = l.Cluster, l.Job
	}
	r.Name, r.Model = l.Run, cmp.Or(r.Model, l.Model)
	r.Attempts[i].add(l, r.Rules)
	return nil
}

// ExpectFiles makes Settle wait far longer for ranks that have not reported, since each may have a file of its own.
func (r *Run) ExpectFiles() {
	for _, a := range r.Attempts {
		a.FromFiles = true
	}
}

// Settle sums up the steps that every rank is past, so that a live run takes bounded memory.
func (r *Run) Settle() {
	for i, a := range r.Attempts {
		a.settle(r.Rules, i < len(r.Attempts)-2)
	}
}

// SettleAll sums up all steps, for a run that gets no more lines.
func (r *Run) SettleAll() {
	for _, a := range r.Attempts {
		a.settle(r.Rules, true)
	}
}

// Split yields a run of each attempt, with its number. They share their steps with r.
func (r *Run) Split() iter.Seq2[int64, *Run] {
	return func(yield func(int64, *Run) bool) {
		for _, a := range r.Attempts {
			one := *r
			one.Attempts = []*attempt{a}
			if !yield(a.Number, &one) {
				return
			}
		}
	}
}

// Join returns one run with the attempts of several, in their order, for judging. It shares their steps.
func Join(runs []*Run) *Run {
	whole := *runs[len(runs)-1]
	whole.Attempts, whole.Model = nil, ""
	for _, r := range runs {
		whole.Attempts = append(whole.Attempts, r.Attempts...)
		whole.Model = cmp.Or(whole.Model, r.Model)
	}
	return &whole
}

// Ended reports whether every rank of the latest attempt has said that it has.
func (r *Run) Ended() bool { return len(r.Attempts) > 0 && r.Attempts[len(r.Attempts)-1].ended() }

// Size is about how many bytes the run takes.
func (r *Run) Size() (size int) {
	for _, a := range r.Attempts {
		size += 2000 + 1000*len(a.Ranks) + 80*a.Cells + 300*len(a.Pending)
	}
	return size
}

// Save returns what Load takes. gob passes over fields that were added or removed since.
func (r *Run) Save() ([]byte, error) {
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(r)
	return out.Bytes(), err
}

// Load reads a run that was saved.
func Load(saved []byte, rules Rules) (*Run, error) {
	r := new(Run)
	err := gob.NewDecoder(bytes.NewReader(saved)).Decode(r)
	r.Rules = rules
	return r, err
}
