package runs

import (
	"encoding/json"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// This file reads the records of format 4 of the books and earlier. In those, a name has a single run, which knows
// only the job of its latest attempt.

// upgradeState makes a part of each attempt of such a run.
func upgradeState(body []byte, rules diagnose.Rules) ([]*part, error) {
	var old struct {
		Heard     time.Time             `json:"heard"`
		Beats     bool                  `json:"beats"`
		Announced string                `json:"announced"`
		Losses    map[int64]*lossDigest `json:"losses"`
		Run       []byte                `json:"run"`
	}
	if err := json.Unmarshal(body, &old); err != nil {
		return nil, err
	}
	whole, err := diagnose.Load(old.Run, rules)
	if err != nil {
		return nil, err
	}

	var parts []*part
	for attempt, sums := range whole.Split() {
		parts = append(parts, &part{
			Part:        upgradedPart(attempt, whole.Cluster, whole.Job),
			Heard:       old.Heard,
			HasBeats:    old.Beats,
			Announced:   old.Announced,
			Recorded:    old.Losses[attempt],
			sums:        sums,
			sumsChanged: true,
			replayFrom:  fleet.Forever,
		})
	}
	return parts, nil
}

// upgradeReport reads the report of such a run, which is a bare diagnose.Standing.
func upgradeReport(body []byte) ([]*Run, error) {
	run := &Run{Kept: true}
	if err := json.Unmarshal(body, &run.Standing); err != nil {
		return nil, err
	}
	run.Parts = []Part{upgradedPart(run.Attempt, valueOrEmpty(run.Cluster), valueOrEmpty(run.Job))}
	return []*Run{run}, nil
}

func upgradedPart(attempt int64, cluster, job string) Part {
	p := Part{Attempt: attempt, Cluster: cluster}
	if job != "" {
		p.Jobs = []string{job}
	}
	return p
}
