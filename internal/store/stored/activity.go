package stored

import (
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// PackHour returns the value of the devices column for an hour.
func PackHour(hour activity.Hour) []byte { return s2.Encode(nil, hour.Encode()) }

// ScanHour reads the columns node, hour and devices.
func ScanHour(row Row) (activity.Hour, error) {
	var hour activity.Hour
	var node, packed []byte
	if err := row.Scan(&node, &hour.Hour, &packed); err != nil {
		return hour, err
	}
	hour.Node = string(node)
	if err := unpackHour(packed, &hour); err != nil {
		return hour, fmt.Errorf("the activity of %q at %d: %w", hour.Node, hour.Hour, err)
	}
	return hour, nil
}

func unpackHour(packed []byte, into *activity.Hour) error {
	encoded, err := s2.Decode(nil, packed)
	if err != nil {
		return err
	}
	return into.Decode(encoded)
}

// ScanNodeHour reads the columns node and hour.
func ScanNodeHour(row Row) (activity.NodeHour, error) {
	var node []byte
	var hour fleet.Time
	err := row.Scan(&node, &hour)
	return activity.NodeHour{Node: string(node), Hour: hour}, err
}

// ScanExtent reads a node and the starts of its first and last hours, and adds them to extents.
func ScanExtent(row Row, extents map[string]fleet.Span) error {
	var node []byte
	var firstHour, lastHour fleet.Time
	if err := row.Scan(&node, &firstHour, &lastHour); err != nil {
		return err
	}
	extents[string(node)] = fleet.Span{From: firstHour, To: lastHour.Add(fleet.Hour)}
	return nil
}

// SplitHours separates the hours to save from those that have no devices, and are to be deleted.
func SplitHours(hours []activity.Hour) (saved []activity.Hour, emptied []activity.NodeHour) {
	for _, hour := range hours {
		if len(hour.Devices) > 0 {
			saved = append(saved, hour)
		} else {
			emptied = append(emptied, hour.NodeHour)
		}
	}
	return saved, emptied
}

// HourRange returns the bounds for `hour >= from AND hour < to`, which selects the hours that span overlaps.
func HourRange(span fleet.Span) (from, to int64) {
	return int64(activity.HourOf(max(span.From, fleet.MinTime))), int64(span.To)
}
