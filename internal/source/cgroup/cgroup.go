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

	"github.com/gputally/gputally/internal/device"
)

var (
	// The cgroupfs driver writes podUID, and systemd's has _ for each dash.
	podPattern   = regexp.MustCompile(`kubepods.*[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})`)
	slurmPattern = regexp.MustCompile(`slurm[^\n]*/job_(\d+)`)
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
	read := func(file string) string {
		text, _ := os.ReadFile(filepath.Join(h.Root, "proc", strconv.Itoa(pid), file)) // as if it were empty
		return strings.ToValidUTF8(string(text), "\uFFFD")
	}
	holder = Parse(read("cgroup"))
	if holder.PodUID != nil {
		holder.Namespace, holder.Pod = h.podNamed(*holder.PodUID)
	} else if uid := uidPattern.FindStringSubmatch(read("status")); uid != nil {
		holder.User = &uid[1]
		if account, err := user.LookupId(uid[1]); err == nil {
			holder.User = &account.Username
		}
	}
	return device.Text(read("comm")), holder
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
