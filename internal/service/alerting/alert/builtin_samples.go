package alert

import (
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Refusal is the latest row that a limit of the sample store has refused.
type Refusal struct {
	Limit, Message string
	At             fleet.Time
}

// checkDamage matches each damaged file of the sample store.
func checkDamage(_ *Rule, w *World) ([]match, error) {
	var matches []match
	for _, damage := range w.Damaged {
		matches = append(matches, match{
			key:         keyOf(damage.File),
			labels:      map[string]string{"table": damage.Table, "file": damage.File},
			summary:     damage.Summary() + ".",
			description: "Queries that need it fail, and so do backups. " + store.DamageRemedy + ".",
		})
	}
	return matches, nil
}

// checkRefusals matches each limit of the sample store that has recently refused a row.
func checkRefusals(_ *Rule, w *World) ([]match, error) {
	var matches []match
	for _, refusal := range w.Refusals {
		if w.Now.Sub(refusal.At) >= recentWindow {
			continue
		}
		matches = append(matches, match{
			key:     keyOf(refusal.Limit),
			labels:  map[string]string{"limit": refusal.Limit},
			summary: "Samples are being refused, and are lost. The latest was of " + refusal.Message + ".",
			description: "Stop the writer that fills the limit, or raise the limit in the configuration. " +
				"`gputally tables` shows how large each table is.",
		})
	}
	return matches, nil
}
