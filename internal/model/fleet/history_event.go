package fleet

import (
	"cmp"
	"slices"
)

// CourseEvent is the wire form of an attempt's scheduling history. Times are RFC 3339.
type CourseEvent struct {
	Group     *JobGroup      `json:"group,omitempty" doc:"Attempts with the same group are one job."`
	Received  string         `json:"received,omitempty" doc:"T1."`
	Stored    string         `json:"stored,omitempty" doc:"T2."`
	Enqueued  string         `json:"enqueued,omitempty" doc:"T3."`
	Dequeued  string         `json:"dequeued,omitempty" doc:"T4."`
	Submitted string         `json:"submitted,omitempty" doc:"T5."`
	Reasons   []ReasonEvent  `json:"reasons,omitempty" maxItems:"20" doc:"Why it waited."`
	Crashes   []CrashesEvent `json:"crashes,omitempty" maxItems:"20" doc:"When its containers kept failing."`
	Indexes   []Indexes      `json:"gpu_indexes,omitempty"`
	Paused    string         `json:"paused_seconds,omitempty" doc:"How long a running attempt has been suspended."`
	Tasks     int            `json:"tasks,omitempty" minimum:"0" maximum:"10000000" doc:"How many jobs a queued array stands for."`
	Live      bool           `json:"live,omitempty" doc:"It lasts at least until its cluster's feed was last seen."`
	Ticket    bool           `json:"ticket,omitempty" doc:"It is only the job's place in a queue."`
}

// ReasonEvent is the wire form of a wait reason.
type ReasonEvent struct {
	Since   string `json:"since"`
	Code    string `json:"code"`
	Message string `json:"message,omitempty"`
}

// CrashesEvent is the wire form of a crash loop.
type CrashesEvent struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Count int    `json:"count" minimum:"1"`
}

func historyEvent(history *SchedulingHistory) *CourseEvent {
	if history == nil {
		return nil
	}
	e := &CourseEvent{
		Received:  wireTime(history.EarlyPoints[Received]),
		Stored:    wireTime(history.EarlyPoints[Stored]),
		Enqueued:  wireTime(history.EarlyPoints[Enqueued]),
		Dequeued:  wireTime(history.EarlyPoints[Dequeued]),
		Submitted: wireTime(history.EarlyPoints[Submitted]),
		Indexes:   history.Indexes,
		Tasks:     history.Tasks,
		Live:      history.Live,
		Ticket:    history.IsQueuePlaceholder,
	}
	if history.Group.ID != "" {
		e.Group = &history.Group
	}
	if history.Paused > 0 {
		e.Paused = history.Paused.Seconds()
	}
	for _, reason := range history.WaitReasons {
		e.Reasons = append(e.Reasons, ReasonEvent{
			Since:   wireTime(reason.Since),
			Code:    reason.Code,
			Message: reason.Message,
		})
	}
	for _, loop := range history.CrashLoops {
		e.Crashes = append(e.Crashes, CrashesEvent{
			From:  wireTime(loop.From),
			To:    wireTime(loop.To),
			Count: loop.Count,
		})
	}
	return e
}

func (p *eventParser) history(e *CourseEvent) *SchedulingHistory {
	if e == nil {
		return nil
	}
	history := &SchedulingHistory{
		Indexes:            e.Indexes,
		Tasks:              e.Tasks,
		Live:               e.Live,
		IsQueuePlaceholder: e.Ticket,
		Paused:             p.duration("paused_seconds", e.Paused, 0),
		EarlyPoints: [...]Time{
			Received:  p.time("received", e.Received),
			Stored:    p.time("stored", e.Stored),
			Enqueued:  p.time("enqueued", e.Enqueued),
			Dequeued:  p.time("dequeued", e.Dequeued),
			Submitted: p.time("submitted", e.Submitted),
		},
	}
	if e.Group != nil {
		history.Group = *e.Group
	}
	for _, reason := range e.Reasons {
		p.require(reason.Since != "" && reason.Code != "", "reasons: each needs a since and a code")
		history.WaitReasons = append(history.WaitReasons, WaitReason{
			Since:   p.time("reasons: since", reason.Since),
			Code:    reason.Code,
			Message: reason.Message,
		})
	}
	slices.SortStableFunc(history.WaitReasons, func(a, b WaitReason) int { return cmp.Compare(a.Since, b.Since) })
	for _, loop := range e.Crashes {
		p.require(loop.From != "" && loop.To != "", "crashes: each needs a from and a to")
		span := Span{p.time("crashes: from", loop.From), p.time("crashes: to", loop.To)}
		history.CrashLoops = append(history.CrashLoops, CrashLoop{span, loop.Count})
	}
	return history
}
