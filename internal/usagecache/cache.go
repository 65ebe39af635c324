// Package usagecache keeps in memory the days that were condensed from the books' activity.
package usagecache

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gputally/gputally/internal/activity"
	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/usage"
)

// maxBytes is about a month of 25,000 busy GPUs. Days past it are read for each answer.
const maxBytes = 384 << 20

// Cache is safe for concurrent use.
type Cache struct {
	Books store.Books
	Rules activity.Rules
	Now   func() fleet.Time

	mutex sync.Mutex
	nodes map[string]*node // by fleet.HostKey; nil until it is needed
	bytes int
}

type node struct {
	names  []string // as samples spell it, sorted
	extent fleet.Span
	saves  int
	days   map[fleet.Time]*usage.Day
}

func (c *Cache) include(name string, span fleet.Span) *node {
	n := c.nodes[fleet.HostKey(name)]
	if n == nil {
		n = &node{extent: span, days: map[fleet.Time]*usage.Day{}}
		c.nodes[fleet.HostKey(name)] = n
	}
	if at, known := slices.BinarySearch(n.names, name); !known {
		n.names = slices.Insert(slices.Clone(n.names), at, name)
	}
	n.extent = fleet.Span{From: min(n.extent.From, span.From), To: max(n.extent.To, span.To)}
	return n
}

func (c *Cache) around(span fleet.Span) fleet.Span {
	return fleet.Span{From: span.From.Add(-c.Rules.Margin()), To: span.To.Add(c.Rules.Margin())}
}

// Saved forgets the days that some hours bear on. It must be told of all that are saved.
func (c *Cache) Saved(hours []activity.Hour) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := 0; i < len(hours) && c.nodes != nil; i++ {
		n, reach := c.include(hours[i].Node, hours[i].Span()), c.around(hours[i].Span())
		n.saves++
		for day := usage.DayOf(reach.From); day < reach.To; day = day.Add(fleet.Day) {
			c.forget(n, day)
		}
	}
}

func (c *Cache) forget(n *node, day fleet.Time) {
	if d := n.days[day]; d != nil {
		c.bytes -= d.Size()
		delete(n.days, day)
	}
}

// keys also makes room for a window, if that is needed.
func (c *Cache) keys(ctx context.Context, window fleet.Span) ([]string, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.nodes == nil {
		extents, err := c.Books.ActivityExtents(ctx, fleet.AllAccounts())
		if err != nil {
			return nil, err
		}
		c.nodes = map[string]*node{}
		for name, extent := range extents {
			c.include(name, extent)
		}
	}
	if c.bytes >= maxBytes {
		for _, n := range c.nodes {
			for start, day := range n.days {
				if day.Span().Clip(window).Empty() {
					c.forget(n, start)
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(c.nodes)), nil
}

// Source reads under ctx.
func (c *Cache) Source(ctx context.Context) usage.Source {
	return func(window fleet.Span, visit func(string, []*usage.Day)) error {
		keys, err := c.keys(ctx, window)
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(keys, 64) {
			days := make([][]*usage.Day, len(batch))
			var reading errgroup.Group
			reading.SetLimit(runtime.GOMAXPROCS(0))
			for i, key := range batch {
				var fill func(context.Context) error
				if days[i], fill = c.lookUp(key, window); fill != nil {
					reading.Go(func() error { return fill(ctx) })
				}
			}
			if err := reading.Wait(); err != nil {
				return err
			}
			for i, key := range batch {
				if len(days[i]) > 0 {
					visit(key, days[i])
				}
			}
		}
		return nil
	}
}

// lookUp returns a node's days and, if some are missing, how to fill them in.
func (c *Cache) lookUp(key string, window fleet.Span) (days []*usage.Day, fill func(context.Context) error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	n := c.nodes[key]
	span, names, saves := usage.Around(window, n.extent), n.names, n.saves
	for day := span.From; day < span.To; day = day.Add(fleet.Day) {
		days = append(days, n.days[day])
	}
	if !slices.Contains(days, nil) {
		return days, nil
	}
	return days, func(ctx context.Context) error {
		const mostDays = 32 // bounds the runs that are in memory at once
		for from := 0; from < len(days); from++ {
			to := from
			for to < len(days) && days[to] == nil && to-from < mostDays {
				to++
			}
			if to == from {
				continue
			}
			read, lasting, err := c.read(ctx, names, fleet.Span{From: span.From.Add(fleet.Millis(from) * fleet.Day), To: span.From.Add(fleet.Millis(to) * fleet.Day)})
			if err != nil {
				return err
			}
			copy(days[from:], read)
			c.keep(n, saves, read[:lasting])
			from = to - 1
		}
		return nil
	}
}

// read also counts the first days that will be the same later. The last sample speaks ahead.
func (c *Cache) read(ctx context.Context, names []string, span fleet.Span) (days []*usage.Day, lasting int, _ error) {
	var all activity.Devices
	for _, name := range names {
		var devices activity.Devices
		err := c.Books.Activity(ctx, fleet.AllAccounts(), store.ActivityQuery{Node: &name, Span: c.around(span)}, func(hour activity.Hour) error {
			devices.Append(hour.Devices)
			return nil
		})
		if err != nil {
			return nil, 0, err
		} else if all == nil {
			all = devices
		} else {
			all.Underlay(devices)
		}
	}
	now := c.Now()
	ahead := slices.ContainsFunc(all, func(d activity.Device) bool { return len(d.Runs) > 0 && d.Runs[len(d.Runs)-1].To > now })
	days = usage.Condense(c.Rules, all, span, now)
	for lasting < len(days) && (!ahead || c.around(days[lasting].Span()).To <= now) {
		lasting++
	}
	return days, lasting, nil
}

func (c *Cache) keep(n *node, saves int, days []*usage.Day) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := 0; i < len(days) && n.saves == saves && c.bytes < maxBytes; i++ {
		c.forget(n, days[i].Start)
		n.days[days[i].Start], c.bytes = days[i], c.bytes+days[i].Size()
	}
}
