package diagnose

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// waitGraph says who waits for whom. It compares how many operations the ranks have entered on each channel,
// which is a process group or a pair of sender and receiver.
type waitGraph struct {
	// ahead has the ranks that have entered an operation which another rank has not, and awaited has those others.
	ahead, awaited map[int]bool
}

func (g waitGraph) hasEdges() bool { return len(g.awaited) > 0 }

// isOnlyAwaited reports whether others wait for a rank that waits for nobody itself.
func (g waitGraph) isOnlyAwaited(r *rank) bool { return g.awaited[r.Number] && !g.ahead[r.Number] }

// waitGraph returns an empty graph unless every rank has sent its channels.
func (j *judgement) waitGraph() waitGraph {
	g := waitGraph{ahead: map[int]bool{}, awaited: map[int]bool{}}
	for _, countOfRank := range j.channelCounts() {
		counts := slices.Collect(maps.Values(countOfRank))
		fewest := slices.Min(counts)
		most := slices.Max(counts)
		for number, count := range countOfRank {
			if count > fewest {
				g.ahead[number] = true
			}
			if count < most {
				g.awaited[number] = true
			}
		}
	}
	return g
}

// channelCounts parses the heartbeats' channels, such as "tp0=9 0>1=4", into counts by channel and rank.
// It returns nil if those of any rank are missing, out of date or malformed.
func (j *judgement) channelCounts() map[string]map[int]int64 {
	channels := map[string]map[int]int64{}
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if r.Beat.Channels == "" || !r.inStep() {
			return nil
		}
		for entry := range strings.FieldsSeq(r.Beat.Channels) {
			name, digits, _ := strings.Cut(entry, "=")
			count, err := strconv.ParseInt(digits, 10, 64)
			if err != nil {
				return nil
			}
			if channels[name] == nil {
				channels[name] = map[int]int64{}
			}
			channels[name][r.Number] = count
		}
	}
	return channels
}
