package ledger

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Timelines are those of the jobs that go by one id, latest first. Their JSON is public.
type Timelines struct {
	Zone     string          `json:"zone"`
	Currency *string         `json:"currency"`
	Jobs     []Timeline      `json:"jobs"`
	JobCount int             `json:"job_count" doc:"Before offset and limit."`
	Warnings []string        `json:"warnings"`
	Problems []fleet.Problem `json:"problems"`
}

// Timeline says where the time of one job went, and why it waited.
type Timeline struct {
	JobName
	GPUSeconds          string            `json:"gpu_seconds"`
	Cost                *string           `json:"cost"`
	CostPrecise         *string           `json:"cost_precise"`
	UnpricedGPUSeconds  string            `json:"unpriced_gpu_seconds"`
	EstimatedGPUSeconds string            `json:"estimated_gpu_seconds"`
	Seconds             map[string]string `json:"seconds" doc:"The phases added up, by name."`
	Phases              []Phase           `json:"phases" doc:"From its first point to its last, with no gap. While its pods differ, it is in the phase of the furthest."`
	Attempts            []AttemptCourse   `json:"attempts"`
}

// AttemptCourse is an attempt with its points.
type AttemptCourse struct {
	AttemptDetail
	Ticket    bool                `json:"ticket" doc:"It is only the job's place in a queue."`
	Points    map[string]*string  `json:"points" doc:"T1 to T8; null is not known."`
	Statuses  map[string]*string  `json:"status_seconds" doc:"1-DBInserting to 7-Running; null is not known. The one that it is in counts up to now."`
	Reasons   []fleet.ReasonEvent `json:"reasons"`
	Indexes   []fleet.Indexes     `json:"gpu_indexes"`
	Hosts     []Host              `json:"hosts" doc:"The first 256 of its nodes."`
	HostCount int                 `json:"host_count"`
}

// Host is one node of an attempt.
type Host struct {
	Node    string `json:"node"`
	Indexes []int  `json:"gpu_indexes" doc:"Empty if the scheduler did not give them."`
}

const mostHosts = 256

// Phase is a stretch of a job's life.
type Phase struct {
	Name    string  `json:"name" enum:"between attempts,waiting,queued,submitting,pending,starting,running,suspended" doc:"Waiting is all that comes before the queue, such as a hold or a dependency. Slurm says how long a job was suspended but not when, so that comes last."`
	From    string  `json:"from"`
	To      string  `json:"to"`
	Seconds string  `json:"seconds"`
	GPUs    string  `json:"gpus" doc:"The most GPUs or slices held at once."`
	Reason  *string `json:"reason"`
	Message *string `json:"message"`
}

// FindJobs returns the attempts of each job that has an id, the latest job first. It uses the scope
// and the filter on clusters of q.
func FindJobs(f *fleet.Fleet, q Query, id string) [][]*fleet.Attempt {
	var found [][]*fleet.Attempt
	for attempts := range f.Jobs() {
		if IsJob(attempts, id) && !slices.ContainsFunc(attempts, func(a *fleet.Attempt) bool { return !q.Scope.Allows(a.Account) }) {
			found = append(found, attempts)
		}
	}
	if clusters := q.Where[Cluster]; len(clusters) > 0 {
		found = slices.DeleteFunc(found, func(job []*fleet.Attempt) bool { return !slices.Contains(clusters, f.ClusterOf(job[0].Cluster)) })
	}
	slices.SortFunc(found, func(a, b []*fleet.Attempt) int {
		return cmp.Or(cmp.Compare(b[0].Latest(), a[0].Latest()), cmp.Compare(a[0].Cluster, b[0].Cluster), cmp.Compare(a[0].ID, b[0].ID))
	})
	return found
}

