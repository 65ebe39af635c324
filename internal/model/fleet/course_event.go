package fleet

import (
	"cmp"
	"slices"
)

// CourseEvent is a Course.
type CourseEvent struct {
	Group     *JobGroup      `json:"group,omitempty" doc:"Attempts with one group are one job."`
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

// ReasonEvent is a Reason.
type ReasonEvent struct {
	Since   string `json:"since"`
	Code    string `json:"code"`
	Message string `json:"message,omitempty"`
}

// CrashesEvent is a Crashes.
type CrashesEvent struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Count int    `json:"count" minimum:"1"`
}

func (c *Course) event() *CourseEvent {
	if c == nil {
		return nil
	}
	e := &CourseEvent{
		Received: wireTime(c.Early[Received]), Stored: wireTime(c.Early[Stored]), Enqueued: wireTime(c.Early[Enqueued]),
		Dequeued: wireTime(c.Early[Dequeued]), Submitted: wireTime(c.Early[Submitted]),
		Indexes: c.Indexes, Tasks: c.Tasks, Live: c.Live, Ticket: c.Ticket,
	}
	if c.Group.ID != "" {
		e.Group = &c.Group
	}
	if c.Paused > 0 {
		e.Paused = c.Paused.Seconds()
	}
	for _, reason := range c.Reasons {
		e.Reasons = append(e.Reasons, ReasonEvent{wireTime(reason.Since), reason.Code, reason.Message})
	}
	for _, series := range c.Crashes {
		e.Crashes = append(e.Crashes, CrashesEvent{wireTime(series.From), wireTime(series.To), series.Count})
	}
	return e
}

func (f *fields) course(e *CourseEvent) *Course {
	if e == nil {
		return nil
	}
	c := &Course{
		Group: *cmp.Or(e.Group, new(JobGroup)), Indexes: e.Indexes, Tasks: e.Tasks, Live: e.Live, Ticket: e.Ticket,
		Paused: Millis(f.number("paused_seconds", e.Paused, 3, 0, int64(MaxMillis))),
		Early: [...]Time{
			f.time("received", e.Received), f.time("stored", e.Stored), f.time("enqueued", e.Enqueued),
			f.time("dequeued", e.Dequeued), f.time("submitted", e.Submitted),
		},
	}
	for _, reason := range e.Reasons {
		f.check(reason.Since != "" && reason.Code != "", "reasons: each needs a since and a code")
		c.Reasons = append(c.Reasons, Reason{f.time("reasons: since", reason.Since), reason.Code, reason.Message})
	}
	for _, series := range e.Crashes {
		f.check(series.From != "" && series.To != "", "crashes: each needs a from and a to")
		c.Crashes = append(c.Crashes, Crashes{Span{f.time("crashes: from", series.From), f.time("crashes: to", series.To)}, series.Count})
	}
	slices.SortStableFunc(c.Reasons, func(a, b Reason) int { return cmp.Compare(a.Since, b.Since) })
	return c
}
