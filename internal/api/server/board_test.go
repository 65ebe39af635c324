package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/api/views"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
)

// exported returns half an hour of dcgm-exporter's readings of n1, which do not say who holds a GPU.
func exported(until fleet.Time, busy ...int) string {
	var lines strings.Builder
	for now := until.Add(-30 * fleet.Minute); now <= until; now = now.Add(fleet.Minute) {
		for gpu, percent := range busy {
			fmt.Fprintf(&lines, "DCGM_FI_DEV_GPU_UTIL,Hostname=n1.example.org,gpu=%d,UUID=GPU-%[1]d value=%d %d\n",
				gpu, percent, now)
		}
	}
	return lines.String()
}

func TestTheSchedulerSaysWhoHoldsWhatTheReadingsDoNot(t *testing.T) {
	running := func(id string, gpus int, more string) string {
		return held(id, "red", gpus, "2026-02-02 10:00", "", more)
	}
	for name, c := range map[string]struct {
		jobs     []string
		holders  string // of each GPU, with "?" where they are inferred from counts
		heldIdle int
	}{
		"the whole node": {
			jobs:     []string{running("1", 4, "")},
			holders:  "job 1|job 1|job 1|job 1",
			heldIdle: 3,
		},
		"other numbering": {
			jobs:     []string{running("1", 2, `, "course": {"gpu_indexes": [{"nodes": "n1", "ids": [2, 3]}]}`)},
			holders:  "job 1?|?|job 1?|?",
			heldIdle: 1,
		},
		"by count": {
			jobs:     []string{running("1", 2, "")},
			holders:  "job 1?|?|job 1?|?",
			heldIdle: 1,
		},
		"two jobs": {
			jobs:     []string{running("1", 1, ""), running("2", 1, "")},
			holders:  "one of job 1 and job 2?|?|one of job 1 and job 2?|?",
			heldIdle: 1,
		},
		"a job that ended": {
			jobs:     []string{held("1", "red", 4, "2026-02-02 10:00", "2026-02-02 11:00", "")},
			holders:  "|||",
			heldIdle: 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			now := at("2026-02-02 12:00")
			s := newSite(t, now, app.Options{})
			s.needSamples()
			s.events(c.jobs...)
			s.post(write, exported(now, 0, 0, 90, 0))
			var got []string
			for _, gpu := range get[activity.Board](s, "/api/v1/gpus").GPUs {
				text := ""
				for _, holder := range gpu.Holders {
					text += holder.Name
				}
				if gpu.IsCounted {
					text += "?"
				}
				got = append(got, text)
			}
			total := get[views.FleetMap](s, "/api/v1/fleet").Total
			if strings.Join(got, "|") != c.holders || total.HeldIdle != c.heldIdle {
				t.Errorf("%q %+v", got, total)
			}
		})
	}
}

func TestASilentNodeKeepsItsFaultThroughARestart(t *testing.T) {
	now := at("2026-02-02 12:00")
	s := newSite(t, now, app.Options{})
	s.needSamples()
	s.post(write, exported(now, 90, 90))
	s.events(held("1", "red", 2, "2026-02-02 10:00", "2026-02-02 12:00", `, "state": "FAILED"`),
		`{"kind": "fault", "id": "f", "fault": {"node": "n1", "kind": "xid", "xid": 79, "uuid": "GPU-1",
		"class": "hardware", "action": "Drain the node.", "start": "2026-02-02T11:59:50Z"}}`)
	s.setClock(now.Add(3 * fleet.Hour))
	s.restart()
	m := get[views.FleetMap](s, "/api/v1/fleet?node=N1")
	if m.Total.Faulty != 1 || fmt.Sprint(m.Nodes[0].States, m.Nodes[0].Faults) != "[unknown unknown] [0 1]" {
		t.Errorf("%+v", m)
	}
	s.wantText("/api/v1/faults", `"hit":[{"name":"job 1"`)
	s.wantText("/api/v1/nodes", "Drain the node.")
	s.events(`{"kind": "node", "id": "n1",
		"node": {"gpus": [{"count": "2"}], "unavailable_gpus": "2", "from": "2026-02-02T10:00:00Z"}}`)
	node := get[findings.NodeList](s, "/api/v1/nodes").Nodes[0]
	if !node.Drained || strings.Contains(*node.Advice, "Drain") || node.Command != nil {
		t.Error(jsonOf(node))
	}

	// Its GPUs are forgotten after a day, and the fault is not.
	s.setClock(now.Add(3 * fleet.Day))
	s.restart()
	if m := get[views.FleetMap](s, "/api/v1/fleet"); m.Total.Faulty != 1 || len(m.Nodes[0].NodeFaults) != 1 {
		t.Errorf("%+v", m)
	}
	expect(t, "GET "+s.URL+"/api/v1/fleet?node=n2", "", 404, "names a node")
}
