package fleet

import "slices"

// FeedEvent is a follower's word on its cluster, which is the event's id. Only the
// latest is kept.
type FeedEvent struct {
	Scheduler string   `json:"scheduler" doc:"Such as kubernetes or slurm."`
	Seen      string   `json:"seen,omitempty" doc:"Up to when the events before this one are complete (RFC 3339)."`
	Period    string   `json:"period_seconds" doc:"How often it reports."`
	Error     string   `json:"error,omitempty" doc:"Why the scheduler cannot be followed now."`
	Warnings  []string `json:"warnings,omitempty" maxItems:"50" doc:"What it cannot see, or does not understand."`
}

// Feed says how fresh a followed cluster's records are.
type Feed struct {
	Cluster, Scheduler string
	Seen               Time
	Period             Millis
	Error              string
	Warnings           []string
	// Stale is set by WithFeeds.
	Stale bool
}

// Event returns f in its wire form.
func (f *Feed) Event() Event {
	return Event{Kind: KindFeed, ID: f.Cluster, Feed: &FeedEvent{f.Scheduler, wireTime(f.Seen), f.Period.Seconds(), f.Error, f.Warnings}}
}

func (f *fields) feed(e Event) Feed {
	return Feed{
		Cluster: e.ID, Scheduler: e.Feed.Scheduler, Seen: f.time("seen", e.Feed.Seen), Error: e.Feed.Error, Warnings: e.Feed.Warnings,
		Period: Millis(f.number("period_seconds", e.Feed.Period, 3, int64(Minute), int64(Day))),
	}
}

// feedGrace allows for a slow answer, and for the way to the server.
const feedGrace = 10 * Second

// WithFeeds returns f as it stands at now, with its clusters followed by feeds.
func (f *Fleet) WithFeeds(feeds []Feed, now Time) *Fleet {
	fed := *f
	fed.Feeds = slices.Clone(feeds)
	for i := range fed.Feeds {
		feed := &fed.Feeds[i]
		feed.Stale = feed.Error != "" || feed.Seen < now.Add(-3*feed.Period-feedGrace)
		if fed.Extent.From != Forever {
			fed.Extent.To = max(fed.Extent.To, feed.Seen)
		}
	}
	return &fed
}

// FeedOf returns that of a cluster, or nil.
func (f *Fleet) FeedOf(cluster string) *Feed {
	for i := range f.Feeds {
		if f.Feeds[i].Cluster == cluster {
			return &f.Feeds[i]
		}
	}
	return nil
}

// Held is a.Held, except that an open-ended attempt lasts for as long as its
// follower has seen it, and at least up to until, which may be NoTime.
func (f *Fleet) Held(a *Attempt, until Time) Span {
	span := a.Held()
	if !a.OpenEnded() {
		return span
	}
	if a.Live() {
		if feed := f.FeedOf(a.Cluster); feed != nil {
			until = max(until, feed.Seen)
		}
	}
	if until.Known() {
		span.To = max(span.To, until.Add(-a.Paused()))
	}
	return span
}
