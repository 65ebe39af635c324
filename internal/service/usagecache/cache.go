// Package usagecache keeps in memory the days that were condensed from the books' activity.
package usagecache

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// maxBytes is about a month of 50,000 busy GPUs. Days past it are read for each answer.
const maxBytes = 384 << 20

// dayOverhead is what a day takes beside its bytes.
const dayOverhead = 64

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
	days   map[fleet.Time]usage.Packed
}

func (c *Cache) include(name string, span fleet.Span) *node {
	n := c.nodes[fleet.HostKey(name)]
	if n == nil {
		n = &node{extent: span, days: map[fleet.Time]usage.Packed{}}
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
		c.bytes -= dayOverhead + len(d)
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
			for start := range n.days {
				if window.Clip(fleet.Span{From: start, To: start.Add(fleet.Day)}).Empty() {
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
		// Other cores read ahead while one node is visited.
		ahead := make([]*reading, min(len(keys), 4*runtime.GOMAXPROCS(0)))
		var running sync.WaitGroup
		defer running.Wait()
		begin := func(r *reading, key string) {
			running.Go(func() { r.done <- c.fill(ctx, r, key, window) })
		}
		for i := range ahead {
			ahead[i] = &reading{done: make(chan error, 1)}
			begin(ahead[i], keys[i])
		}
		for i, key := range keys {
			r := ahead[i%len(ahead)]
			if err := <-r.done; err != nil {
				return err
			} else if len(r.days) > 0 {
				visit(key, r.days)
			}
			if next := i + len(ahead); next < len(keys) {
				begin(r, keys[next])
			}
		}
		return nil
	}
}

// reading is the days of one node after another, in the same memory.
type reading struct {
	days []*usage.Day
	done chan error
}

// fill gives r the days of a node, and reads those that are not kept.
func (c *Cache) fill(ctx context.Context, r *reading, key string, window fleet.Span) error {
	c.mutex.Lock()
	n := c.nodes[key]
	span, names, saves := usage.Around(window, n.extent), n.names, n.saves
	var kept []usage.Packed
	for day := span.From; day < span.To; day = day.Add(fleet.Day) {
		kept = append(kept, n.days[day])
	}
	c.mutex.Unlock()

	const mostDays = 32 // bounds the runs that are in memory at once
	r.days = slices.Grow(r.days[:0], len(kept))[:len(kept)]
	for from, to := 0, 0; from < len(kept); from = to {
		if to++; kept[from] != nil {
			r.days[from] = cmp.Or(r.days[from], new(usage.Day))
			kept[from].Unpack(r.days[from])
			continue
		}
		for to < len(kept) && kept[to] == nil && to-from < mostDays {
			to++
		}
		read, lasting, err := c.read(ctx, names, fleet.Span{From: span.From.Add(fleet.Millis(from) * fleet.Day), To: span.From.Add(fleet.Millis(to) * fleet.Day)})
		if err != nil {
			return err
		}
		copy(r.days[from:], read)
		c.keep(n, saves, read[:lasting])
	}
	return nil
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
		}
		if all == nil {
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
	for _, day := range days {
		packed := day.Pack()
		c.mutex.Lock()
		if n.saves == saves && c.bytes < maxBytes {
			c.forget(n, day.Start)
			n.days[day.Start], c.bytes = packed, c.bytes+dayOverhead+len(packed)
		}
		c.mutex.Unlock()
	}
}
