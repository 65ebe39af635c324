package usagecache

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

const (
	// nodesAheadPerCore is how many nodes each core may load before they are visited.
	nodesAheadPerCore = 4
	// maxDaysPerRead bounds the uncondensed activity that is in memory at once.
	maxDaysPerRead = 32
)

// Source returns a usage.Source that reads through the cache, under ctx.
func (c *Cache) Source(ctx context.Context) usage.Source {
	return func(window fleet.Span, visit func(string, []*usage.Day)) error {
		return c.visitNodes(ctx, window, visit)
	}
}

// slot holds the days of one node from when they are loaded until they are visited. It is then
// used for another node, so that cached days are unpacked without allocating.
type slot struct {
	days   []*usage.Day
	loaded chan error
}

// visitNodes visits the nodes in order, while other cores load the ones that follow.
func (c *Cache) visitNodes(ctx context.Context, window fleet.Span, visit func(string, []*usage.Day)) error {
	keys, err := c.prepare(ctx, window)
	if err != nil {
		return err
	}

	var loaders sync.WaitGroup
	defer loaders.Wait()
	startLoading := func(s *slot, key string) {
		loaders.Go(func() { s.loaded <- c.load(ctx, s, key, window) })
	}
	slots := make([]*slot, min(len(keys), nodesAheadPerCore*runtime.GOMAXPROCS(0)))
	for i := range slots {
		slots[i] = &slot{loaded: make(chan error, 1)}
		startLoading(slots[i], keys[i])
	}

	for i, key := range keys {
		s := slots[i%len(slots)]
		if err := <-s.loaded; err != nil {
			return err
		}
		if len(s.days) > 0 {
			visit(key, s.days)
		}
		if next := i + len(slots); next < len(keys) {
			startLoading(s, keys[next])
		}
	}
	return nil
}

// nodeSnapshot is what the cache had of a node at one moment, for a run of days.
type nodeSnapshot struct {
	node     *node
	names    []string
	version  int
	firstDay fleet.Time
	cached   []usage.Packed // one for each day, and nil if it was not cached
}

func (c *Cache) snapshot(key string, window fleet.Span) nodeSnapshot {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	n := c.nodes[key]
	span := usage.WholeDays(window, n.extent)
	snapshot := nodeSnapshot{node: n, names: n.names, version: n.version, firstDay: span.From}
	for day := span.From; day < span.To; day = day.Add(fleet.Day) {
		snapshot.cached = append(snapshot.cached, n.days[day])
	}
	return snapshot
}

// gapAt returns the span of the uncached days that start at an index, and how many they are.
func (s *nodeSnapshot) gapAt(first int) (span fleet.Span, days int) {
	for first+days < len(s.cached) && s.cached[first+days] == nil && days < maxDaysPerRead {
		days++
	}
	from := s.firstDay.Add(fleet.Millis(first) * fleet.Day)
	return fleet.Span{From: from, To: from.Add(fleet.Millis(days) * fleet.Day)}, days
}

// load fills a slot with the days of a node: from the cache, or else from the books.
func (c *Cache) load(ctx context.Context, s *slot, key string, window fleet.Span) error {
	snapshot := c.snapshot(key, window)
	count := len(snapshot.cached)
	s.days = slices.Grow(s.days[:0], count)[:count]

	for i := 0; i < count; {
		if packed := snapshot.cached[i]; packed != nil {
			if s.days[i] == nil {
				s.days[i] = new(usage.Day)
			}
			packed.Unpack(s.days[i])
			i++
			continue
		}

		gap, gapDays := snapshot.gapAt(i)
		devices, err := c.readActivity(ctx, snapshot.names, c.withMargin(gap))
		if err != nil {
			return err
		}
		now := c.Now()
		days := usage.Condense(c.Rules, devices, gap, now)
		copy(s.days[i:], days)
		c.put(snapshot.node, snapshot.version, c.finalDays(days, devices, now))
		i += gapDays
	}
	return nil
}

// readActivity merges what the books have under each spelling of a node's name.
func (c *Cache) readActivity(ctx context.Context, names []string, span fleet.Span) (activity.Devices, error) {
	var all activity.Devices
	for _, name := range names {
		var devices activity.Devices
		query := store.ActivityQuery{Node: &name, Span: span}
		err := c.Books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error {
			devices.Append(hour.Devices)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if all == nil {
			all = devices
		} else {
			all.FillGapsFrom(devices)
		}
	}
	return all, nil
}

// finalDays returns the first days that cannot change merely because time passes.
//
// A sample is assumed to hold for a while, so the latest one can reach past now. Condensing cuts
// it off at now, and so the days near now would come out differently a moment later.
func (c *Cache) finalDays(days []*usage.Day, devices activity.Devices, now fleet.Time) []*usage.Day {
	reachesPastNow := slices.ContainsFunc(devices, func(device activity.Device) bool {
		return len(device.Runs) > 0 && device.Runs[len(device.Runs)-1].To > now
	})
	if !reachesPastNow {
		return days
	}
	for i, day := range days {
		if c.withMargin(day.Span()).To > now {
			return days[:i]
		}
	}
	return days
}
