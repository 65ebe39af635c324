package ledger

import (
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// namesakes lists, for each id that a scheduler has given to several jobs, when those were submitted, in order.
type namesakes map[schedulerID][]fleet.Time

type schedulerID struct{ job, cluster string }

func schedulerIDOf(job *JobName) schedulerID {
	return schedulerID{job: job.RawID, cluster: orEmpty(job.Cluster)}
}

func namesakesIn(statement *Statement) namesakes {
	all := namesakes{}
	for i := range statement.Lines {
		line := &statement.Lines[i]
		if line.Job == nil {
			continue
		}
		id := schedulerIDOf(line.Job)
		if at, isListed := slices.BinarySearch(all[id], line.Submitted); !isListed {
			all[id] = slices.Insert(all[id], at, line.Submitted)
		}
	}
	maps.DeleteFunc(all, func(_ schedulerID, submissions []fleet.Time) bool { return len(submissions) == 1 })
	return all
}

func (n namesakes) has(line *Line) bool {
	return line.Job != nil && n[schedulerIDOf(line.Job)] != nil
}

// indexOf returns the position of a line's job among the jobs that share its id.
//
// The line's own time may not be in the list. For example, a month was closed knowing only a job's second attempt,
// and its first was imported later. The line then belongs to the last job that was submitted before it.
func (n namesakes) indexOf(line *Line) int {
	at, isListed := slices.BinarySearch(n[schedulerIDOf(line.Job)], line.Submitted)
	if isListed {
		return at
	}
	return max(at-1, 0)
}
