package fleet

import "slices"

// Feed is the heartbeat of the follower that watches a cluster's scheduler. It says up to when that cluster's
// records are complete.
//
// It is why a running job costs no writes. If the follower reported job 42 as running at 09:00, and its feed was
// seen at 15:00, the job is known to have run until 15:00. If the follower then stops, so does the job's bill.
// Only the latest feed of each cluster is kept.
type Feed struct {
	Cluster   string
	Scheduler string
	Seen      Time   // up to when the follower's reports are complete
	Period    Millis // how often it reports
	Error     string // why it cannot follow the scheduler at the moment
	Warnings  []string
	// Stale is set by Fleet.WithFeeds if the follower has an error or has fallen silent.
	Stale bool
}

// FeedEvent is the wire form of a Feed. The event's id is the name of the cluster.
type FeedEvent struct {
	Scheduler string   `json:"scheduler" doc:"Such as kubernetes or slurm."`
	Seen      string   `json:"seen,omitempty" doc:"Up to when the events before this one are complete (RFC 3339)."`
	Period    string   `json:"period_seconds" doc:"How often it reports."`
	Error     string   `json:"error,omitempty" doc:"Why the scheduler cannot be followed now."`
	Warnings  []string `json:"warnings,omitempty" maxItems:"50" doc:"What it cannot see, or does not understand."`
}

// Event returns f in its wire form.
func (f *Feed) Event() Event {
	body := &FeedEvent{
		Scheduler: f.Scheduler,
		Seen:      wireTime(f.Seen),
		Period:    f.Period.Seconds(),
		Error:     f.Error,
		Warnings:  f.Warnings,
	}
	return Event{Kind: KindFeed, ID: f.Cluster, Feed: body}
}

const (
	defaultFeedPeriod = Minute
	maxFeedPeriod     = Day

	// A feed is stale once it has been silent for stalePeriods periods plus staleGrace. The grace allows for a
	// slow answer from the scheduler, and for the way to the server.
	stalePeriods = 3
	staleGrace   = 10 * Second
)

func (p *eventParser) feed(e Event) Feed {
	body := e.Feed
	feed := Feed{
		Cluster:   e.ID,
		Scheduler: body.Scheduler,
		Seen:      p.time("seen", body.Seen),
		Period:    defaultFeedPeriod,
		Error:     body.Error,
		Warnings:  body.Warnings,
	}
	if body.Period != "" {
		feed.Period = Millis(p.decimal("period_seconds", body.Period, secondPlaces, int64(maxFeedPeriod)))
	}
	return feed
}

func (f *Feed) isStaleAt(now Time) bool {
	allowedSilence := stalePeriods*f.Period + staleGrace
	return f.Error != "" || f.Seen < now.Add(-allowedSilence)
}

// WithFeeds returns a copy of f with the given feeds, as they stand at now. It is cheap, so a new heartbeat does not
// require the records to be settled again.
func (f *Fleet) WithFeeds(feeds []Feed, now Time) *Fleet {
	updated := *f
	updated.Feeds = slices.Clone(feeds)
	anyStarted := f.Extent.From != Forever
	for i := range updated.Feeds {
		feed := &updated.Feeds[i]
		feed.Stale = feed.isStaleAt(now)
		if anyStarted {
			updated.Extent.To = max(updated.Extent.To, feed.Seen)
		}
	}
	return &updated
}

// FeedOf returns the feed of a cluster, or nil if it has none.
func (f *Fleet) FeedOf(cluster string) *Feed {
	for i := range f.Feeds {
		if f.Feeds[i].Cluster == cluster {
			return &f.Feeds[i]
		}
	}
	return nil
}

// Held is like a.Held, except that it extends an open-ended attempt. If a follower tracks the attempt, it lasts
// until the follower's feed was seen. In any case it lasts until the given time, which may be NoTime.
func (f *Fleet) Held(a *Attempt, until Time) Span {
	held := a.Held()
	if !a.OpenEnded() {
		return held
	}
	if a.Live() {
		if feed := f.FeedOf(a.Cluster); feed != nil {
			until = max(until, feed.Seen)
		}
	}
	if until.Known() {
		held.To = max(held.To, until.Add(-a.Paused()))
	}
	return held
}
