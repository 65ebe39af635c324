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

// Matches are what has some text in its name: at most 20 of each kind. Its JSON is public.
type Matches struct {
	Jobs     []JobMatch `json:"jobs" doc:"By id, name, user or account, latest first."`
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

// Search ignores letter case. No text finds nothing.
func Search(records *fleet.Fleet, text string) *Matches {
	text = strings.ToLower(strings.TrimSpace(text))
	has := func(name string) bool { return text != "" && strings.Contains(strings.ToLower(name), text) }
	accounts, users, nodes := map[string]bool{}, map[string]bool{}, map[string]bool{}
	var found []*fleet.Attempt
	for attempts := range records.Jobs() {
		a := fleet.Current(attempts)
		accounts[a.Account] = true
		users[a.User] = true
		if has(a.Job()) || has(a.JobName()) || has(a.Alias) || has(a.User) || has(a.Account) {
			found = append(found, a)
		}
	}
	for _, machine := range records.Machines {
		nodes[machine[0].Name] = true
	}
	some := func(names map[string]bool) []string {
		maps.DeleteFunc(names, func(name string, _ bool) bool { return !has(name) })
		return pageOf(slices.Sorted(maps.Keys(names)), Page{Limit: maxMatches})
	}
	m := &Matches{Jobs: []JobMatch{}, JobCount: len(found), Accounts: some(accounts), Users: some(users), Nodes: some(nodes)}
	slices.SortStableFunc(found, func(a, b *fleet.Attempt) int { return cmp.Compare(b.Latest(), a.Latest()) })
	// The job with that very id comes first, however old it is.
	if exact := slices.IndexFunc(found, func(a *fleet.Attempt) bool { return strings.EqualFold(a.Job(), text) }); exact > 0 {
		a := found[exact]
		found = slices.Insert(slices.Delete(found, exact, exact+1), 0, a)
	}
	for _, a := range pageOf(found, Page{Limit: maxMatches}) {
		m.Jobs = append(m.Jobs, JobMatch{a.Job(), a.JobName(), records.ClusterOf(a.Cluster), a.Account, a.User, a.State})
	}
	return m
}

// Mentions reports whether any job or fault names a node.
func Mentions(records *fleet.Fleet, node string) bool {
	key := fleet.HostKey(node)
	if slices.ContainsFunc(records.Faults, func(f fleet.Fault) bool { return fleet.HostKey(f.Node) == key }) {
		return true
	}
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
