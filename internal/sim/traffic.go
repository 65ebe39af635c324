package sim

import (
	"encoding/json"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// The routes that a fleet sends to.
const (
	EventsRoute  = "/api/v1/events"
	SamplesRoute = "/api/v2/write?precision=ms"
	StepsRoute   = "/api/v1/steps"
)

// Traffic is all that a fleet's follower, agents and training runs send about a span.
type Traffic struct {
	// Events end with the follower's word that they are complete.
	Events []fleet.Event
	// Samples has the Influx lines of each node, and Logs those of all jobs.
	Samples [][]byte
	Logs    []byte
	// Steps has the lines of each run.
	Steps [][]byte
}

// Traffic returns that of a span, with a sample of each GPU for each period.
func (f *Fleet) Traffic(span fleet.Span, period fleet.Millis) Traffic {
	t := f.schedulers(span, period)
	t.Samples = f.agents(span, period)
	return t
}

// about returns the attempts of which there may be news in a span.
func (f *Fleet) about(span fleet.Span) []*attempt {
	f.plan(span.To)
	return slices.DeleteFunc(slices.Clone(f.attempts), func(a *attempt) bool { return a.submit >= span.To || a.lastNews() < span.From })
}

func (a *attempt) lastNews() fleet.Time {
	if a.end == fleet.Forever {
		return fleet.Forever
	}
	return max(a.end.Add(lastWordsAfter), a.repaired)
}

// schedulers returns all but the samples.
func (f *Fleet) schedulers(span fleet.Span, period fleet.Millis) (t Traffic) {
	attempts, feed := f.about(span), fleet.Feed{Cluster: Cluster, Scheduler: "slurm", Seen: span.To - 1, Period: max(period, fleet.Minute)}
	t.Events = append(f.events(attempts, span), feed.Event())
	for _, a := range attempts {
		if a.start >= span.To {
			continue
		}
		t.Logs = append(t.Logs, a.logs(span)...)
		if a.course.usual > 0 && a.end >= span.From {
			t.Steps = append(t.Steps, f.steps(a, span, period))
		}
	}
	return t
}

func (f *Fleet) agents(span fleet.Span, period fleet.Millis) (samples [][]byte) {
	attempts := f.about(span)
	for _, p := range f.pools {
		for _, n := range p.nodes {
			if p.hasPods {
				samples = append(samples, exporterSamples(n, attempts, span, period))
				continue
			}
			heard := span
			if n == f.mute && span.From < f.Showcase.Add(showcaseLead) {
				heard.To = min(span.To, f.Showcase.Add(-shownFor))
			}
			samples = append(samples, f.samples(n, attempts, heard, period))
		}
	}
	return samples
}

// Forget frees what is over before a time. The truth and the traffic of that time go with it.
func (f *Fleet) Forget(before fleet.Time) {
	f.attempts = slices.DeleteFunc(f.attempts, func(a *attempt) bool { return a.lastNews() < before })
	f.outages = slices.DeleteFunc(f.outages, func(o outage) bool { return o.To < before })
}

// EventsBody is what EventsRoute takes.
func EventsBody(events []fleet.Event) []byte {
	body, _ := json.Marshal(map[string][]fleet.Event{"events": events}) // plain values
	return body
}
