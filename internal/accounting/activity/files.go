package activity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// AddAny is Add for a collector that wants every hour, as that of files does.
func (c *Collector) AddAny(row *sample.Row) {
	t, known := tables[row.Table]
	if !known {
		return
	}
	node, at := t.nodeOf(row), timeOf(row)
	for _, hour := range [...]fleet.Time{HourOf(at), HourOf(at.Add(Reach))} {
		if !c.wanted[NodeHour{node, hour}] {
			node = strings.Clone(node)
			if c.wanted[NodeHour{node, hour}] = true; c.nodes[node] == nil {
				c.nodes[node] = map[seriesKey]*series{}
			}
		}
	}
	c.Add(row)
}

// ReduceAll returns the hours that have any activity, by node and then by time.
func (c *Collector) ReduceAll(below float64) (hours []Hour, faults []fleet.Fault) {
	for _, at := range slices.SortedFunc(maps.Keys(c.wanted), func(a, b NodeHour) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Hour, b.Hour)) }) {
		hour, found := c.Reduce(at, below)
		if len(hour.Devices) > 0 {
			hours = append(hours, hour)
		}
		if at.Node != "" {
			faults = append(faults, found...)
		}
	}
	return hours, faults
}

// Unscheduled makes records of what agents saw in such hours, where no scheduler has any.
func Unscheduled(hours []Hour, now fleet.Time) (records fleet.Records) {
	var shared fleet.Interner
	for len(hours) > 0 {
		t, watched := &Tenancy{Node: hours[0].Node}, false
		for ; len(hours) > 0 && hours[0].Node == t.Node; hours = hours[1:] {
			t.Put(hours[0])
			watched = watched || hours[0].Watched()
		}
		if watched && t.Node != "" {
			records.Append(t.Records(now, &shared))
		}
	}
	return records
}
