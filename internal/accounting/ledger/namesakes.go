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

// indexOf says which of the jobs with its id a line is of. That is the last one to be submitted no later than the
// line's job, because a closed month may lack an earlier attempt that was imported since.
func (n namesakes) indexOf(line *Line) int {
	at, isListed := slices.BinarySearch(n[schedulerIDOf(line.Job)], line.Submitted)
	if isListed {
		return at
	}
	return max(at-1, 0)
}
