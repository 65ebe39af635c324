package runs

import (
	"encoding/json"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Up to format 4 of the books a name had one run, which knew only the job of its latest attempt.

// upgradeState makes a part of each attempt of such a run.
func (r *Registry) upgradeState(body []byte) (parts []*part, _ error) {
	var old struct {
		Heard     time.Time           `json:"heard"`
		Beats     bool                `json:"beats"`
		Announced string              `json:"announced"`
		Losses    map[int64]*recorded `json:"losses"`
		Run       []byte              `json:"run"`
	}
	if err := json.Unmarshal(body, &old); err != nil {
		return nil, err
	}
	whole, err := diagnose.Load(old.Run, r.Rules)
	if err != nil {
		return nil, err
	}
	for attempt, sums := range whole.Split() {
		parts = append(parts, &part{
			Part:  oldPart(attempt, whole.Cluster, whole.Job),
			Heard: old.Heard, Beats: old.Beats, Announced: old.Announced, Recorded: old.Losses[attempt],
			sums: sums, changed: true, replayFrom: fleet.Forever,
		})
	}
	return parts, nil
}

func upgradeReport(body []byte) ([]*Run, error) {
	run := &Run{Kept: true}
	if err := json.Unmarshal(body, &run.Standing); err != nil {
		return nil, err
	}
	var cluster, job string
	if run.Cluster != nil {
		cluster = *run.Cluster
	}
	if run.Job != nil {
		job = *run.Job
	}
	run.Parts = []Part{oldPart(run.Attempt, cluster, job)}
	return []*Run{run}, nil
}

func oldPart(attempt int64, cluster, job string) Part {
	p := Part{Attempt: attempt, Cluster: cluster}
	if job != "" {
		p.Jobs = []string{job}
	}
	return p
}
