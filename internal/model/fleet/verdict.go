package fleet

// VerdictEvent is how a training run, which is the event's id, was judged. One is
// recorded whenever the verdict changes, and when the run ends.
type VerdictEvent struct {
	Verdict    string `json:"verdict"`
	Attempt    int64  `json:"attempt,omitempty"`
	Job        string `json:"job,omitempty"`
	Culprits   []int  `json:"culprits,omitempty"`
	Summary    string `json:"summary,omitempty"`
	Since      string `json:"since,omitempty" doc:"RFC 3339."`
	GPUSeconds string `json:"gpu_seconds,omitempty" doc:"That it had cost by then."`
	Finished   bool   `json:"finished,omitempty"`
}

// Verdict is a VerdictEvent that was checked.
type Verdict struct {
	VerdictEvent
	Cluster, Run string
	Observed     Time
}

// Event returns v in its wire form.
func (v *Verdict) Event() Event {
	return Event{Kind: KindVerdict, Cluster: v.Cluster, ID: v.Run, Observed: wireTime(v.Observed), Verdict: &v.VerdictEvent}
}

func (f *fields) verdict(e Event) Verdict {
	v := Verdict{*e.Verdict, e.Cluster, e.ID, f.time("observed", e.Observed)}
	f.check(v.Observed.Known() && v.Verdict != "", "a verdict needs its name, and observed")
	f.time("since", v.Since)
	f.number("gpu_seconds", v.GPUSeconds, 3, 0, 1<<62)
	return v
}
