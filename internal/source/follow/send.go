package follow

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	batchSize       = 500
	maxFutureEvents = 10_000
	maxWarnings     = 20
	maxErrorBytes   = 500
)

// Flush sends all that was put. After an error, the next call sends it all again. An event that is dated in the
// future waits for its time, without holding up the others.
func (l *Log) Flush(ctx context.Context) error {
	var batch, future []fleet.Event
	var interner fleet.Interner
	for event := range l.pendingEvents() {
		err := checkEvent(event, &interner, l.Time())
		switch {
		case err == nil:
			batch = append(batch, event)
		case errors.As(err, new(fleet.FutureError)) && len(future) < maxFutureEvents:
			future = append(future, event)
		default:
			logImpossible(l.Log, event, err)
		}
		if len(batch) == batchSize {
			if err := l.Link.Send(ctx, batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	if len(batch) > 0 {
		if err := l.Link.Send(ctx, batch); err != nil {
			return err
		}
	}
	l.unsent = fleet.Records{}
	l.futureEvents = future
	l.expireClosed()
	return nil
}

// pendingEvents yields the events that were held back, and then those of the unsent records.
func (l *Log) pendingEvents() iter.Seq[fleet.Event] {
	return func(yield func(fleet.Event) bool) {
		for _, event := range l.futureEvents {
			if !yield(event) {
				return
			}
		}
		l.unsent.Events(yield)
	}
}

// checkEvent returns the error with which a server would refuse an event that arrived at a given time.
func checkEvent(event fleet.Event, interner *fleet.Interner, arrival fleet.Time) error {
	return new(fleet.Records).AddIfNotFuture(event, interner, arrival)
}

func logImpossible(log *slog.Logger, event fleet.Event, err error) {
	log.Error("a record cannot be true, and is left out", "cluster", event.Cluster, "id", event.ID, "error", err)
}

// WithoutImpossible leaves out the events that a server would still refuse tomorrow, so that they do not hold up
// the events behind them.
func WithoutImpossible(events []fleet.Event, now fleet.Time, log *slog.Logger) []fleet.Event {
	var interner fleet.Interner
	possible := make([]fleet.Event, 0, len(events))
	for _, event := range events {
		if err := checkEvent(event, &interner, now.Add(fleet.Day)); err != nil {
			logImpossible(log, event, err)
			continue
		}
		possible = append(possible, event)
	}
	return possible
}

// Report flushes the log, and then sends the cluster's feed. The feed says that the records are complete up to
// seen or, if failure is not nil, why the scheduler cannot be followed.
func (l *Log) Report(ctx context.Context, seen fleet.Time, failure error, warnings []string) {
	feed, err := l.sendFeed(ctx, seen, failure, warnings)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		l.Log.Error("what was seen cannot be kept; it is tried again", "cluster", l.Cluster, "error", err)
		return
	}
	l.logChanges(feed, failure)
	l.feed = feed
}

func (l *Log) sendFeed(ctx context.Context, seen fleet.Time, failure error, warnings []string) (fleet.Feed, error) {
	if err := l.Flush(ctx); err != nil {
		return fleet.Feed{}, err
	}
	feed := l.feed
	if failure == nil {
		feed.Error = ""
		feed.Seen = max(feed.Seen, seen)
	} else {
		text := failure.Error()
		feed.Error = strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "")
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(warnings)))
	feed.Warnings = distinct[:min(len(distinct), maxWarnings)]
	if len(l.futureEvents) > 0 {
		example := l.futureEvents[0]
		feed.Warnings = append(feed.Warnings, fmt.Sprintf(
			"the bill may be low: records that are dated in the future, such as %s %.80s, wait for their time; "+
				"check the nodes' clocks.", example.Kind, example.ID))
	}
	return feed, l.Link.Send(ctx, []fleet.Event{feed.Event()})
}

// logChanges logs how a feed differs from the last one, so that a lasting failure or warning is logged once.
func (l *Log) logChanges(feed fleet.Feed, failure error) {
	isUpToDate := func(f fleet.Feed) bool { return f.Error == "" && f.Seen.Known() }
	switch {
	case feed.Error != "" && l.feed.Error == "":
		l.Log.Warn("the scheduler cannot be followed; it is tried again", "cluster", l.Cluster, "error", failure)
	case isUpToDate(feed) && !isUpToDate(l.feed):
		l.Log.Info("the records are up to date", "cluster", l.Cluster)
	}
	for _, warning := range feed.Warnings {
		if !slices.Contains(l.feed.Warnings, warning) {
			l.Log.Warn(warning, "cluster", l.Cluster)
		}
	}
}
