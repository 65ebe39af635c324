//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

// slurmCluster is a real one, with a follower that reports to a server.
type slurmCluster struct {
	t        *testing.T
	dir, url string
}

func (c *slurmCluster) do(name string, args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(output(c.t, "", filepath.Join(c.dir, name), args...))
}

func (c *slurmCluster) submit(flags, script string) string {
	c.t.Helper()
	return c.do("sbatch", append(strings.Fields(flags), "--parsable", "--output", "/dev/null", "--chdir", "/", "--wrap", script)...)
}

func (c *slurmCluster) follow(data string) *exec.Cmd {
	return start(c.t, nil, "env", "PATH="+c.dir+":"+os.Getenv("PATH"), binary, "follow", "slurm", "--period", "500ms", "--server", c.url, "--data", data)
}

func (c *slurmCluster) reaches(id, want string) {
	c.t.Helper()
	settles(c.t, want, func() string {
		var states []string
		for _, a := range timelineOf(c.t, c.url, id).Attempts {
			states = append(states, shown(a.State))
		}
		return strings.Join(states, " ")
	})
}

func (c *slurmCluster) idle() {
	c.t.Helper()
	settles(c.t, "", func() string {
		return c.do("squeue", "--noheader") + c.do("sacct", "--allocations", "--noheader", "--starttime", "now", "--endtime", "now", "--state", "running")
	})
}

// startSlurm takes further lines of slurmdbd.conf.
func startSlurm(t *testing.T, settings ...string) *slurmCluster {
	c := &slurmCluster{t: t, dir: t.TempDir()}
	start(t, os.Stderr, "env", "SLURMDBD_SETTINGS="+strings.Join(settings, "\n"), "unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--kill-child", "bash", "testdata/slurm-serve.sh", c.dir)
	eventually(t, "Slurm", func() bool {
		_, err := os.Stat(filepath.Join(c.dir, "ready"))
		return err == nil
	})
	return c
}

func TestFollowSlurm(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	defer func() {
		if t.Failed() {
			t.Log("\n", c.do("squeue"), "\n", c.do("sacct", "--allocations", "--duplicates", "--format", "JobID,State,Submit,Start,End"))
		}
	}()
	began := time.Now()
	c.do("sacctmgr", "--immediate", "add", "qos", "small", "set", "GrpTRES=gres/gpu=3", "MaxTRESPU=gres/gpu=2")
	// Scenarios S1 and S3, before anyone follows.
	named := c.submit("--account nlp --gres gpu:a100:2 --job-name sweep|lr=3", "sleep 2")
	c.submit("--account vision --gpus 1 --nodelist h1", "sleep 2")
	c.submit("--account vision", "true")
	c.idle()
	args := []string{"--no-agent", "--rate", "3.60", "--data", t.TempDir(), "--listen", "127.0.0.1:" + freePort(t)}
	var server *exec.Cmd
	server, c.url = serve(t, args...)
	follower := c.follow(t.TempDir())
	c.reaches(named, "COMPLETED")
	if name := shown(timelineOf(t, c.url, named).Name); name != "sweep|lr=3" {
		t.Error(name)
	}

	suspended := c.checkWaitsAndRequeue()
	c.checkOutage()

	// The server dies, and then the follower, with its disk.
	long := c.submit("--account vision --gres gpu:3", "sleep 300")
	c.reaches(long, "RUNNING")
	kill(t, server)
	c.submit("--account nlp --array 0-2 --gres gpu:1", "sleep 1")
	time.Sleep(2 * time.Second)
	kill(t, follower)
	c.do("scancel", long)
	c.idle()
	serve(t, args...)
	c.follow(t.TempDir())
	c.reaches(long, "CANCELLED")

	c.checkStale()
	c.idle()
	caughtUp(t, c.url, "test")
	c.checkReport(began, suspended)

	b := openBrowser(t, c.url)
	b.walk("--from", stamp(began.Add(-time.Minute)), "--to", stamp(time.Now()))
	b.open("page=jobs&job=" + long)
	b.click("td a", "a1")
	b.shows("What is a1 doing")
}

