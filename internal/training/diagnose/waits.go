package diagnose

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// waitGraph says who waits for whom, by the counts of each channel: a process group, or a pair of sender and receiver.
type waitGraph struct {
	// ahead are the ranks that have entered something which another has not, and awaited are those others.
	ahead, awaited map[int]bool
}

func (g waitGraph) hasEdges() bool { return len(g.awaited) > 0 }

// waitGraph is empty unless every rank has sent its channels.
func (j *judged) waitGraph() waitGraph {
	channels := map[string]map[int]int64{}
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if r.Beat.Channels == "" || !r.inStep() {
			return waitGraph{}
		}
		for entry := range strings.FieldsSeq(r.Beat.Channels) {
			name, text, _ := strings.Cut(entry, "=")
			count, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return waitGraph{}
			}
			if channels[name] == nil {
				channels[name] = map[int]int64{}
			}
			channels[name][r.Number] = count
		}
	}

	g := waitGraph{ahead: map[int]bool{}, awaited: map[int]bool{}}
	for _, counts := range channels {
		values := slices.Collect(maps.Values(counts))
		fewest, most := slices.Min(values), slices.Max(values)
		for number, count := range counts {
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
