package views

import (
	"fmt"
	"time"

	"github.com/gputally/gputally/internal/store"
)

const (
	workerTable  = "tf_worker_usage"
	processesFor = 5 * time.Minute
	maxProcesses = 500
)

// ProcessList is what each holder's own processes use of a node's GPUs. Its JSON is public.
type ProcessList struct {
	Uses []ProcessUse `json:"uses" doc:"Of the last five minutes, most memory first; at most 500."`
}

// ProcessUse is the latest reading of one holder on one GPU.
type ProcessUse struct {
	UUID      *string   `json:"uuid"`
	Instance  *string   `json:"instance"`
	Namespace *string   `json:"namespace"`
	Worker    *string   `json:"worker"`
	Busy      *float64  `json:"busy_percent"`
	Memory    *float64  `json:"memory_bytes"`
	Seen      time.Time `json:"seen"`
}

// Processes reads what agents say.
func (s *Samples) Processes(node string, now time.Time) (*ProcessList, error) {
	keys := "uuid, worker"
	for _, column := range []string{"namespace", "instance"} {
		if s.has(workerTable, column) {
			keys += ", " + column
		}
	}
	uses, err := rowsOf[ProcessUse](s, store.Query{Since: now.Add(-processesFor), SQL: fmt.Sprintf(
		`SELECT %s, %s AS _busy_percent, %s AS _memory_bytes, max(ts) AS _seen FROM %s WHERE node = %s GROUP BY %[1]s ORDER BY _memory_bytes DESC NULLS LAST, uuid, worker LIMIT %[6]d`,
		keys, fmt.Sprintf(s.latest, "compute_percentage"), fmt.Sprintf(s.latest, "memory_bytes"), workerTable, s.quoted(node), maxProcesses)})
	return &ProcessList{uses}, err
}
