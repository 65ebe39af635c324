package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// PointEvent says that an attempt of a job has reached a point. The rest may come
// with any of its points; what a higher point says wins.
type PointEvent struct {
	Point   string            `json:"point" enum:"T1,T2,T3,T4,T5,T6,T7,T8" doc:"The GPUs are billed from T6 to T8."`
	Time    string            `json:"time" doc:"RFC 3339. Of several for one point, the earliest counts."`
	Attempt int               `json:"attempt,omitempty" minimum:"0" doc:"Count it up when the job starts over."`
	Name    string            `json:"name,omitempty"`
	Account string            `json:"account,omitempty"`
	User    string            `json:"user,omitempty"`
	Queue   string            `json:"queue,omitempty"`
	Pool    string            `json:"pool,omitempty"`
	QoS     string            `json:"qos,omitempty"`
	State   string            `json:"state,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Nodes   string            `json:"nodes,omitempty" doc:"A host list such as gpu[01-04]."`
	GPUs    []DeviceEvent     `json:"gpus,omitempty"`
	Indexes []int             `json:"gpu_indexes,omitempty"`
}

// Mark is a PointEvent that was checked.
type Mark struct {
	PointEvent
	Cluster, Job string

	point   Point
	at      Time
	devices []Device
}

// Event returns m in its wire form.
func (m *Mark) Event() Event {
	return Event{Kind: KindPoint, Cluster: m.Cluster, ID: m.Job, Point: &m.PointEvent}
}

func (f *fields) mark(e Event) Mark {
	m := Mark{PointEvent: *e.Point, Cluster: e.Cluster, Job: e.ID, at: f.time("time", e.Point.Time), devices: f.devices(e.Point.GPUs)}
	for m.point < Finished && m.point.String() != m.Point {
		m.point++
	}
	f.check(m.point.String() == m.Point, "point must be one of T1 to T8")
	f.check(m.at.Known(), "a point needs a time")
	m.Time, m.GPUs = wireTime(m.at), DeviceEvents(m.devices)
	return m
}

// attemptsOf makes one of the marks of each attempt of each job.
func attemptsOf(all []Mark) (attempts []*Attempt) {
	marks := make([]*Mark, len(all))
	for i := range all {
		marks[i] = &all[i]
	}
	byAttempt := func(a, b *Mark) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Attempt, b.Attempt))
	}
	slices.SortFunc(marks, func(a, b *Mark) int {
		if order := cmp.Or(byAttempt(a, b), cmp.Compare(a.point, b.point), cmp.Compare(a.at, b.at)); order != 0 {
			return order
		}
		return cmp.Compare(fmt.Sprint(a.PointEvent), fmt.Sprint(b.PointEvent))
	})
	var shared Interner
	var facts PointEvent
	var devices []Device
	for i := 0; i < len(marks); {
		first, points := marks[i], NoPoints
		again := i > 0 && marks[i-1].Job == first.Job && marks[i-1].Cluster == first.Cluster
		if facts.State, facts.Nodes, facts.Indexes = "", "", nil; !again {
			facts, devices = PointEvent{}, nil
		}
		for ; i < len(marks) && byAttempt(first, marks[i]) == 0; i++ {
			m := marks[i]
			points[m.point] = Earliest(points[m.point], m.at)
			if facts.absorb(&m.PointEvent); len(m.devices) > 0 {
				devices = m.devices
			}
		}
		a := attemptAt(points.InOrder())
		a.ID, a.Name, a.Nodes, a.Grant = first.Job, facts.Name, facts.Nodes, shared.Grant(Grant{Devices: devices})
		a.Owner = shared.Owner(Owner{Cluster: first.Cluster, Account: facts.Account, User: facts.User, Labels: facts.Labels})
		a.Class = shared.Class(Class{Source: SourcePoints, Queue: facts.Queue, Pool: facts.Pool, QoS: facts.QoS, State: facts.State})
		if len(facts.Indexes) > 0 {
			a.Course.Indexes = []Indexes{{facts.Nodes, facts.Indexes}}
		}
		if n := len(attempts); again && attempts[n-1].Status == Open {
			before := attempts[n-1]
			before.End, before.Status = max(before.Observed, Earliest(points[Stored:]...)), Estimated
		}
		attempts = append(attempts, a)
	}
	return attempts
}

func (p *PointEvent) absorb(later *PointEvent) {
	p.Name, p.Account, p.User = cmp.Or(later.Name, p.Name), cmp.Or(later.Account, p.Account), cmp.Or(later.User, p.User)
	p.Queue, p.Pool, p.QoS = cmp.Or(later.Queue, p.Queue), cmp.Or(later.Pool, p.Pool), cmp.Or(later.QoS, p.QoS)
	p.State, p.Nodes = cmp.Or(later.State, p.State), cmp.Or(later.Nodes, p.Nodes)
	if len(later.Indexes) > 0 {
		p.Indexes = later.Indexes
	}
	if len(later.Labels) > 0 {
		labels := map[string]string{}
		maps.Copy(labels, p.Labels)
		maps.Copy(labels, later.Labels)
		p.Labels = labels
	}
}

func attemptAt(p Points) *Attempt {
	a := NewAttempt()
	a.Course = &Course{Early: [Scheduled]Time(p[:Scheduled])}
	a.Submit, a.Observed = Earliest(p[:Scheduled]...), slices.Max(p[:])
	// With no T6, it is billed for the time that it is known to have run.
	a.Start, a.Running, a.End = Earliest(p[Scheduled], p[Ran]), p[Ran], p[Finished]
	switch {
	case !a.End.Known():
	case a.Start == p[Scheduled]:
		a.Status = Final
	default:
		a.Status = Estimated
	}
	a.Course.Unscheduled = a.Start != p[Scheduled]
	return &a
}
