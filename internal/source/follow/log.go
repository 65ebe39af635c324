// Package follow holds what followers of live schedulers share: it turns what they
// see into events, and says up to when those are complete. All that a follower must
// remember is in the books, so one can move or lose its disk.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Link is the way to the books.
type Link interface {
	// Resume returns a cluster's live attempts, the latest version of its nodes, its
	// queues and its feed, with all that was ever sent taken into account.
	Resume(ctx context.Context, cluster string) (fleet.Records, error)
	// Send returns once the events are safe. They reach the books in order.
	Send(ctx context.Context, events []fleet.Event) error
}

// Options are those of any follower.
type Options struct {
	Cluster string
	Period  time.Duration
	Link    Link
	Log     *slog.Logger
	Now     func() time.Time
}

// Key tells the attempts of one id apart.
type Key struct {
	ID     string
	Submit fleet.Time
}

// KeyOf returns the key of a.
func KeyOf(a *fleet.Attempt) Key { return Key{a.ID, a.Submit} }

// Log is one cluster as its follower last reported it. It is not safe for concurrent use.
type Log struct {
	Options
	feed  fleet.Feed
	open  map[Key]*fleet.Attempt
	nodes map[string]*fleet.Node
	// closed are attempts that were lately put as over, in this period of keeping and the last.
	closed [2]map[Key]*fleet.Attempt
	turned fleet.Time
	queues map[[2]string]fleet.Queue // by kind and name
	unsent fleet.Records
	// early are events that tell of a time which has not come, as a node with a wrong clock makes them.
	early []fleet.Event
}

const retryPause = time.Second

// Open waits until the books answer. It fails only if ctx ends, or if the cluster's
// name is taken by another kind of scheduler.
func Open(ctx context.Context, options Options, scheduler string) (*Log, error) {
	records, err := options.Link.Resume(ctx, options.Cluster)
	if err != nil {
		options.Log.Warn("waiting for the server, to learn where to go on from", "cluster", options.Cluster, "error", err)
	}
	for err != nil {
		if !Sleep(ctx, retryPause) {
			return nil, ctx.Err()
		}
		records, err = options.Link.Resume(ctx, options.Cluster)
	}
	l := &Log{
		Options: options, open: map[Key]*fleet.Attempt{}, nodes: map[string]*fleet.Node{}, queues: map[[2]string]fleet.Queue{},
		closed: [2]map[Key]*fleet.Attempt{{}, {}}, turned: fleet.At(options.Now()),
		feed: fleet.Feed{Cluster: options.Cluster, Scheduler: scheduler, Seen: fleet.NoTime, Period: fleet.Millis(options.Period.Milliseconds())},
	}
	for _, feed := range records.Feeds {
		if l.feed.Seen = feed.Seen; feed.Scheduler != scheduler {
			return nil, fmt.Errorf("the server knows %s as a %s cluster; give this one another name", options.Cluster, feed.Scheduler)
		}
	}
	for _, a := range records.Attempts {
		l.open[KeyOf(a)] = a
	}
	for _, node := range records.Nodes {
		l.nodes[node.Name] = &node
	}
	for _, queue := range records.Queues {
		l.queues[[2]string{queue.Kind, queue.Name}] = queue
	}
	return l, nil
}

// Sleep reports whether it slept to the end.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Time is now.
func (l *Log) Time() fleet.Time { return fleet.At(l.Now()) }

// Seen is up to when the reports are complete, or NoTime.
func (l *Log) Seen() fleet.Time { return l.feed.Seen }

// Previous returns the version that was last put, or nil.
func (l *Log) Previous(key Key) *fleet.Attempt {
	return cmp.Or(l.open[key], l.closed[0][key], l.closed[1][key])
}

// Live yields the attempts that are not over. Some may be put meanwhile.
func (l *Log) Live() iter.Seq[*fleet.Attempt] { return maps.Values(l.open) }

// Put reports a version, if it is news. It takes over a and its Course, and needs
// a.Cluster to be the log's.
func (l *Log) Put(a *fleet.Attempt) {
	key := KeyOf(a)
	previous := l.Previous(key)
	a.Course.Live = a.Status == fleet.Open
	switch {
	case previous != nil:
		if a.Observed = previous.Observed; a.Status < previous.Status || reflect.DeepEqual(a, previous) {
			if previous.Status != fleet.Open {
				l.closed[0][key] = previous
			}
			return
		}
		a.Observed = max(l.Time(), previous.Observed+1, a.Latest()+1)
	case a.Status == fleet.Open:
		a.Observed = max(l.Time(), a.Latest())
	default:
		// The books may have a version of it that knew more, which must win.
		a.Observed = a.Latest()
	}
	if a.Status == fleet.Open {
		l.open[key] = a
	} else {
		l.closed[0][key] = a
		delete(l.open, key)
	}
	l.unsent.Attempts = append(l.unsent.Attempts, a)
}

// Forget drops the attempts that ended before an instant, which are not to be put again.
func (l *Log) Forget(before fleet.Time) {
	for _, closed := range l.closed {
		maps.DeleteFunc(closed, func(_ Key, a *fleet.Attempt) bool { return a.Latest() < before })
	}
}

// Lose closes an attempt that is gone at the last time that it was seen.
func (l *Log) Lose(open *fleet.Attempt, seen fleet.Time) {
	a, course, class := *open, *open.Course, *open.Class
	a.Course, a.Class, class.State = &course, &class, fleet.Vanished
	if a.Status, a.End = fleet.Estimated, max(seen, open.Observed, open.Latest()); course.Paused > 0 {
		a.Elapsed, course.Paused = max(0, a.End.Sub(a.Start)-course.Paused), 0
	}
	l.Put(&a)
}

