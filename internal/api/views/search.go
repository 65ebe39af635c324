package views

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

const maxMatches = 20

// Matches is the result of a search, with at most 20 of each kind. Its JSON is public.
type Matches struct {
	Jobs     []JobMatch `json:"jobs" doc:"The jobs whose id, name, user or account matches, latest first."`
	JobCount int        `json:"job_count"`
	Accounts []string   `json:"accounts"`
	Users    []string   `json:"users"`
	Nodes    []string   `json:"nodes"`
}

// JobMatch describes a job by its latest attempt.
type JobMatch struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Cluster string `json:"cluster"`
	Account string `json:"account"`
	User    string `json:"user"`
	State   string `json:"state"`
}

// Search finds the jobs, accounts, users and nodes whose names contain a text, in any letter case.
// An empty text finds nothing.
func Search(records *fleet.Fleet, text string) *Matches {
	text = strings.ToLower(strings.TrimSpace(text))
	isMatch := func(name string) bool { return text != "" && strings.Contains(strings.ToLower(name), text) }

	accounts := map[string]bool{}
	users := map[string]bool{}
	var jobs []*fleet.Attempt
	for attempts := range records.Jobs() {
		a := fleet.CurrentAttempt(attempts)
		accounts[a.Account] = true
		users[a.User] = true
		if isMatch(a.JobDisplayID()) || isMatch(a.JobName()) || isMatch(a.Alias) || isMatch(a.User) || isMatch(a.Account) {
			jobs = append(jobs, a)
		}
	}
	nodes := map[string]bool{}
	for _, machine := range records.NodeHistories {
		nodes[machine[0].Name] = true
	}

	return &Matches{
		Jobs:     bestJobs(records, jobs, text),
		JobCount: len(jobs),
		Accounts: matchingNames(accounts, isMatch),
		Users:    matchingNames(users, isMatch),
		Nodes:    matchingNames(nodes, isMatch),
	}
}

func matchingNames(names map[string]bool, isMatch func(string) bool) []string {
	maps.DeleteFunc(names, func(name string, _ bool) bool { return !isMatch(name) })
	return pageOf(slices.Sorted(maps.Keys(names)), Page{Limit: maxMatches})
}

// bestJobs returns the latest jobs. A job whose id is the very text comes first, however old it is.
func bestJobs(records *fleet.Fleet, jobs []*fleet.Attempt, text string) []JobMatch {
	slices.SortStableFunc(jobs, func(a, b *fleet.Attempt) int { return cmp.Compare(b.LatestTime(), a.LatestTime()) })
	i := slices.IndexFunc(jobs, func(a *fleet.Attempt) bool { return strings.EqualFold(a.JobDisplayID(), text) })
	if i > 0 {
		exact := jobs[i]
		jobs = slices.Delete(jobs, i, i+1)
		jobs = slices.Insert(jobs, 0, exact)
	}

	matches := []JobMatch{}
	for _, a := range pageOf(jobs, Page{Limit: maxMatches}) {
		matches = append(matches, JobMatch{
			ID:      a.JobDisplayID(),
			Name:    a.JobName(),
			Cluster: records.ClusterOf(a.Cluster),
			Account: a.Account,
			User:    a.User,
			State:   a.State,
		})
	}
	return matches
}

// Mentions reports whether any job or fault names a node.
func Mentions(records *fleet.Fleet, node string) bool {
	key := fleet.HostKey(node)
	if slices.ContainsFunc(records.Faults, func(f fleet.Fault) bool { return fleet.HostKey(f.Node) == key }) {
		return true
	}
	// Many jobs have the same host list, so each list is expanded only once.
	seen := map[string]bool{}
	for attempts := range records.Jobs() {
		for _, a := range attempts {
			if !seen[a.Nodes] && slices.Contains(activity.HostKeys(a.Nodes), key) {
				return true
			}
			seen[a.Nodes] = true
		}
	}
	return false
}