// ListTimelines tells of the whole lives of the jobs that FindJobs finds. It also uses the prices and the paging of q.
func ListTimelines(f *fleet.Fleet, q Query, id string) (*Timelines, error) {
	found := FindJobs(f, q, id)
	list := &Timelines{Zone: q.Zone.String(), Jobs: []Timeline{}, JobCount: len(found), Problems: []fleet.Problem{}}
	list.Warnings = FeedWarnings(f, q.Window, q.Zone, q.Scope)
	if found = found[min(q.Offset, len(found)):]; q.Limit > 0 {
		found = found[:min(q.Limit, len(found))]
	}
	whole := NewQuery()
	whole.Zone, whole.Prices = q.Zone, q.Prices
	for _, attempts := range found {
		t := newTally(f.Only(attempts), whole)
		t.capacity = nil
		s, _, err := t.draw()
		if err != nil {
			return nil, err
		}
		list.Currency, list.Jobs = s.Currency, append(list.Jobs, t.timeline(attempts, &s.Total.Figures))
	}
	return list, nil
}

// seenUntil is how far an attempt that is not over is known to have got.
func seenUntil(f *fleet.Fleet, a *fleet.Attempt) fleet.Time {
	until := max(a.Observed, a.Latest())
	if feed := f.FeedOf(a.Cluster); feed != nil && a.Live() {
		until = max(until, feed.Seen)
	}
	return until
}

func (t *tally) timeline(attempts []*fleet.Attempt, figures *Figures) Timeline {
	line := Timeline{
		JobName: nameOf(t.fleet, attempts), GPUSeconds: figures.GPUSeconds, Cost: figures.Cost, CostPrecise: figures.CostPrecise,
		UnpricedGPUSeconds: figures.UnpricedGPUSeconds, EstimatedGPUSeconds: figures.EstimatedGPUSeconds,
		Seconds: map[string]string{}, Phases: []Phase{},
	}
	var stages []stage
	for _, a := range attempts {
		line.Attempts = append(line.Attempts, t.attemptCourse(a))
		stages = appendStages(stages, a, seenUntil(t.fleet, a))
	}
	totals := map[string]fleet.Millis{}
	for _, s := range furthest(stages) {
		name := phaseNames[s.phase]
		totals[name] += s.Length()
		line.Seconds[name] = totals[name].Seconds()
		line.Phases = append(line.Phases, Phase{
			name, s.From.Format(t.Zone), s.To.Format(t.Zone), s.Length().Seconds(), s.gpus.String(), orNull(s.reason.Code), orNull(s.reason.Message),
		})
	}
	return line
}

func (t *tally) attemptCourse(a *fleet.Attempt) AttemptCourse {
	c := AttemptCourse{
		AttemptDetail: t.attemptDetail(a), Ticket: a.Ticket(), Points: map[string]*string{}, Statuses: map[string]*string{},
		Reasons: []fleet.ReasonEvent{}, Indexes: []fleet.Indexes{},
	}
	c.Hosts, c.HostCount = hostsOf(a)
	points, now := a.Points(), fleet.NoTime
	if a.Status == fleet.Open {
		now = seenUntil(t.fleet, a)
	}
	for i, at := range points {
		c.Points[fleet.Point(i).String()] = t.timeOrNull(at)
	}
	for i, name := range fleet.StatusNames {
		c.Statuses[name] = nil
		if length, known := points.Duration(fleet.Point(i), now, a.Source); known {
			c.Statuses[name] = new(length.Seconds())
		}
	}
	if a.Course != nil {
		c.Indexes = append(c.Indexes, a.Course.Indexes...)
		for _, reason := range a.Course.Reasons {
			c.Reasons = append(c.Reasons, fleet.ReasonEvent{Since: reason.Since.Format(t.Zone), Code: reason.Code, Message: reason.Message})
		}
	}
	return c
}

func hostsOf(a *fleet.Attempt) (first []Host, count int) {
	names, err := fleet.ExpandHosts(a.Nodes)
	if err != nil {
		return []Host{}, 0
	}
	indexes := indexesByHost(a)
	first = []Host{}
	for _, name := range names[:min(len(names), mostHosts)] {
		first = append(first, Host{Node: name, Indexes: append([]int{}, indexes.on(name)...)})
	}
	return first, len(names)
}
