// Package slurmstep finds the GPUs that Slurm gave to the jobs on this node, whether
// or not they use them. It asks no daemon: Slurm puts them in the environment of the
// tasks that slurmstepd starts.
package slurmstep

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/device"
	"github.com/gputally/gputally/internal/source/cgroup"
)

// Grant is GPUs that a job has. Each is the N of /dev/nvidiaN.
type Grant struct {
	device.Holder
	Minors []int
}

// Scanner is not safe for concurrent use.
type Scanner struct {
	Host      cgroup.Host
	processes map[int]process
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
			program, p.parent = s.stat(name)
			p.daemon, steps[pid] = strings.HasPrefix(program, "slurmstepd") || program == "slurmd", strings.HasPrefix(program, "slurmstepd")
		}
		now[pid], found = p, found || p.daemon
	}
	for pid, p := range now {
		if steps[p.parent] && !p.daemon && !p.read {
			p.grant, p.read = s.grant(pid), true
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

func (s *Scanner) file(pid, name string) []byte {
	text, _ := os.ReadFile(filepath.Join(s.Host.Root, "proc", pid, name)) // it has ended, or is not ours to read
	return text
}

// stat reads "PID (PROGRAM) STATE PARENT ...", where the program may have any bytes.
func (s *Scanner) stat(pid string) (program string, parent int) {
	text := s.file(pid, "stat")
	if first, last := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')'); first >= 0 && last > first {
		if fields := bytes.SplitN(text[last:], []byte(" "), 4); len(fields) == 4 {
			parent, _ = strconv.Atoi(string(fields[2]))
		}
		return string(text[first+1 : last]), parent
	}
	return "", 0
}

func (s *Scanner) grant(pid int) *Grant {
	var g Grant
	for variable := range strings.SplitSeq(string(s.file(strconv.Itoa(pid), "environ")), "\x00") {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "SLURM_JOB_ID":
			if id := device.Count(value); id != nil {
				g.Job = new(strconv.Itoa(*id))
			}
		case "SLURM_JOB_GPUS", "SLURM_STEP_GPUS":
			// A step inherits the first from the batch script, which may be on another node.
			if name == "SLURM_STEP_GPUS" || g.Minors == nil {
				g.Minors = numbers(value)
			}
		}
	}
	if g.Job == nil || g.Minors == nil {
		return nil
	}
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
