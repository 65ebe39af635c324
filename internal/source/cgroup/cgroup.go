// Package cgroup says whose a process is, from /proc: a pod's, a Slurm job's, a
// container's, and always a Unix user's.
package cgroup

import (
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
)

var (
	// The cgroupfs driver writes podUID, and systemd's has _ for each dash.
	podPattern   = regexp.MustCompile(`kubepods.*[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})`)
	slurmPattern = regexp.MustCompile(`slurm[^\n]*/job_(\d+)`)
	// From 26.05 on, Slurm names a job's cgroup by its SLUID, which does not show its id.
	sluidPattern = regexp.MustCompile(`slurm[^\n]*/s[0-9A-HJKMNP-TV-Z]{13}/`)
	stepdTitle   = regexp.MustCompile(`^slurmstepd: \[(\d+)\.`)
	// Docker, Podman, containerd and CRI-O all have the id in the last part.
	containerPattern = regexp.MustCompile(`(?m)[/:-]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?(?:/container)?$`)
	uidPattern       = regexp.MustCompile(`(?m)^Uid:\s+(\d+)`)
)

// Parse reads /proc/PID/cgroup, of version 1 or 2. A job or a pod comes before a
// container that runs inside it.
func Parse(text string) (holder device.Holder) {
	if pod := podPattern.FindStringSubmatch(text); pod != nil {
		holder.PodUID = new(strings.ReplaceAll(pod[1], "_", "-"))
	} else if job := slurmPattern.FindStringSubmatch(text); job != nil {
		holder.Job = &job[1]
	} else if container := containerPattern.FindStringSubmatch(text); container != nil {
		holder.Container = &container[1]
	}
	return holder
}

// Host reads a machine's files below a root.
type Host struct{ Root string }

// Identify returns a process's name and holder. Of one that is gone, or in another
// PID namespace, nothing is known.
func (h Host) Identify(pid int) (name *string, holder device.Holder) {
	groups := h.read(pid, "cgroup")
	holder = Parse(groups)
	if holder.Job == nil && holder.PodUID == nil && sluidPattern.MatchString(groups) {
		if job := h.slurmJob(pid); job != nil {
			holder = device.Holder{Job: job}
		}
	}
	if holder.PodUID != nil {
		holder.Namespace, holder.Pod = h.podNamed(*holder.PodUID)
	} else if uid := uidPattern.FindStringSubmatch(h.read(pid, "status")); uid != nil {
		holder.User = &uid[1]
		if account, err := user.LookupId(uid[1]); err == nil {
			holder.User = &account.Username
		}
	}
	return device.Text(h.read(pid, "comm")), holder
}

// read returns "" for a process that has ended, or is not ours to read.
func (h Host) read(pid int, file string) string {
	text, _ := os.ReadFile(filepath.Join(h.Root, "proc", strconv.Itoa(pid), file))
	return strings.ToValidUTF8(string(text), "\uFFFD")
}

// Stat reads "PID (PROGRAM) STATE PARENT ...", where the program may have any bytes.
func (h Host) Stat(pid int) (program string, parent int) {
	text := h.read(pid, "stat")
	first, last := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if first < 0 || last < first {
		return "", 0
	}
	if fields := strings.SplitN(text[last:], " ", 4); len(fields) == 4 {
		parent, _ = strconv.Atoi(fields[2]) // 0 is no process
	}
	return text[first+1 : last], parent
}

// Environment returns the variables that a process was started with.
func (h Host) Environment(pid int) map[string]string {
	variables := map[string]string{}
	for variable := range strings.SplitSeq(h.read(pid, "environ"), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	return variables
}

// slurmJob asks the slurmstepd above a process, whose title a job cannot change. A process that
// has left its parents has only its environment to go by.
func (h Host) slurmJob(pid int) (job *string) {
	const deepest = 64
	for range deepest {
		program, parent := h.Stat(pid)
		if title := stepdTitle.FindStringSubmatch(h.read(pid, "cmdline")); title != nil && h.isRoot(pid) {
			return &title[1]
		}
		if id := device.Count(h.Environment(pid)["SLURM_JOB_ID"]); id != nil {
			job = new(strconv.Itoa(*id))
		}
		if parent <= 1 || strings.HasPrefix(program, "slurmstepd") {
			break
		}
		pid = parent
	}
	return job
}

func (h Host) isRoot(pid int) bool {
	uid := uidPattern.FindStringSubmatch(h.read(pid, "status"))
	return uid != nil && uid[1] == "0"
}

// podNamed finds the kubelet's folder of a pod's logs, NAMESPACE_NAME_UID.
func (h Host) podNamed(uid string) (namespace, name *string) {
	folders, _ := os.ReadDir(filepath.Join(h.Root, "var/log/pods")) // without it, the UID must do
	for _, folder := range folders {
		if parts := strings.Split(folder.Name(), "_"); len(parts) == 3 && parts[2] == uid {
			return &parts[0], &parts[1]
		}
	}
	return nil, nil
}
