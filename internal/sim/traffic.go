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
	// Events end with a feed event, by which the follower says that they are complete.
	Events []fleet.Event
	// Samples has the Influx lines of each node, and Logs has those of all jobs.
	Samples [][]byte
	Logs    []byte
	// Steps has the lines of each run.
	Steps [][]byte
}

// Traffic returns what is sent about a span, with a sample of each GPU in each period.
func (f *Fleet) Traffic(span fleet.Span, period fleet.Millis) Traffic {
	traffic := f.jobTraffic(span, period)
	traffic.Samples = f.samples(span, period)
	return traffic
}

// attemptsIn runs the scheduler through a span, and returns the attempts that may send something in it.
func (f *Fleet) attemptsIn(span fleet.Span) []*attempt {
	f.scheduleUntil(span.To)
	return slices.DeleteFunc(slices.Clone(f.attempts), func(a *attempt) bool {
		return a.submit >= span.To || a.lastTraffic() < span.From
	})
}

// lastTraffic returns when the last event or log line about an attempt is sent.
func (a *attempt) lastTraffic() fleet.Time {
	if a.end == fleet.Forever {
		return fleet.Forever
	}
	return max(a.end.Add(lastLogDelay), a.repaired)
}

// jobTraffic returns all traffic but the samples.
func (f *Fleet) jobTraffic(span fleet.Span, period fleet.Millis) Traffic {
	attempts := f.attemptsIn(span)
	feed := fleet.Feed{
		Cluster:   Cluster,
		Scheduler: "slurm",
		Seen:      span.To - 1,
		Period:    max(period, fleet.Minute),
	}
	traffic := Traffic{
		Events: append(f.events(attempts, span), feed.Event()),
		Logs:   logsOf(attempts, span),
	}
	for _, a := range attempts {
		if a.start < span.To && a.end >= span.From && a.reportsSteps() {
			traffic.Steps = append(traffic.Steps, f.stepLines(a, span, period))
		}
	}
	return traffic
}

// Forget frees the attempts and outages that are over before a time. The fleet can then no longer
// give the truth or the traffic of earlier times.
func (f *Fleet) Forget(before fleet.Time) {
	f.attempts = slices.DeleteFunc(f.attempts, func(a *attempt) bool { return a.lastTraffic() < before })
	f.outages = slices.DeleteFunc(f.outages, func(o outage) bool { return o.To < before })
}

// EventsBody returns the body of a request to EventsRoute.
func EventsBody(events []fleet.Event) []byte {
	body, _ := json.Marshal(map[string][]fleet.Event{"events": events}) // Plain values cannot fail.
	return body
}
