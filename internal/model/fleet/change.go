package fleet

import (
	"fmt"
	"slices"
)

// ChangeFrom says how e changes a bill or the capacity, given the versions that its kind and id had
// before. It returns "" for what only goes on from them, such as the end of a job that was running.
func (e Event) ChangeFrom(earlier []Event) string {
	earlier = slices.DeleteFunc(slices.Clone(earlier), func(version Event) bool {
		return version.Cluster != e.Cluster && version.Cluster != "" && e.Cluster != ""
	})
	if e.Node != nil {
		return e.Node.changeFrom(earlier)
	}
	if e.Coverage != nil && e.Coverage.Of != OfJobs {
		return "ends the " + e.Coverage.Of + " that a list lacks"
	}
	if e.Outage != nil {
		return "changes the capacity"
	}
	for _, version := range earlier {
		change := ""
		switch {
		case e.Job != nil:
			change = e.Job.changeFrom(version.Job)
		case e.Point != nil:
			change = e.Point.changeFrom(version.Point)
		}
		if change != "" {
			return change
		}
	}
	return ""
}

func (j *JobEvent) changeFrom(before *JobEvent) string {
	otherSubmit := j.Submit != "" && before.Submit != "" && j.Submit != before.Submit
	hasOneAttempt := Source(j.Source) == SourceKubernetes || Source(j.Source) == SourceStateMetrics
	otherStart := j.Start != before.Start && (j.Submit == "" || before.Submit == "") && Source(j.Source) != SourceSlurm
	switch {
	case before.Start == "" || (otherSubmit || otherStart) && !hasOneAttempt:
		return ""
	case len(j.GPUs) == 0 && len(before.GPUs) > 0:
		return "is withdrawn"
	case Fold(j.Account) != Fold(before.Account):
		return fmt.Sprintf("moves from account %.80q to %.80q", before.Account, j.Account)
	case !slices.Equal(j.GPUs, before.GPUs) || j.SharedClaim != before.SharedClaim:
		return "gets other GPUs"
	case j.Unpriced != before.Unpriced || j.Pool != before.Pool || j.QoS != before.QoS:
		return "gets another pool, QoS or reason to be unpriced"
	case before.Status == Final.String() && (j.Start != before.Start || j.End != before.End || j.Elapsed != before.Elapsed):
		return "gets other times"
	}
	return ""
}

func (p *PointEvent) changeFrom(before *PointEvent) string {
	switch {
	case p.Attempt != before.Attempt:
		return ""
	case p.Account != "" && before.Account != "" && Fold(p.Account) != Fold(before.Account):
		return fmt.Sprintf("moves from account %.80q to %.80q", before.Account, p.Account)
	case len(p.GPUs) > 0 && len(before.GPUs) > 0 && !slices.Equal(p.GPUs, before.GPUs):
		return "gets other GPUs"
	case p.Point == before.Point && p.Time != before.Time:
		return "gets another time for " + p.Point
	}
	return ""
}

func (n *NodeEvent) changeFrom(earlier []Event) string {
	sameGPUs := func(version Event) bool {
		return slices.Equal(n.GPUs, version.Node.GPUs) && n.PoweredDown == version.Node.PoweredDown
	}
	sameEnd := func(version Event) bool { return n.To == version.Node.To }
	switch {
	case len(earlier) == 0:
		return "is added"
	case !slices.ContainsFunc(earlier, sameGPUs):
		return "gets other GPUs"
	case n.To != "" && !slices.ContainsFunc(earlier, sameEnd):
		return "is removed"
	}
	return ""
}
