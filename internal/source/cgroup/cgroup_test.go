package cgroup_test

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/source/cgroup"
)

func TestParse(t *testing.T) {
	const uid = "0a1b2c3d-1111-2222-3333-444455556666"
	id := strings.Repeat("0123456789abcdef", 4)
	systemdUID := strings.ReplaceAll(uid, "-", "_")
	const bestEffort = "0::/kubepods.slice/kubepods-besteffort.slice/"
	for _, test := range []struct{ cgroups, want string }{
		{"12:devices:/kubepods/burstable/pod" + uid + "/" + id + "\n1:name=systemd:/x", "pod " + uid},
		{bestEffort + "kubepods-besteffort-pod" + systemdUID + ".slice/crio-" + id, "pod " + uid},
		{"0::/../../kubepods-pod" + systemdUID + ".slice/cri-containerd-" + id + ".scope", "pod " + uid},
		{"5:memory:/\n4:devices:/slurm/uid_1000/job_4711/step_0", "job 4711"},
		{"0::/system.slice/gpu01_slurmstepd.scope/job_12/step_batch/user/task_0/docker-" + id + ".scope", "job 12"},
		{"0::/system.slice/docker-" + id + ".scope\n", "container 0123456789ab"},
		{"3:cpu:/docker/" + id, "container 0123456789ab"},
		{"0::/user.slice/user-1000.slice/session-3.scope\n", ""},
	} {
		if got := cgroup.Parse(test.cgroups).String(); got != test.want {
			t.Errorf("%s: %q, want %q", test.cgroups, got, test.want)
		}
	}
}
