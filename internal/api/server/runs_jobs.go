package server

import (
	"maps"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/runs"
)

// accountsOf returns the account of each part's job, or "". It does not wait for the records.
func (s *Server) accountsOf(parts []runs.Part) []string {
	accounts := make([]string, len(parts))
	now := s.records.last.Load()
	if now == nil {
		return accounts
	}
	for i, job := range s.placed.jobsOf(now, parts) {
		if job != nil {
			accounts[i] = fleet.Current(job).Account
		}
	}
	return accounts
}

// jobAttempts are the attempts of one job.
type jobAttempts = []*fleet.Attempt

// placedJobs remembers the jobs that have the names which runs use, since looking takes a pass over them all.
type placedJobs struct {
	mutex   sync.Mutex
	version int64
	byName  map[string][]jobAttempts // folded
	// asked are the names that were wanted of this version. They are likely to be of the next too.
	asked map[string]bool
}

// jobsOf returns the job of each part. It is nil if there is none, or if several of different
// accounts could be meant: a wrong guess would show the run to the wrong people.
func (p *placedJobs) jobsOf(now *snapshot, parts []runs.Part) []jobAttempts {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.lookUp(now, parts)

	jobs := make([]jobAttempts, len(parts))
	for i, part := range parts {
		var candidates []jobAttempts
		for _, name := range part.Jobs {
			candidates = append(candidates, likeliest(now.fleet, part, p.byName[fleet.Fold(name)])...)
		}
		jobs[i] = latestOfOneAccount(candidates)
	}
	return jobs
}

func (p *placedJobs) lookUp(now *snapshot, parts []runs.Part) {
	missing := map[string][]jobAttempts{}
	if p.byName == nil || p.version != now.version {
		for name := range p.asked {
			missing[name] = nil
		}
		p.version, p.byName, p.asked = now.version, map[string][]jobAttempts{}, map[string]bool{}
	}
	for _, part := range parts {
		for _, job := range part.Jobs {
			name := fleet.Fold(job)
			p.asked[name] = true
			if _, known := p.byName[name]; !known {
				missing[name] = nil
			}
		}
	}
	if len(missing) == 0 {
		return
	}

	for job := range now.fleet.Jobs() {
		for _, a := range job {
			for _, name := range [...]string{a.ID, a.Alias, a.JobID(), a.Job()} {
				name = fleet.Fold(name)
				found, wanted := missing[name]
				if wanted && (len(found) == 0 || found[len(found)-1][0] != job[0]) {
					missing[name] = append(found, job)
				}
			}
		}
	}
	maps.Copy(p.byName, missing)
}

// likeliest keeps those of some jobs with one name that are on a part's cluster, and then those that ran when it began.
func likeliest(f *fleet.Fleet, part runs.Part, jobs []jobAttempts) []jobAttempts {
	ranOnItsHost := func(a *fleet.Attempt) bool {
		return part.Host != "" && slices.Contains(activity.HostKeys(a.Nodes), fleet.HostKey(part.Host))
	}
	isElsewhere := func(job jobAttempts) bool {
		cluster := f.ClusterOf(job[0].Cluster)
		switch {
		case part.Cluster == "" || part.Cluster == cluster:
			return false
		case slices.Contains(f.Clusters, part.Cluster):
			return true
		}
		// A cluster may be followed under another name than its own, or its records be yet to come.
		return cluster != "" && !slices.ContainsFunc(job, ranOnItsHost)
	}
	jobs = slices.DeleteFunc(slices.Clone(jobs), isElsewhere)

	wasRunning := func(a *fleet.Attempt) bool {
		over := a.Status != fleet.Open && a.Latest().Add(fleet.ClockSkew) < part.Began
		return a.Start.Known() && a.Start <= part.Began.Add(fleet.ClockSkew) && !over
	}
	for _, fits := range []func(*fleet.Attempt) bool{wasRunning, ranOnItsHost} {
		if len(jobs) < 2 {
			break
		}
		if fitting := slices.DeleteFunc(slices.Clone(jobs), func(job jobAttempts) bool { return !slices.ContainsFunc(job, fits) }); len(fitting) > 0 {
			jobs = fitting
		}
	}
	return jobs
}

func latestOfOneAccount(jobs []jobAttempts) (latest jobAttempts) {
	for _, job := range jobs {
		if latest != nil && fleet.Fold(fleet.Current(job).Account) != fleet.Fold(fleet.Current(latest).Account) {
			return nil
		}
		if latest == nil || job[0].Latest() > latest[0].Latest() {
			latest = job
		}
	}
	return latest
}
