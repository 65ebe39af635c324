package diagnose

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// subject names the culprits at the start of a sentence, as in "Ranks 2 and 3 on gpu-17".
func (f *RunFinding) subject() string {
	text := "R" + strings.TrimPrefix(rankList(f.Culprits), "r")
	if len(f.Nodes) > 0 {
		text += " on " + nodeList(f.Nodes)
	}
	return text
}

func nodeList(nodes []string) string {
	const maxListed = 3
	return words.List(nodes, maxListed)
}

// rankList returns words such as "rank 2" or "ranks 0-3 and 7".
func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + RankRanges(ranks)
	}
	return "ranks " + RankRanges(ranks)
}

// RankRanges spells rising numbers as "0-3, 7 and 9".
func RankRanges(ranks []int) string {
	const (
		minRange  = 3
		maxListed = 8
	)
	var parts []string
	for len(ranks) > 0 {
		consecutive := 1
		for consecutive < len(ranks) && ranks[consecutive] == ranks[0]+consecutive {
			consecutive++
		}
		if consecutive >= minRange {
			parts = append(parts, fmt.Sprintf("%d-%d", ranks[0], ranks[consecutive-1]))
			ranks = ranks[consecutive:]
		} else {
			parts = append(parts, strconv.Itoa(ranks[0]))
			ranks = ranks[1:]
		}
	}
	return words.List(parts, maxListed)
}

func percent(fraction float64) string { return strconv.FormatFloat(100*fraction, 'f', 0, 64) + "%" }

// figure spells a number with one decimal place if it is under ten, and otherwise with none: "2.5", "7", "1,250".
func figure(value float64) string {
	if value < 10 {
		return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
	}
	return words.Group(strconv.FormatFloat(value, 'f', 0, 64))
}

// duration spells a length of time in the unit that suits it.
func duration(ms float64) string {
	const (
		second = 1000
		minute = 60 * second
		hour   = 60 * minute
	)
	switch {
	case ms < second:
		return figure(ms) + " ms"
	case ms < 2*minute:
		return figure(ms/second) + " s"
	case ms < 2*hour:
		return figure(ms/minute) + " minutes"
	}
	return figure(ms/hour) + " hours"
}

// gpuTime spells some GPU-milliseconds, as in "480 GPU-seconds" or "1 GPU-hour".
func gpuTime(ms int64) string {
	if ms < int64(fleet.Hour) {
		return withUnit(float64(ms)/1000, "GPU-second")
	}
	return withUnit(float64(ms)/float64(fleet.Hour), "GPU-hour")
}

func withUnit(value float64, unit string) string {
	amount := figure(value)
	if amount == "1" {
		return "1 " + unit
	}
	return amount + " " + unit + "s"
}
