package runs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/diagnose"
	"github.com/gputally/gputally/internal/training/monitor"
)

// A run is its name within one account and cluster. A line of steps names only its job, whose
// record may come later or be moved to another account. So lines are kept by part, which is one
// attempt as one job ran it, and parts are put together into runs whenever they are read.

// Part says where one attempt of a run ran. Its JSON is stored.
type Part struct {
	Attempt int64 `json:"attempt"`
	// Origin tells parts of one name and attempt apart. It is empty if the part names neither a
	// cluster nor a job, or was stored before there were parts.
	Origin  string `json:"origin,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	// Jobs are the first few that its ranks named. Each pod of a Kubernetes job names itself.
	Jobs []string `json:"jobs,omitempty"`
	// Host and Began are those of its first line, and tell jobs with one id apart.
	Host  string     `json:"host,omitempty"`
	Began fleet.Time `json:"began,omitempty"`
}

const (
	maxJobsOfAPart = 8
	maxAttempts    = 1000
	// maxPartsOfAName bounds the runs of all accounts that share a name.
	maxPartsOfAName = 10 * maxAttempts
)

func partOf(l *step.Line) Part {
	p := Part{Attempt: l.Attempt, Cluster: l.Cluster, Host: l.Host, Began: fleet.Time(l.Time)}
	if l.Job != "" {
		p.Jobs = []string{l.Job}
	}
	if l.Cluster+l.Job != "" {
		p.Origin = l.Cluster + ":" + l.Job
	}
	return p
}

// part is a Part with the sums of its lines. Its JSON is stored.
type part struct {
	Part
	// JobOfRank has the ranks that have named a job.
	JobOfRank map[int]string `json:"job_of_rank,omitempty"`
	Heard     time.Time      `json:"heard"`
	Beats     bool           `json:"beats"`
	// Latest is the time of its latest line, by the rank's clock.
	Latest fleet.Time `json:"latest"`
	// Replay is set if lines that come after this save are to be read back after a crash.
	Replay bool `json:"replay,omitempty"`
	// Announced is the mark of the last verdict that was told, if this is the latest part of its run.
	Announced string    `json:"announced,omitempty"`
	Recorded  *recorded `json:"recorded,omitempty"`
	// Saved is what diagnose.Load takes.
	Saved []byte `json:"sums"`

	sums    *diagnose.Run
	changed bool             // is set while Saved lacks some of sums
	monitor *monitor.Monitor // nil until a line comes
	// replayFrom is the earliest time of a line that a crash would not lose, or Forever.
	replayFrom fleet.Time
}

func (p *part) add(l *step.Line) error {
	if err := p.sums.Add(l); err != nil {
		return err
	}
	if l.Job != "" && p.JobOfRank[l.Rank] != l.Job {
		if p.JobOfRank == nil {
			p.JobOfRank = map[int]string{}
		}
		p.JobOfRank[l.Rank] = l.Job
		if len(p.Jobs) < maxJobsOfAPart && !slices.Contains(p.Jobs, l.Job) {
			p.Jobs = append(slices.Clip(p.Jobs), l.Job)
		}
	}
	if p.monitor == nil {
		p.monitor = monitor.New(monitor.DefaultBuckets)
	}
	p.monitor.Record(l)
	p.Beats = p.Beats || l.Kind == step.Beat
	p.Latest = max(p.Latest, fleet.Time(l.Time))
	p.changed = true
	return nil
}

// partFor returns the part that a line belongs to, or nil if it begins one.
func (r *Registry) partFor(parts []*part, l *step.Line) *part {
	for _, p := range slices.Backward(parts) {
		if p.Attempt == l.Attempt && p.Cluster == l.Cluster && p.hasJob(l) {
			return p
		}
	}
	for _, p := range slices.Backward(parts) {
		if p.Attempt == l.Attempt && r.mayJoin(p, l) {
			return p
		}
	}
	return nil
}

func (p *part) hasJob(l *step.Line) bool {
	if l.Job == "" {
		return len(p.Jobs) == 0
	}
	return p.JobOfRank[l.Rank] == l.Job || slices.Contains(p.Jobs, l.Job)
}

// mayJoin reports whether a line of the same attempt belongs to a part although it names another job.
func (r *Registry) mayJoin(p *part, l *step.Line) bool {
	// A heartbeat or an exit need not say again where its rank is.
	if l.Kind != step.Done && l.Cluster+l.Job+l.Host == "" {
		return true
	}
	if l.Job == "" || len(p.Jobs) == 0 || p.Cluster != l.Cluster {
		return false
	}

	// The hook numbers an attempt by the millisecond in which its ranks met.
	const leastTimestamp = 1_000_000_000_000
	_, rankIsTaken := p.JobOfRank[l.Rank]
	if !rankIsTaken && l.Attempt >= leastTimestamp {
		return true
	}

	accounts := r.Accounts([]Part{p.Part, partOf(l)})
	if accounts[0] != "" && accounts[1] != "" {
		return fleet.Fold(accounts[0]) == fleet.Fold(accounts[1]) && (!rankIsTaken || mayBeFellowPods(p.Jobs[0], l.Job))
	}
	return !rankIsTaken && mayBeFellowPods(p.Jobs[0], l.Job)
}

// mayBeFellowPods is false of the ids of Slurm jobs, which start with a digit, and of pods in different namespaces.
func mayBeFellowPods(a, b string) bool {
	isNumbered := func(job string) bool { return job[0] >= '0' && job[0] <= '9' }
	namespaceOf := func(job string) string { return job[:strings.IndexByte(job, '/')+1] }
	return !isNumbered(a) && !isNumbered(b) && namespaceOf(a) == namespaceOf(b)
}

// owner tells the runs of one name apart. The account is folded, and "" is not known.
type owner struct{ cluster, account string }

// group is the parts of one run, in the order of their attempts.
type group struct {
	account string
	parts   []*part
}

func (g group) last() *part { return g.parts[len(g.parts)-1] }

func (g group) heard() time.Time {
	return slices.MaxFunc(g.parts, func(a, b *part) int { return a.Heard.Compare(b.Heard) }).Heard
}

func (g group) beats() bool {
	return slices.ContainsFunc(g.parts, func(p *part) bool { return p.Beats })
}

func placesOf(parts []*part) []Part {
	places := make([]Part, len(parts))
	for i, p := range parts {
		places[i] = p.Part
	}
	return places
}

// groupsOf puts parts together by the accounts that their jobs have now.
func (r *Registry) groupsOf(parts []*part) (groups []group) {
	places := map[owner]int{}
	for i, account := range r.Accounts(placesOf(parts)) {
		key := owner{parts[i].Cluster, fleet.Fold(account)}
		place, known := places[key]
		if !known {
			place = len(groups)
			places[key] = place
			groups = append(groups, group{account: account})
		}
		groups[place].parts = append(groups[place].parts, parts[i])
	}
	for _, g := range groups {
		slices.SortStableFunc(g.parts, func(a, b *part) int {
			return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.Began, b.Began))
		})
	}
	return groups
}
