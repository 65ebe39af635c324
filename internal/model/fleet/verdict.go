package fleet

// VerdictEvent records the diagnosis of a training run, such as that it has a straggler. The event's id is the
// name of the run. One is recorded whenever the verdict changes, and when the run ends.
type VerdictEvent struct {
	Verdict    string `json:"verdict"`
	Attempt    int64  `json:"attempt,omitempty"`
	Job        string `json:"job,omitempty"`
	Culprits   []int  `json:"culprits,omitempty"`
	Summary    string `json:"summary,omitempty"`
	Since      string `json:"since,omitempty" doc:"RFC 3339."`
	GPUSeconds string `json:"gpu_seconds,omitempty" doc:"The GPU time that the problem had cost by then."`
	Finished   bool   `json:"finished,omitempty"`
}

// Verdict is a VerdictEvent that has been parsed and checked.
type Verdict struct {
	VerdictEvent
	Cluster, Run string
	Observed     Time
}

// Event returns v in its wire form.
func (v *Verdict) Event() Event {
	return Event{
		Kind:     KindVerdict,
		Cluster:  v.Cluster,
		ID:       v.Run,
		Observed: wireTime(v.Observed),
		Verdict:  &v.VerdictEvent,
	}
}

// maxVerdictGPUMillis only keeps the cost of a verdict from overflowing.
const maxVerdictGPUMillis = 1 << 62

func (p *eventParser) verdict(e Event) Verdict {
	v := Verdict{
		VerdictEvent: *e.Verdict,
		Cluster:      e.Cluster,
		Run:          e.ID,
		Observed:     p.time("observed", e.Observed),
	}
	p.require(v.Observed.Known() && v.Verdict != "", "a verdict needs its name, and observed")

	// These stay as text, and are parsed here only to check them.
	p.time("since", v.Since)
	p.decimal("gpu_seconds", v.GPUSeconds, secondPlaces, maxVerdictGPUMillis)
	return v
}
