package fleet

import (
	"cmp"
	"maps"
	"slices"
)

// PointEvent is the wire form of the report that an attempt has reached a point. The job's details, such as its
// account and its GPUs, may come with any of its points. Where they differ, those of the higher point win.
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

// PointReport is a point report: a scheduler's statement that one attempt of a job has reached one Point, such as
// "job 42 reached T6 at 09:00, with 8 GPUs". It is a PointEvent that has been parsed and checked.
//
// A scheduler that sends these need not remember anything about a job. Settle assembles them into attempts.
type PointReport struct {
	PointEvent
	Cluster, Job string

	// These are the parsed forms of the event's Point, Time and GPUs.
	point   Point
	at      Time
	devices []Device
}

// Event returns m in its wire form.
func (m *PointReport) Event() Event {
	return Event{
		Kind:    KindPoint,
		Cluster: m.Cluster,
		ID:      m.Job,
		Point:   &m.PointEvent,
	}
}

func (p *eventParser) pointReport(e Event) PointReport {
	report := PointReport{
		PointEvent: *e.Point,
		Cluster:    e.Cluster,
		Job:        e.ID,
		at:         p.time("time", e.Point.Time),
		devices:    p.devices(e.Point.GPUs),
		point:      p.point(e.Point.Point),
	}
	p.require(report.at.Known(), "a point needs a time")
	// The event is rewritten in canonical form, so that equal reports have equal JSON.
	report.Time = wireTime(report.at)
	report.GPUs = DeviceEvents(report.devices)
	return report
}

func (p *eventParser) point(name string) Point {
	for point := Received; point <= Finished; point++ {
		if point.String() == name {
			return point
		}
	}
	p.require(false, "point must be one of T1 to T8")
	return Received
}

// attemptsFromReports assembles point reports into one Attempt for each attempt of each job.
func attemptsFromReports(all []PointReport) []*Attempt {
	reports := make([]*PointReport, len(all)) // pointers, since reports are too large to sort quickly
	for i := range all {
		reports[i] = &all[i]
	}
	slices.SortFunc(reports, compareReports)

	var attempts []*Attempt
	var interner Interner
	sameJob := func(a, b **PointReport) bool { return (*a).Job == (*b).Job && (*a).Cluster == (*b).Cluster }
	for ofJob := range consecutiveGroups(reports, sameJob) {
		attempts = appendReportedAttempts(attempts, ofJob, &interner)
	}
	return attempts
}

// compareReports sorts by job, then by attempt, and then by point.
func compareReports(a, b *PointReport) int {
	order := cmp.Or(
		cmp.Compare(a.Job, b.Job),
		cmp.Compare(a.Cluster, b.Cluster),
		cmp.Compare(a.Attempt, b.Attempt),
		cmp.Compare(a.point, b.point),
		cmp.Compare(a.at, b.at),
	)
	if order != 0 {
		return order
	}
	return compareAsText(a.PointEvent, b.PointEvent)
}

// appendReportedAttempts appends the attempts of one job, given its sorted reports.
func appendReportedAttempts(attempts []*Attempt, reports []*PointReport, interner *Interner) []*Attempt {
	job := reportedJob{cluster: reports[0].Cluster, id: reports[0].Job}
	var previous *Attempt
	sameAttempt := func(a, b **PointReport) bool { return (*a).Attempt == (*b).Attempt }
	for ofAttempt := range consecutiveGroups(reports, sameAttempt) {
		job.startAttempt()
		for _, report := range ofAttempt {
			job.add(report)
		}
		// If the attempt before never reported its end, it ended when this one began. T1 does not tell when
		// that was, since the job was received only once.
		if previous != nil && previous.Status == Open {
			previous.End = max(previous.Observed, Earliest(job.points[Stored:]...))
			previous.Status = Estimated
		}
		previous = job.attempt(interner)
		attempts = append(attempts, previous)
	}
	return attempts
}

// reportedJob accumulates what the reports of one job have said so far.
type reportedJob struct {
	cluster, id string
	details     PointEvent
	devices     []Device
	points      Points // of the current attempt
}

// startAttempt forgets what belongs to a single attempt. The rest, such as the account and the GPUs, carries over.
func (j *reportedJob) startAttempt() {
	j.points = NoPoints
	j.details.State = ""
	j.details.Nodes = ""
	j.details.Indexes = nil
}

// add takes the next report. The details that it gives replace those given earlier.
func (j *reportedJob) add(report *PointReport) {
	j.points[report.point] = Earliest(j.points[report.point], report.at)
	if len(report.devices) > 0 {
		j.devices = report.devices
	}

	details := &j.details
	details.Name = cmp.Or(report.Name, details.Name)
	details.Account = cmp.Or(report.Account, details.Account)
	details.User = cmp.Or(report.User, details.User)
	details.Queue = cmp.Or(report.Queue, details.Queue)
	details.Pool = cmp.Or(report.Pool, details.Pool)
	details.QoS = cmp.Or(report.QoS, details.QoS)
	details.State = cmp.Or(report.State, details.State)
	details.Nodes = cmp.Or(report.Nodes, details.Nodes)
	if len(report.Indexes) > 0 {
		details.Indexes = report.Indexes
	}
	if len(report.Labels) > 0 {
		labels := map[string]string{} // a new map, since an earlier attempt may share the old one
		maps.Copy(labels, details.Labels)
		maps.Copy(labels, report.Labels)
		details.Labels = labels
	}
}

// attempt returns the current attempt.
func (j *reportedJob) attempt(interner *Interner) *Attempt {
	details := &j.details
	a := attemptWithTimes(j.points.InOrder())
	a.ID = j.id
	a.Name = details.Name
	a.Nodes = details.Nodes
	a.Grant = interner.Grant(Grant{Devices: j.devices})
	a.Owner = interner.Owner(Owner{
		Cluster: j.cluster,
		Account: details.Account,
		User:    details.User,
		Labels:  details.Labels,
	})
	a.Class = interner.Class(Class{
		Source: SourcePoints,
		Queue:  details.Queue,
		Pool:   details.Pool,
		QoS:    details.QoS,
		State:  details.State,
	})
	if len(details.Indexes) > 0 {
		a.History.Indexes = []Indexes{{Nodes: details.Nodes, IDs: details.Indexes}}
	}
	return a
}

// attemptWithTimes returns an attempt with the times and the status that its points imply.
func attemptWithTimes(points Points) *Attempt {
	a := NewAttempt()
	a.Submit = Earliest(points[:Scheduled]...)
	// Without T6, the attempt is billed from T7, for the time that it is known to have run.
	a.Start = Earliest(points[Scheduled], points[Ran])
	a.Running = points[Ran]
	a.End = points[Finished]
	a.Observed = slices.Max(points[:])

	startIsInferred := a.Start != points[Scheduled]
	a.History = &SchedulingHistory{EarlyPoints: points.early(), StartIsInferred: startIsInferred}
	switch {
	case !a.End.Known():
		a.Status = Open
	case startIsInferred:
		a.Status = Estimated
	default:
		a.Status = Final
	}
	return &a
}
