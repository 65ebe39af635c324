package runs

import (
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/diagnose"
	"github.com/gputally/gputally/internal/training/monitor"
)

// Part says where one attempt of a run ran. Its JSON is stored.
type Part struct {
	Attempt int64 `json:"attempt"`
	// Origin tells parts of one name and attempt apart. It is empty if the part names neither a
	// cluster nor a job, or was stored before there were parts.
	Origin  string `json:"origin,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	// Jobs are the first few that its ranks named. Each pod of a Kubernetes job names itself.
	Jobs []string `json:"jobs,omitempty"`
	// Host and Began are those of its first line. They tell apart jobs that have the same id.
	Host  string     `json:"host,omitempty"`
	Began fleet.Time `json:"began,omitempty"`
}

const (
	maxJobsOfAPart = 8
	maxAttempts    = 1000
	// maxPartsOfAName bounds the runs of all accounts that share a name.
	maxPartsOfAName = 10 * maxAttempts
)

// partOf describes the part that a line would begin.
func partOf(line *step.Line) Part {
	p := Part{
		Attempt: line.Attempt,
		Cluster: line.Cluster,
		Host:    line.Host,
		Began:   fleet.Time(line.Time),
	}
	if line.Job != "" {
		p.Jobs = []string{line.Job}
	}
	if line.Cluster != "" || line.Job != "" {
		p.Origin = line.Cluster + ":" + line.Job
	}
	return p
}

// part is a Part with the sums of its lines. Its JSON is stored.
type part struct {
	Part
	// JobOfRank has the job of each rank that has named one.
	JobOfRank map[int]string `json:"job_of_rank,omitempty"`
	// Heard is when the server last got a line, and HasBeats is set if any line was a heartbeat.
	Heard    time.Time `json:"heard"`
	HasBeats bool      `json:"beats"`
	// Latest is the time of its latest line, by the rank's clock.
	Latest fleet.Time `json:"latest"`
	// Replay is set if the lines that come after this save are to be read back after a crash.
	Replay bool `json:"replay,omitempty"`
	// Announced is the key of the last verdict that was announced, if this is the latest part of its run.
	Announced string `json:"announced,omitempty"`
	// Recorded describes the losses that were last recorded, or is nil if there were none.
	Recorded *lossDigest `json:"recorded,omitempty"`
	// EncodedSums is sums as of the last save.
	EncodedSums []byte `json:"sums"`

	sums *diagnose.Run
	// sumsChanged is set while EncodedSums is out of date.
	sumsChanged bool
	// monitor is nil until a line comes.
	monitor *monitor.Monitor
	// replayFrom is the earliest time of a line that recovery would find, or Forever if it would find none.
	replayFrom fleet.Time
}

func newPart(line *step.Line, rules diagnose.Rules) *part {
	return &part{
		Part:       partOf(line),
		sums:       &diagnose.Run{Name: line.Run, Rules: rules},
		replayFrom: fleet.Forever,
	}
}

func (p *part) add(line *step.Line) error {
	if err := p.sums.Add(line); err != nil {
		return err
	}
	p.sumsChanged = true
	p.HasBeats = p.HasBeats || line.Kind == step.Heartbeat
	p.Latest = max(p.Latest, fleet.Time(line.Time))
	if line.Job != "" && p.JobOfRank[line.Rank] != line.Job {
		p.setJobOfRank(line.Rank, line.Job)
	}

	if p.monitor == nil {
		p.monitor = monitor.New(monitor.DefaultBuckets)
	}
	p.monitor.Record(line)
	return nil
}

func (p *part) setJobOfRank(rank int, job string) {
	if p.JobOfRank == nil {
		p.JobOfRank = map[int]string{}
	}
	p.JobOfRank[rank] = job
	if len(p.Jobs) < maxJobsOfAPart && !slices.Contains(p.Jobs, job) {
		// Runs that were handed out share the list, so it is copied.
		p.Jobs = append(slices.Clip(p.Jobs), job)
	}
}

// findPart returns the part that a line belongs to, or nil if the line begins one.
func (r *Registry) findPart(parts []*part, line *step.Line) *part {
	for _, p := range slices.Backward(parts) {
		if p.Attempt == line.Attempt && p.Cluster == line.Cluster && p.hasJobOf(line) {
			return p
		}
	}
	for _, p := range slices.Backward(parts) {
		if p.Attempt == line.Attempt && r.mayJoin(p, line) {
			return p
		}
	}
	return nil
}

func (p *part) hasJobOf(line *step.Line) bool {
	if line.Job == "" {
		return len(p.Jobs) == 0
	}
	return p.JobOfRank[line.Rank] == line.Job || slices.Contains(p.Jobs, line.Job)
}

// mayJoin reports whether a line belongs to a part of its attempt although it does not name one of the part's jobs.
func (r *Registry) mayJoin(p *part, line *step.Line) bool {
	// A heartbeat or an exit need not say again where its rank is.
	namesNoPlace := line.Cluster == "" && line.Job == "" && line.Host == ""
	if line.Kind != step.StepDone && namesNoPlace {
		return true
	}
	if line.Job == "" || len(p.Jobs) == 0 || p.Cluster != line.Cluster {
		return false
	}

	// The hook numbers an attempt by the millisecond in which its ranks met, which two runs hardly ever share.
	const earliestTimestamp = 1_000_000_000_000
	_, rankIsTaken := p.JobOfRank[line.Rank]
	if !rankIsTaken && line.Attempt >= earliestTimestamp {
		return true
	}

	accounts := r.Accounts([]Part{p.Part, partOf(line)})
	partAccount, lineAccount := accounts[0], accounts[1]
	mayBeSiblings := mayBeSiblingPods(p.Jobs[0], line.Job)
	if partAccount == "" || lineAccount == "" {
		return !rankIsTaken && mayBeSiblings
	}
	// Within one account, a pod may also take over the rank of a pod that it replaces.
	return fleet.Fold(partAccount) == fleet.Fold(lineAccount) && (!rankIsTaken || mayBeSiblings)
}

// mayBeSiblingPods reports whether two jobs may be pods of one Kubernetes job. That is false for the ids of Slurm
// jobs, which start with a digit, and for pods in different namespaces.
func mayBeSiblingPods(a, b string) bool {
	startsWithDigit := func(job string) bool { return job[0] >= '0' && job[0] <= '9' }
	namespaceOf := func(job string) string { return job[:strings.IndexByte(job, '/')+1] }
	return !startsWithDigit(a) && !startsWithDigit(b) && namespaceOf(a) == namespaceOf(b)
}
