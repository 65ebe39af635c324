package server

import (
	"bufio"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// The families with a series for each job are written as text straight from the records:
// a registry would build, check and sort a hundred thousand of them at each scrape.

// maxJobSeries keeps the page a size that Prometheus takes.
const maxJobSeries = 10_000

// keepFinished is how long a job that is over stays on the page.
const keepFinished = fleet.Hour

// liveJob is one that has series.
type liveJob struct {
	current  *fleet.Attempt
	attempts []*fleet.Attempt
	labels   string // those that name it, spelt out
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func escaped(text string) string {
	return labelEscapes.Replace(strings.ToValidUTF8(text[:min(len(text), 256)], "\uFFFD"))
}

// liveJobs returns the jobs that are not over, and then those that lately were. Of
// several with one name, only the latest is there.
func liveJobs(f *fleet.Fleet, scope fleet.Scope, now fleet.Time) (jobs []liveJob, running int) {
	for attempts := range f.Jobs() {
		if !scope.All() {
			if attempts = slices.DeleteFunc(slices.Clone(attempts), func(a *fleet.Attempt) bool { return !scope.Allows(a.Account) }); len(attempts) == 0 {
				continue
			}
		}
		a := fleet.Current(attempts)
		if a.Status == fleet.Open || a.Course != nil && a.Latest() > now.Add(-keepFinished) {
			jobs = append(jobs, liveJob{current: a, attempts: attempts})
		}
		if a.Status == fleet.Open && slices.ContainsFunc(attempts, holdsNow) {
			running++
		}
	}
	slices.SortFunc(jobs, func(a, b liveJob) int {
		x, y := a.current, b.current
		return cmp.Or(cmp.Compare(min(x.Status, 1), min(y.Status, 1)), cmp.Compare(min(y.Start, 0), min(x.Start, 0)), cmp.Compare(y.Submit, x.Submit), cmp.Compare(x.ID, y.ID))
	})
	kept, seen := jobs[:0], make(map[string]bool, min(len(jobs), maxJobSeries))
	for i := 0; i < len(jobs) && len(kept) < maxJobSeries; i++ {
		job := jobs[i]
		if job.labels = `cluster="` + escaped(f.ClusterOf(job.current.Cluster)) + `",jobID="` + escaped(job.current.Job()) + `"`; !seen[job.labels] {
			kept, seen[job.labels] = append(kept, job), true
		}
	}
	return kept, running
}

func holdsNow(a *fleet.Attempt) bool { return a.Status == fleet.Open && a.Start.Known() }

// textPage writes Prometheus's text format. Its writer keeps the first error.
type textPage struct{ *bufio.Writer }

func (p textPage) family(name, help string) {
	p.line("# HELP ", name, " ", help, "\n# TYPE ", name, " gauge")
}

func (p textPage) line(parts ...string) {
	for _, part := range parts {
		_, _ = p.WriteString(part)
	}
	_ = p.WriteByte('\n')
}

func (p textPage) writeJobs(f *fleet.Fleet, scope fleet.Scope, now fleet.Time) {
	jobs, running := liveJobs(f, scope, now)
	p.family("gputally_running_jobs", "Jobs with GPUs that were running when they were last seen.")
	p.line("gputally_running_jobs ", strconv.Itoa(running))
	p.family("gputally_job_gpus", "GPUs or slices that a running job holds; at most 10,000 jobs.")
	for _, job := range jobs {
		var held fleet.Share
		for _, a := range job.attempts {
			for i := 0; i < len(a.Devices) && holdsNow(a); i++ {
				held += a.Devices[i].Count
			}
		}
		if a := job.current; held > 0 {
			p.line(`gputally_job_gpus{account="`, escaped(a.Account), `",cluster="`, escaped(f.ClusterOf(a.Cluster)), `",job_id="`, escaped(a.Job()),
				`",name="`, escaped(a.JobName()), `",user="`, escaped(a.User), `"} `, held.String())
		}
	}
	// A job that only a file tells of may have ended long ago.
	jobs = slices.DeleteFunc(jobs, func(job liveJob) bool {
		return job.current.Course == nil || job.current.Source == fleet.SourceStateMetrics
	})
	p.family("pf_metric_job_time", "Microseconds that a job was, or has been, in a status.")
	for _, job := range jobs {
		p.writeTimes(f, job, now)
	}
	p.family("pf_metric_job_gpu_info", "1 for each GPU index that a job holds.")
	for _, job := range jobs {
		p.writeIndexes(job)
	}
	if scope.All() {
		p.family("pf_metric_queue_info", "What a queue may use.")
		p.writeQueues(f)
	}
}

func (p textPage) writeTimes(f *fleet.Fleet, job liveJob, now fleet.Time) {
	a, points, finished := job.current, fleet.JobPoints(job.attempts), ""
	if feed := f.FeedOf(a.Cluster); a.Status != fleet.Open {
		finished, now = a.State, fleet.NoTime
	} else if feed != nil && feed.Stale && a.Live() {
		now = feed.Seen
	}
	rest := `",queueID="` + escaped(cmp.Or(a.Labels["queueID"], a.Queue)) + `",queueName="` + escaped(a.Queue) + `",userName="` + escaped(a.User) + `",finishedStatus="` + escaped(finished) + `"} `
	for i, status := range fleet.StatusNames {
		if length, known := points.Duration(fleet.Point(i), now, a.Source); known {
			p.line("pf_metric_job_time{", job.labels, `,status="`, status, rest, strconv.FormatInt(int64(length)*1000, 10))
		}
	}
}

func (p textPage) writeIndexes(job liveJob) {
	const mostPerJob = 4096
	type gpu struct {
		node  string
		index int
	}
	var gpus []gpu
	for _, a := range job.attempts {
		if a.Course == nil || !holdsNow(a) {
			continue
		}
		for _, indexes := range a.Course.Indexes {
			if len(indexes.IDs) == 0 || len(gpus) == mostPerJob {
				continue
			}
			hosts := []string{indexes.Nodes}
			if strings.ContainsAny(indexes.Nodes, "[,") {
				hosts, _ = fleet.ExpandHosts(indexes.Nodes)
			}
			for _, host := range hosts {
				for _, index := range indexes.IDs[:min(len(indexes.IDs), mostPerJob-len(gpus))] {
					gpus = append(gpus, gpu{escaped(host), index})
				}
			}
		}
	}
	slices.SortFunc(gpus, func(a, b gpu) int { return cmp.Or(cmp.Compare(a.node, b.node), a.index-b.index) })
	for _, g := range slices.Compact(gpus) {
		p.line("pf_metric_job_gpu_info{", job.labels, `,node="`, g.node, `",id="`, strconv.Itoa(g.index), `"} 1`)
	}
}

// writeQueues follows PaddleFlow, which gives a least and a most of three resources, and
// one amount of any other.
func (p textPage) writeQueues(f *fleet.Fleet) {
	series := map[string]string{}
	for _, q := range f.Queues[:min(len(f.Queues), maxJobSeries)] {
		add := func(kind string, amounts map[string]string) {
			for resource, amount := range amounts {
				kind := kind
				if resource != "cpu" && resource != "memory" && resource != "storage" {
					kind = "scalarResource"
				}
				series[`cluster="`+escaped(f.ClusterOf(q.Cluster))+`",kind="`+escaped(q.Kind)+`",queueName="`+escaped(q.Name)+`",resource="`+escaped(resource)+`",type="`+kind+`"`] = amount
			}
		}
		add("minResource", q.Min)
		add("maxResource", q.Max)
	}
	for _, labels := range slices.Sorted(maps.Keys(series)) {
		p.line("pf_metric_queue_info{", labels, "} ", series[labels])
	}
}