func TestFollowSlurmAsAUserWithFewRights(t *testing.T) {
	t.Parallel()
	follow := func(t *testing.T, settings ...string) (_ *slurmCluster, job string) {
		c := startSlurm(t, settings...)
		c.do("sacctmgr", "--immediate", "add", "user", "nobody", "account=shards")
		job = c.submit("--account nlp --gres gpu:a100:2", "sleep 1")
		c.idle()
		_, c.url = serve(t, "--no-agent", "--data", t.TempDir())
		start(t, nil, "env", "PATH="+filepath.Join(c.dir, "unprivileged")+":"+os.Getenv("PATH"),
			binary, "follow", "slurm", "--period", "500ms", "--history", "72h", "--server", c.url, "--data", t.TempDir())
		return c, job
	}
	t.Run("jobs are private", func(t *testing.T) {
		c, job := follow(t, "PrivateData=jobs")
		eventually(t, "the cluster to say why it is stale", func() bool {
			return strings.Contains(output(t, "", binary, "clusters", "--server", c.url), "hides other users' jobs")
		})
		c.do("sacctmgr", "--immediate", "modify", "user", "nobody", "set", "adminlevel=operator")
		c.reaches(job, "COMPLETED")
	})
	t.Run("events are private, and queries short", func(t *testing.T) {
		c, job := follow(t, "PrivateData=events", "MaxQueryTimeRange=12:00:00")
		c.reaches(job, "COMPLETED")
		caughtUp(t, c.url, "test")
		wantText(t, fmt.Sprint(clusterOf(t, c.url, "test").Warnings), "hides the nodes' past outages")
		if total := statement(t, "--server", c.url).Total; total.Split.Capacity == nil {
			t.Errorf("there is no capacity: %+v", total)
		}
	})
}

// Scenarios S2 and S6.
func (c *slurmCluster) checkWaitsAndRequeue() (suspendedGPUSeconds float64) {
	t, partition := c.t, func(name string) func() string {
		return func() string { return strings.Split(queueOf(c.t, c.url, name), ",")[0] }
	}
	first := c.submit("--account nlp --partition debug --gres gpu:3", "sleep 300")
	c.reaches(first, "RUNNING")
	settles(t, "3 of null-4", partition("debug"))
	settles(t, "0 of null-8", partition("train"))
	settles(t, "0 of null-3", partition("small"))
	if split := statement(t, "--server", c.url, "--from", stamp(time.Now().Add(time.Hour).Truncate(time.Hour)), "--to", stamp(time.Now().Add(2*time.Hour).Truncate(time.Hour))).Total.Split; *split.Capacity != "28800" {
		t.Errorf("a node in two partitions counts once: %s", *split.Capacity)
	}
	waitForAnswer(t, c.url+"/metrics", fmt.Sprintf(`pf_metric_job_gpu_info{cluster="test",jobID=%q,node="a1",id="2"} 1`, first))

	second := c.submit("--account vision --partition debug --gres gpu:2 --hold", "sleep 300")
	waitsIn := func(phase string) {
		t.Helper()
		settles(t, phase, func() string {
			phases := phasesOf(t, c.url, second)
			return phases[strings.LastIndexByte(phases, ' ')+1:]
		})
	}
	waitsIn("waiting:JobHeldUser")
	c.do("scontrol", "release", second)
	waitsIn("pending:Resources")
	settles(t, "3 of null-4, 1 waiting for 2, 1 started", func() string { return queueOf(t, c.url, "debug") })
	c.do("scancel", first)
	waitsIn("running")
	c.do("scontrol", "suspend", second)
	c.reaches(second, "SUSPENDED")
	time.Sleep(2 * time.Second)
	c.do("scontrol", "resume", second)
	c.reaches(second, "RUNNING")
	c.do("scontrol", "requeue", second)
	c.reaches(second, "REQUEUED PENDING")
	time.Sleep(3 * time.Second) // a credential of the same second counts as revoked
	c.do("scontrol", "update", "JobId="+second, "StartTime=now")
	c.reaches(second, "REQUEUED RUNNING")
	waitsIn("running")
	c.do("scancel", second)
	c.reaches(second, "REQUEUED CANCELLED")
	line := timelineOf(t, c.url, second)
	if points := line.Attempts[0].Points; number(t, line.Seconds["suspended"]) < 2 || points["T2"] != nil || points["T5"] == nil || points["T6"] == nil || *points["T5"] <= *points["T1"] {
		t.Error(output(t, "", binary, "jobs", second, "--server", c.url))
	}
	return 2 * number(t, line.Seconds["suspended"])
}

