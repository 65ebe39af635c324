package cgroup_test

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/cgroup"
)

// An agent writes a holder as a label, and the server reads it back.
func FuzzHolder(f *testing.F) {
	f.Add("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n")
	f.Add("0::/kubepods.slice/kubepods-pod0a1b2c3d_0000_1111_2222_333344445555.slice/" +
		"cri-containerd-" + strings.Repeat("ab", 32) + ".scope")
	f.Add("vision/train-0")
	f.Fuzz(func(t *testing.T, text string) {
		device.ParseHolder(text)
		job := cgroup.Parse(text).Job
		if job == nil {
			return
		}
		readBack := device.ParseHolder("job " + *job).Job
		if !strings.Contains(text, *job) || *readBack != *job {
			t.Fatal(*job)
		}
	})
}
