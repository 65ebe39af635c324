package slurm

import (
	"bytes"
	"context"
	"maps"
	"regexp"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

var (
	jobLine   = regexp.MustCompile(`^JobId=(\d+) `)
	nodesLine = regexp.MustCompile(`^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(.*)`)
	gpuIDX    = regexp.MustCompile(`(?:^|,)gpu(?::[^,(]*)?\(IDX:([\d,-]+)\)`)
)

// readIndexes asks, once for each, which GPUs the jobs that have started were given. Only
// the controller knows, and only while they run, so a failure loses no more than that.
func (p *poller) readIndexes(ctx context.Context) {
	fresh := map[string]*fleet.Attempt{}
	for a := range p.log.Live() {
		if key := follow.KeyOf(a); a.Start.Known() && len(a.Course.Indexes) == 0 && !p.indexed[key] {
			fresh[a.ID], p.indexed[key] = a, true
		}
	}
	maps.DeleteFunc(p.indexed, func(key follow.Key, _ bool) bool { return p.log.Previous(key) == nil })
	const oneByOne = 20 // beyond which one list of all is less work for the controller
	questions := [][]string{{"--details", "show", "job"}}
	if len(fresh) <= oneByOne {
		questions = nil
		for id := range fresh {
			questions = append(questions, []string{"--details", "show", "job", id})
		}
	}
	for _, args := range questions {
		out, err := p.run(ctx, "scontrol", args...)
		if err != nil {
			return
		}
		for id, indexes := range ParseIndexes(out) {
			if open := fresh[id]; open != nil {
				a, course := *open, *open.Course
				course.Indexes, a.Course = indexes, &course
				p.log.Put(&a)
			}
		}
	}
}

// ParseIndexes reads `scontrol --details show job`, by job id.
func ParseIndexes(text []byte) map[string][]fleet.Indexes {
	const mostPerNode = 1024
	jobs, id := map[string][]fleet.Indexes{}, ""
	for line := range bytes.Lines(text) {
		if match := jobLine.FindSubmatch(line); match != nil {
			id = string(match[1])
		} else if match := nodesLine.FindSubmatch(line); match != nil {
			indexes := fleet.Indexes{Nodes: string(match[1])}
			for _, list := range gpuIDX.FindAllSubmatch(match[2], -1) {
				numbers, _ := fleet.ExpandHosts("[" + string(list[1]) + "]")
				for _, text := range numbers {
					if n, err := strconv.Atoi(text); err == nil && len(indexes.IDs) < mostPerNode {
						indexes.IDs = append(indexes.IDs, n)
					}
				}
			}
			if len(indexes.IDs) > 0 {
				jobs[id] = append(jobs[id], indexes)
			}
		}
	}
	return jobs
}