// Retire ends all that the cluster has where it was last seen.
func (l *Log) Retire(ctx context.Context) error {
	for a := range l.Live() {
		l.Lose(a, l.Seen())
	}
	for name := range l.Nodes() {
		l.RemoveNode(name, l.Seen(), true)
	}
	for key := range l.queues {
		l.PutQueues(key[0], nil)
	}
	return l.Flush(ctx)
}

// PutQueues reports all the queues of a kind, so that those it lacks are gone.
func (l *Log) PutQueues(kind string, queues map[string]fleet.QueueEvent) {
	put := func(name string, facts fleet.QueueEvent) {
		key := [2]string{kind, name}
		previous, known := l.queues[key]
		if facts.Kind = kind; !known || fmt.Sprint(previous.QueueEvent) != fmt.Sprint(facts) {
			l.queues[key] = fleet.Queue{QueueEvent: facts, Cluster: l.Cluster, Name: name, Observed: max(l.Time(), previous.Observed+1)}
			l.unsent.Queues = append(l.unsent.Queues, l.queues[key])
		}
	}
	for key := range l.queues {
		if _, there := queues[key[1]]; key[0] == kind && !there {
			put(key[1], fleet.QueueEvent{Removed: true})
		}
	}
	for name, facts := range queues {
		put(name, facts)
	}
}

const (
	batchSize = 500
	mostEarly = 10_000
	// keepClosed is over the overlap of any poll.
	keepClosed = 30 * fleet.Minute
)

// Flush sends what was put. After an error, the next one sends it again. An event of the future waits
// for its time, and holds up no other.
func (l *Log) Flush(ctx context.Context) error {
	var batch, early []fleet.Event
	var shared fleet.Interner
	send := func() error {
		full := batch
		batch = nil
		if len(full) == 0 {
			return nil
		}
		return l.Link.Send(ctx, full)
	}
	for _, events := range []iter.Seq[fleet.Event]{slices.Values(l.early), l.unsent.Events} {
		for event := range events {
			switch err := new(fleet.Records).AddArrived(event, &shared, l.Time()); {
			case err == nil:
				batch = append(batch, event)
			case errors.As(err, new(fleet.FutureError)) && len(early) < mostEarly:
				early = append(early, event)
			default:
				l.Log.Error("a record cannot be true, and is left out", "cluster", event.Cluster, "id", event.ID, "error", err)
			}
			if len(batch) < batchSize {
				continue
			}
			if err := send(); err != nil {
				return err
			}
		}
	}
	if err := send(); err != nil {
		return err
	}
	l.unsent = fleet.Records{}
	l.early = early
	if l.Time().Sub(l.turned) > keepClosed {
		l.closed = [2]map[Key]*fleet.Attempt{{}, l.closed[0]}
		l.turned = l.Time()
	}
	return nil
}

// WithoutImpossible leaves out the events that a server would refuse today and tomorrow alike, so
// that they do not hold up those behind them.
func WithoutImpossible(events []fleet.Event, now fleet.Time, log *slog.Logger) []fleet.Event {
	var shared fleet.Interner
	possible := make([]fleet.Event, 0, len(events))
	for _, event := range events {
		if err := new(fleet.Records).AddArrived(event, &shared, now.Add(fleet.Day)); err != nil {
			log.Error("a record cannot be true, and is left out", "cluster", event.Cluster, "id", event.ID, "error", err)
			continue
		}
		possible = append(possible, event)
	}
	return possible
}

const maxWarnings = 20

// Report flushes, and says that all is known up to seen or, given a failure, why not.
func (l *Log) Report(ctx context.Context, seen fleet.Time, failure error, warnings []string) {
	feed := l.feed
	feed.Error, feed.Warnings = "", slices.Compact(slices.Sorted(slices.Values(warnings)))
	if feed.Warnings = feed.Warnings[:min(len(feed.Warnings), maxWarnings)]; failure != nil {
		text := failure.Error()
		feed.Error = strings.ToValidUTF8(text[:min(len(text), 500)], "")
	} else {
		feed.Seen = max(feed.Seen, seen)
	}
	err := l.Flush(ctx)
	if len(l.early) > 0 {
		feed.Warnings = append(feed.Warnings, fmt.Sprintf("the bill may be low: records that are dated in the future, such as %s %.80s, wait for their time; check the nodes' clocks.", l.early[0].Kind, l.early[0].ID))
	}
	if err == nil {
		err = l.Link.Send(ctx, []fleet.Event{feed.Event()})
	}
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		l.Log.Error("what was seen cannot be kept; it is tried again", "cluster", l.Cluster, "error", err)
		return
	case feed.Error != "" && l.feed.Error == "":
		l.Log.Warn("the scheduler cannot be followed; it is tried again", "cluster", l.Cluster, "error", failure)
	case feed.Error == "" && feed.Seen.Known() && (l.feed.Error != "" || !l.feed.Seen.Known()):
		l.Log.Info("the records are up to date", "cluster", l.Cluster)
	}
	for _, warning := range feed.Warnings {
		if !slices.Contains(l.feed.Warnings, warning) {
			l.Log.Warn(warning, "cluster", l.Cluster)
		}
	}
	l.feed = feed
}
