package ledger

import "github.com/gputally/gputally/internal/model/fleet"

// JobList is the jobs behind a statement, dearest first. Its JSON is public.
type JobList struct {
	Zone     string          `json:"zone"`
	Currency *string         `json:"currency"`
	Jobs     []JobDetail     `json:"jobs"`
	JobCount int             `json:"job_count" doc:"Before offset and limit."`
	Warnings []string        `json:"warnings"`
	Problems []fleet.Problem `json:"problems"`
}

// JobDetail is one job. Its figures cover the window; its attempts are whole.
type JobDetail struct {
	JobName
	GPUSeconds          string          `json:"gpu_seconds"`
	Cost                *string         `json:"cost"`
	CostPrecise         *string         `json:"cost_precise"`
	UnpricedGPUSeconds  string          `json:"unpriced_gpu_seconds"`
	EstimatedGPUSeconds string          `json:"estimated_gpu_seconds"`
	Attempts            []AttemptDetail `json:"attempts"`
}

// AttemptDetail is one run of a job, or one of its pods.
type AttemptDetail struct {
	ID          string              `json:"id" doc:"As people write it: for a pod, NAMESPACE/NAME."`
	RawID       string              `json:"raw_id"`
	Unpriced    *string             `json:"unpriced" doc:"What is wrong with its record, if that is why it has no price."`
	Status      string              `json:"status" enum:"open,estimated,final"`
	State       *string             `json:"state"`
	Namespace   *string             `json:"namespace"`
	Queue       *string             `json:"queue"`
	Pool        *string             `json:"pool"`
	QoS         *string             `json:"qos"`
	Nodes       *string             `json:"nodes"`
	GPUs        []fleet.DeviceEvent `json:"gpus"`
	Submit      *string             `json:"submit"`
	Eligible    *string             `json:"eligible" doc:"When its dependencies and holds let it start."`
	Start       *string             `json:"start"`
	End         *string             `json:"end"`
	HeldSeconds string              `json:"held_seconds"`
}

// ListJobs lists the jobs that held GPUs in the window of q, or were submitted
// in it and never got them. It ignores q.By.
func ListJobs(f *fleet.Fleet, q Query) (*JobList, error) {
	q.By, q.Usage, q.Unallocated = []Key{Job}, nil, false
	t := newTally(f, q)
	t.listQueued = true
	s, cells, err := t.draw()
	if err != nil {
		return nil, err
	}
	list := &JobList{
		Zone: s.Zone, Currency: s.Currency, Jobs: make([]JobDetail, len(cells)), JobCount: s.LineCount,
		Warnings: s.Warnings, Problems: s.Problems,
	}
	for i, line := range s.Lines {
		list.Jobs[i] = JobDetail{*line.Job, line.GPUSeconds, line.Cost, line.CostPrecise, line.UnpricedGPUSeconds, line.EstimatedGPUSeconds, nil}
		for _, a := range cells[i].attempts {
			if a.Ticket() && a != fleet.Current(cells[i].attempts) {
				continue // its pods have taken over
			}
			list.Jobs[i].Attempts = append(list.Jobs[i].Attempts, t.attemptDetail(a))
		}
	}
	return list, nil
}

func (t *tally) attemptDetail(a *fleet.Attempt) AttemptDetail {
	detail := AttemptDetail{
		ID: a.Label(), RawID: a.ID, Unpriced: orNull(a.Unpriced),
		Status: a.Status.String(), State: orNull(a.State), Namespace: orNull(a.Namespace),
		Queue: orNull(a.Queue), Pool: orNull(a.Pool), QoS: orNull(a.QoS), Nodes: orNull(a.Nodes),
		GPUs:   fleet.DeviceEvents(a.Devices),
		Submit: t.timeOrNull(a.Submit), Eligible: t.timeOrNull(a.QueuedFrom()), Start: t.timeOrNull(a.Start), End: t.timeOrNull(a.End), HeldSeconds: "0",
	}
	if a.Start.Known() {
		detail.HeldSeconds = t.held(a).Length().Seconds()
	}
	return detail
}
