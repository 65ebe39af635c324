// Package cgroup works out from /proc whom a process belongs to: a pod, or else a Unix user and perhaps a Slurm job
// or a container.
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
	// podPattern captures a pod's UID. The cgroupfs driver writes it with dashes, and systemd's with underscores.
	podPattern   = regexp.MustCompile(`kubepods.*[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})`)
	slurmPattern = regexp.MustCompile(`slurm[^\n]*/job_(\d+)`)
	// sluidPattern matches a job's cgroup from Slurm 26.05 on. It is named by a SLUID, not by the job's id.
	sluidPattern = regexp.MustCompile(`slurm[^\n]*/s[0-9A-HJKMNP-TV-Z]{13}/`)
	// containerPattern captures a container's short id. Docker, Podman, containerd and CRI-O all put the id at the end.
	containerPattern = regexp.MustCompile(`(?m)[/:-]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?(?:/container)?$`)

	stepdTitlePattern = regexp.MustCompile(`^slurmstepd: \[(\d+)\.`)
	uidPattern        = regexp.MustCompile(`(?m)^Uid:\s+(\d+)`)
)

// Parse reads the text of /proc/PID/cgroup, in version 1 or 2. A container that runs inside a pod or a job is
// attributed to that pod or job.
func Parse(text string) device.Holder {
	if match := podPattern.FindStringSubmatch(text); match != nil {
		return device.Holder{PodUID: new(strings.ReplaceAll(match[1], "_", "-"))}
	}
	if match := slurmPattern.FindStringSubmatch(text); match != nil {
		return device.Holder{Job: &match[1]}
	}
	if match := containerPattern.FindStringSubmatch(text); match != nil {
		return device.Holder{Container: &match[1]}
	}
	return device.Holder{}
}

// Host reads the processes of the machine whose /proc and /var are under Root.
type Host struct{ Root string }

// Identify returns the name and the holder of a process. Both are unknown if the process has ended, or is in another
// PID namespace.
func (h Host) Identify(pid int) (name *string, holder device.Holder) {
	cgroups := h.readProcFile(pid, "cgroup")
	holder = Parse(cgroups)
	if holder.Job == nil && holder.PodUID == nil && sluidPattern.MatchString(cgroups) {
		if job := h.slurmJob(pid); job != nil {
			holder = device.Holder{Job: job}
		}
	}
	if holder.PodUID != nil {
		holder.Namespace, holder.Pod = h.podName(*holder.PodUID)
	} else {
		holder.User = h.userName(pid)
	}
	return device.ParseText(h.readProcFile(pid, "comm")), holder
}

// readProcFile returns "" if the process has ended, or we may not read the file.
func (h Host) readProcFile(pid int, file string) string {
	text, _ := os.ReadFile(filepath.Join(h.Root, "proc", strconv.Itoa(pid), file))
	return strings.ToValidUTF8(string(text), "\uFFFD")
}

// Stat returns the program of a process and the PID of its parent, or "" and 0 if they cannot be read.
func (h Host) Stat(pid int) (program string, parent int) {
	// The file has "PID (PROGRAM) STATE PARENT ...", where the program's name may contain spaces and parentheses.
	text := h.readProcFile(pid, "stat")
	opening := strings.IndexByte(text, '(')
	closing := strings.LastIndexByte(text, ')')
	if opening < 0 || closing < opening {
		return "", 0
	}
	fields := strings.SplitN(text[closing:], " ", 4) // ")", STATE, PARENT and the rest
	if len(fields) == 4 {
		parent, _ = strconv.Atoi(fields[2])
	}
	return text[opening+1 : closing], parent
}

// Environment returns the variables that a process was started with.
func (h Host) Environment(pid int) map[string]string {
	variables := map[string]string{}
	for variable := range strings.SplitSeq(h.readProcFile(pid, "environ"), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	return variables
}

// slurmJob returns the id of a process's job, or nil. It prefers the title of the slurmstepd among the process's
// ancestors, which a job cannot forge because slurmstepd runs as root. A process that has been orphaned has no such
// ancestor, so the id comes from the environment of its topmost ancestor that has one.
func (h Host) slurmJob(pid int) *string {
	const maxAncestors = 64
	var fromEnvironment *string
	for range maxAncestors {
		title := stepdTitlePattern.FindStringSubmatch(h.readProcFile(pid, "cmdline"))
		if title != nil && h.userID(pid) == "0" {
			return &title[1]
		}
		if id := device.ParseCount(h.Environment(pid)["SLURM_JOB_ID"]); id != nil {
			fromEnvironment = new(strconv.Itoa(*id))
		}
		program, parent := h.Stat(pid)
		if parent <= 1 || strings.HasPrefix(program, "slurmstepd") {
			break
		}
		pid = parent
	}
	return fromEnvironment
}

// userID returns the real user id of a process, or "".
func (h Host) userID(pid int) string {
	match := uidPattern.FindStringSubmatch(h.readProcFile(pid, "status"))
	if match == nil {
		return ""
	}
	return match[1]
}

// userName returns the name of a process's user, or the user's id if that has no name, or nil.
func (h Host) userName(pid int) *string {
	uid := h.userID(pid)
	if uid == "" {
		return nil
	}
	account, err := user.LookupId(uid)
	if err != nil {
		return &uid
	}
	return &account.Username
}

// podName finds a pod's namespace and name, or nil. The kubelet keeps each pod's logs in a folder that is named
// NAMESPACE_NAME_UID.
func (h Host) podName(uid string) (namespace, name *string) {
	folders, _ := os.ReadDir(filepath.Join(h.Root, "var/log/pods")) // Without this folder, the UID must do.
	for _, folder := range folders {
		parts := strings.Split(folder.Name(), "_")
		if len(parts) == 3 && parts[2] == uid {
			return &parts[0], &parts[1]
		}
	}
	return nil, nil
}
