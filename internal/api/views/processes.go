package views

import (
	"fmt"
	"time"

	"github.com/gputally/gputally/internal/store"
)

const (
	workerTable     = "tf_worker_usage"
	processesWindow = 5 * time.Minute
	maxProcesses    = 500
)

// ProcessList is what each holder's own processes use of a node's GPUs. Its JSON is public.
type ProcessList struct {
	Uses []ProcessUse `json:"uses" doc:"The uses seen in the last five minutes, most memory first. At most 500."`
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

// Processes returns the latest reading of each holder on each of a node's GPUs, as agents report them.
func (s *Samples) Processes(node string, now time.Time) (*ProcessList, error) {
	keys := "uuid, worker"
	for _, column := range []string{"namespace", "instance"} {
		if s.has(workerTable, column) {
			keys += ", " + column
		}
	}
	sql := fmt.Sprintf(
		`SELECT %[1]s, %[2]s AS _busy_percent, %[3]s AS _memory_bytes, max(ts) AS _seen
		FROM %[4]s WHERE node = %[5]s
		GROUP BY %[1]s ORDER BY _memory_bytes DESC NULLS LAST, uuid, worker LIMIT %[6]d`,
		keys, s.latest("compute_percentage"), s.latest("memory_bytes"), workerTable, s.quote(node), maxProcesses)
	uses, err := queryRows[ProcessUse](s, store.Query{SQL: sql, Since: now.Add(-processesWindow)})
	return &ProcessList{Uses: uses}, err
}