func (c *slurmCluster) checkOutage() {
	unavailable := func() string {
		from := time.Now().Add(time.Hour).Truncate(time.Second)
		return shown(statement(c.t, "--server", c.url, "--from", stamp(from), "--to", stamp(from.Add(time.Second))).Total.Split.Unavailable)
	}
	c.do("scontrol", "update", "NodeName=a1", "State=DRAIN", "Reason=fan|noise")
	settles(c.t, "4", unavailable)
	time.Sleep(2 * time.Second)
	c.do("scontrol", "update", "NodeName=a1", "State=RESUME")
	settles(c.t, "0", unavailable)
}

// checkStale stops the database's daemon while a job runs.
func (c *slurmCluster) checkStale() {
	id := c.submit("--account nlp --gres gpu:1 --nodelist h1", "sleep 300")
	c.reaches(id, "RUNNING")
	c.do("sacctmgr", "--immediate", "shutdown")
	eventually(c.t, "the cluster to be stale", func() bool { return clusterOf(c.t, c.url, "test").Stale })
	wantText(c.t, output(c.t, "", binary, "clusters", "--server", c.url), "stale since", "sacct")
	if queue := queueOf(c.t, c.url, "train"); !strings.HasPrefix(queue, "1 of null-8") {
		c.t.Error("a cluster that does not answer looks empty:", queue)
	}
	c.do("scancel", id)
	start(c.t, nil, filepath.Join(c.dir, "slurmdbd"), "-D")
	c.reaches(id, "CANCELLED")
}

// checkReport holds the statement against Slurm's own roll-up, which leaves suspended time out
// for CPUs alone.
func (c *slurmCluster) checkReport(began time.Time, suspended float64) {
	from, to := began.Add(-time.Hour).Format("2006-01-02T15:00"), time.Now().Add(time.Hour).Format("2006-01-02T15:00")
	c.do("sacctmgr", "--immediate", "rollup", from, to)
	report := func(kind, format string) string {
		// sreport ends its window at the hour that is nearest to its own clock.
		return output(c.t, "", "faketime", "-f", "+2h", filepath.Join(c.dir, "sreport"),
			"--noheader", "--parsable2", "-t", "seconds", "--tres", "gres/gpu", "cluster", kind, "start="+from, "end="+to, "format="+format)
	}
	s, used := statement(c.t, "--server", c.url), report("AccountUtilizationByUser", "Account,Login,Used")
	if len(s.Lines) != 2 || s.Total.Jobs != 9 || s.Total.Attempts != 10 || s.Total.EstimatedGPUSeconds != "0" {
		c.t.Errorf("%d lines: %+v", len(s.Lines), s.Total)
	}
	for _, line := range s.Lines {
		account := *line.Key[ledger.Account]
		wantText(c.t, used, fmt.Sprintf("%s||%v\n", account, number(c.t, line.GPUSeconds)+map[string]float64{"vision": suspended}[account]))
	}
	allocated, down, _ := strings.Cut(strings.TrimSpace(report("Utilization", "Allocated,Down")), "|")
	// The follower also counts what the controller shows at a poll, and the database has no event for.
	if more := number(c.t, shown(s.Total.Split.Unavailable)) - number(c.t, down); number(c.t, allocated) != number(c.t, s.Total.GPUSeconds)+suspended ||
		number(c.t, down) == 0 || more < -4 || more > 40 {
		c.t.Errorf("sreport has %s allocated and %s down; the statement %s and %s", allocated, down, s.Total.GPUSeconds, shown(s.Total.Split.Unavailable))
	}
}
