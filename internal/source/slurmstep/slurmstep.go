// Package slurmstep finds the GPUs that Slurm gave to the jobs on this node, whether or not the jobs use them.
//
// It asks no daemon. Slurm puts the GPUs' numbers in the environment of the tasks that slurmstepd starts, and
// gres.conf says which GPU each number means (order.go).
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

// Grant says which GPUs a job has. Its Job is never nil.
type Grant struct {
	device.Holder
	// Numbers are Slurm's numbers of the GPUs, and Order is the order in which Slurm counts them.
	Numbers []int
	Order   Order
}

// Scanner finds grants among a host's processes. It is not safe for concurrent use.
type Scanner struct {
	Host cgroup.Host
	// processes has what the last scan found, by PID.
	processes map[int]process
	slurmdPID int
}

// process has the facts about a process that do not change once it has started its own program.
type process struct {
	parent            int
	isSlurmd, isStepd bool
	// isGrantRead is set once the environment has been read. grant stays nil if that gave no GPUs.
	isGrantRead bool
	grant       *Grant
}

func (p process) isDaemon() bool { return p.isSlurmd || p.isStepd }

// ErrAbsent is the error on a node where Slurm does not run.
var ErrAbsent = errors.New("no slurmd or slurmstepd is among the processes")

// Grants returns one grant for each task that has GPUs. It reads the files of only those processes that are new since
// the last call, and of Slurm's own.
func (s *Scanner) Grants() ([]Grant, error) {
	dir, err := os.Open(filepath.Join(s.Host.Root, "proc"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0) // After an error, the names that were read are still used.
	s.updateProcesses(names)

	var grants []Grant
	hasSlurm := false
	for pid, p := range s.processes {
		if p.isDaemon() {
			hasSlurm = true
		}
		isTask := !p.isDaemon() && s.processes[p.parent].isStepd
		if isTask && !p.isGrantRead {
			p.grant = s.readGrant(pid)
			p.isGrantRead = true
			s.processes[pid] = p
		}
		if p.grant != nil {
			grants = append(grants, *p.grant)
		}
	}
	if err == nil && !hasSlurm {
		err = ErrAbsent
	}
	return grants, err
}

// updateProcesses replaces s.processes with those among the names in /proc.
func (s *Scanner) updateProcesses(names []string) {
	current := make(map[int]process, len(s.processes))
	for _, name := range names {
		if name[0] > '9' {
			continue // This is not a process, and checking that first is cheaper than a failed Atoi.
		}
		pid, _ := strconv.Atoi(name) // After an error it is 0, which has no files.
		p, isKnown := s.processes[pid]
		// A task is a copy of slurmstepd until it starts its own program, so daemons are read again each time.
		if !isKnown || p.isDaemon() {
			program, parent := s.Host.Stat(pid)
			p.parent = parent
			p.isStepd = strings.HasPrefix(program, "slurmstepd")
			p.isSlurmd = program == "slurmd"
		}
		if p.isSlurmd {
			s.slurmdPID = pid
		}
		current[pid] = p
	}
	s.processes = current
}

// readGrant returns the grant in a task's environment, or nil if it has none.
func (s *Scanner) readGrant(pid int) *Grant {
	environment := s.Host.Environment(pid)
	jobID := device.ParseCount(environment["SLURM_JOB_ID"])
	// A step inherits SLURM_JOB_GPUS from the batch script, which may have run on another node.
	gpus, isStep := environment["SLURM_STEP_GPUS"]
	if !isStep {
		gpus = environment["SLURM_JOB_GPUS"]
	}
	numbers := parseNumbers(gpus)
	if jobID == nil || numbers == nil {
		return nil
	}
	grant := &Grant{Numbers: numbers, Order: s.gpuOrder()}
	_, owner := s.Host.Identify(pid)
	grant.User = owner.User
	grant.Job = owner.Job // The id in the cgroup is preferred, because a job can change its environment.
	if grant.Job == nil {
		grant.Job = new(strconv.Itoa(*jobID))
	}
	return grant
}

func parseNumbers(list string) []int {
	var numbers []int
	for item := range strings.SplitSeq(list, ",") {
		if number := device.ParseCount(item); number != nil {
			numbers = append(numbers, *number)
		}
	}
	return numbers
}
