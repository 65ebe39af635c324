// Package slurmstep finds the GPUs that Slurm gave to the jobs on this node, whether
// or not they use them. It asks no daemon: Slurm puts them in the environment of the
// tasks that slurmstepd starts.
package slurmstep

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/cgroup"
)

// Grant is GPUs that a job has.
type Grant struct {
	device.Holder
	// Numbers are Slurm's own, and Order says how it counts.
	Numbers []int
	Order   Order
}

// Scanner is not safe for concurrent use.
type Scanner struct {
	Host      cgroup.Host
	processes map[int]process
	slurmd    int // its PID
}

// process is what does not change while it lives, once it has started its own program.
type process struct {
	parent int
	daemon bool
	grant  *Grant
	read   bool
}

// ErrAbsent is the answer where Slurm does not run.
var ErrAbsent = errors.New("no slurmd or slurmstepd is among the processes")

// Grants returns one for each task. Only new processes are looked at.
func (s *Scanner) Grants() (grants []Grant, _ error) {
	dir, err := os.Open(filepath.Join(s.Host.Root, "proc"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	now, steps, found := make(map[int]process, len(s.processes)), map[int]bool{}, false
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		pid, _ := strconv.Atoi(name) // 0 has no files
		p, known := s.processes[pid]
		if !known || p.daemon {
			var program string
			program, p.parent = s.Host.Stat(pid)
			steps[pid] = strings.HasPrefix(program, "slurmstepd")
			p.daemon = steps[pid] || program == "slurmd"
			if program == "slurmd" {
				s.slurmd = pid
			}
		}
		now[pid], found = p, found || p.daemon
	}
	for pid, p := range now {
		if steps[p.parent] && !p.daemon && !p.read {
			p.grant = s.grant(pid)
			p.read = true
			now[pid] = p
		}
		if p.grant != nil {
			grants = append(grants, *p.grant)
		}
	}
	if s.processes = now; err == nil && !found {
		err = ErrAbsent
	}
	return grants, err
}

func (s *Scanner) grant(pid int) *Grant {
	var g Grant
	environment := s.Host.Environment(pid)
	if id := device.Count(environment["SLURM_JOB_ID"]); id != nil {
		g.Job = new(strconv.Itoa(*id))
	}
	// A step inherits SLURM_JOB_GPUS from the batch script, which may be on another node.
	gpus, isStep := environment["SLURM_STEP_GPUS"]
	if !isStep {
		gpus = environment["SLURM_JOB_GPUS"]
	}
	g.Numbers = numbers(gpus)
	if g.Job == nil || g.Numbers == nil {
		return nil
	}
	g.Order = s.order()
	_, owner := s.Host.Identify(pid)
	if g.User = owner.User; owner.Job != nil {
		g.Job = owner.Job // which the job cannot change
	}
	return &g
}

func numbers(list string) (all []int) {
	for item := range strings.SplitSeq(list, ",") {
		if n := device.Count(item); n != nil {
			all = append(all, *n)
		}
	}
	return all
}
