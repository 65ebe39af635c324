package usage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Around returns the whole days that a window overlaps within an extent.
func Around(window, extent fleet.Span) fleet.Span {
	if window = window.Clip(extent); window.Empty() {
		return fleet.Span{}
	}
	return fleet.Span{From: DayOf(window.From), To: DayOf(window.To - 1).Add(fleet.Day)}
}

// OfHours is the Source of activity that is all in memory, by node and then by time.
func OfHours(rules activity.Rules, hours []activity.Hour, now fleet.Time) Source {
	named, extents := map[string]activity.Devices{}, map[string]fleet.Span{}
	for _, hour := range hours {
		devices := named[hour.Node]
		devices.Append(hour.Devices)
		extent := cmp.Or(extents[fleet.HostKey(hour.Node)], hour.Span())
		named[hour.Node], extents[fleet.HostKey(hour.Node)] = devices, fleet.Span{From: min(extent.From, hour.Hour), To: max(extent.To, hour.Span().To)}
	}
	nodes := map[string]activity.Devices{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		devices := nodes[fleet.HostKey(name)]
		devices.Underlay(named[name])
		nodes[fleet.HostKey(name)] = devices
	}
	return func(window fleet.Span, visit func(string, []*Day)) error {
		for _, node := range slices.Sorted(maps.Keys(nodes)) {
			visit(node, Condense(rules, nodes[node], Around(window, extents[node]), now))
		}
		return nil
	}
}
