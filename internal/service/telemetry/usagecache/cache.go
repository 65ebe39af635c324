// Package usagecache keeps in memory the days that were condensed from the books' hours of activity.
//
// A statement reads the days of every node through Cache.Source (source.go). Days that are not in
// the cache are condensed from the books and kept. When the reducer saves an hour, Cache.Saved
// drops the days that the hour affects.
package usagecache

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

const (
	// maxBytes is about a month of 50,000 busy GPUs. Days that do not fit are read for each answer.
	maxBytes = 384 << 20
	// dayOverhead is the memory that a cached day takes beside its packed bytes.
	dayOverhead = 64
)

// Cache holds condensed days by node. It is safe for concurrent use.
type Cache struct {
	Books store.ActivityReader
	Rules activity.Rules
	Now   func() fleet.Time

	mutex sync.Mutex
	nodes map[string]*node // by fleet.HostKey; nil until the first read
	bytes int
}

type node struct {
	// names are the node's spellings in samples, sorted. Readers keep the slice after they unlock,
	// so it is replaced and never changed.
	names []string
	// extent covers all of the node's hours in the books.
	extent fleet.Span
	// version grows with each saved hour. It keeps a day that was read before a save out of the cache.
	version int
	days    map[fleet.Time]usage.Packed // by their start
}

// Saved drops the cached days that some hours affect. It must be called for every hour that is saved.
func (c *Cache) Saved(hours []activity.Hour) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.nodes == nil {
		return
	}
	for i := range hours {
		hour := &hours[i]
		n := c.extendNode(hour.Node, hour.Span())
		n.version++
		affected := c.withMargin(hour.Span())
		for day := usage.DayOf(affected.From); day < affected.To; day = day.Add(fleet.Day) {
			c.evict(n, day)
		}
	}
}

// extendNode notes that a node has activity in a span, and returns the node. The caller holds the mutex.
func (c *Cache) extendNode(name string, span fleet.Span) *node {
	key := fleet.HostKey(name)
	n := c.nodes[key]
	if n == nil {
		n = &node{extent: span, days: map[fleet.Time]usage.Packed{}}
		c.nodes[key] = n
	}
	if place, known := slices.BinarySearch(n.names, name); !known {
		n.names = slices.Insert(slices.Clone(n.names), place, name)
	}
	n.extent.From = min(n.extent.From, span.From)
	n.extent.To = max(n.extent.To, span.To)
	return n
}

// withMargin widens a span by the distance over which activity can affect how other time is judged.
func (c *Cache) withMargin(span fleet.Span) fleet.Span {
	margin := c.Rules.Margin()
	return fleet.Span{From: span.From.Add(-margin), To: span.To.Add(margin)}
}

// evict drops a day, if it is cached. The caller holds the mutex.
func (c *Cache) evict(n *node, day fleet.Time) {
	if packed := n.days[day]; packed != nil {
		c.bytes -= dayOverhead + len(packed)
		delete(n.days, day)
	}
}

// prepare readies the cache for reading a window, and returns the keys of all nodes, sorted.
func (c *Cache) prepare(ctx context.Context, window fleet.Span) ([]string, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.nodes == nil {
		if err := c.loadNodes(ctx); err != nil {
			return nil, err
		}
	}
	if c.bytes >= maxBytes {
		c.evictOutside(window)
	}
	return slices.Sorted(maps.Keys(c.nodes)), nil
}

func (c *Cache) loadNodes(ctx context.Context) error {
	extents, err := c.Books.ActivityExtents(ctx, fleet.AllAccounts())
	if err != nil {
		return err
	}
	c.nodes = map[string]*node{}
	for name, extent := range extents {
		c.extendNode(name, extent)
	}
	return nil
}

func (c *Cache) evictOutside(window fleet.Span) {
	for _, n := range c.nodes {
		for start := range n.days {
			day := fleet.Span{From: start, To: start.Add(fleet.Day)}
			if window.Clip(day).Empty() {
				c.evict(n, start)
			}
		}
	}
}

// put caches days that were read at some version of a node, unless it has changed since or the
// cache is full.
func (c *Cache) put(n *node, version int, days []*usage.Day) {
	for _, day := range days {
		packed := day.Pack()
		c.mutex.Lock()
		if n.version == version && c.bytes < maxBytes {
			c.evict(n, day.Start)
			n.days[day.Start] = packed
			c.bytes += dayOverhead + len(packed)
		}
		c.mutex.Unlock()
	}
}
