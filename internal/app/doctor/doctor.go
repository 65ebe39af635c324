// Package doctor tries each thing that an agent needs on this machine, and says how to mend what is missing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/remote"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/text/words"
)

// The states of a Check.
const (
	OK = "ok"
	// Absent is for what a machine may well lack, such as AMD's tools beside NVIDIA GPUs.
	Absent  = "absent"
	Problem = "problem"
)

// Check is one thing that was looked at. Its JSON is public.
type Check struct {
	Name   string `json:"check"`
	State  string `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

func passed(name, detail string) Check { return Check{Name: name, State: OK, Detail: detail} }

func absent(name, detail, fix string) Check {
	return Check{Name: name, State: Absent, Detail: detail, Fix: fix}
}

func problem(name, detail, fix string) Check {
	return Check{Name: name, State: Problem, Detail: detail, Fix: fix}
}

var fixBySource = map[string]string{
	"nvml": "For NVIDIA GPUs, install the driver. " +
		"In a container, set NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=utility.",
	"nvidia-smi":    "Where NVML cannot be used, put nvidia-smi on the PATH.",
	"dcgm-exporter": "Give the whole URL, such as http://127.0.0.1:9400/metrics.",
	"amd-smi":       "For AMD GPUs, put amd-smi on the PATH, and run as a member of the render and video groups.",
	"rocm-smi":      "For AMD GPUs with an older ROCm, put rocm-smi on the PATH.",
	"kernel-log": "Run as root or with CAP_SYSLOG; in a container, mount /dev/kmsg. " +
		"Without it only NVML tells of Xids, and nothing of NVSwitches.",
	"slurm": "On a Slurm node, run as root in the host's PID namespace, so that jobs are named even while they are idle.",
	"kubelet": "On a Kubernetes node, run as root with /var/lib/kubelet/pod-resources in reach, " +
		"so that pods are named even while they are idle.",
	"infiniband": "If the node has InfiniBand or RoCE, load its driver.",
}

// Examine tries each source once, and then the server. isNamed says whether the user named that server.
func Examine(ctx context.Context, options agent.Options, to *remote.Server, isNamed bool) ([]Check, error) {
	sampler, err := agent.New(ctx, options)
	if err != nil {
		return nil, err
	}
	sampler.Once(ctx)
	checks := append(examineNode(sampler), examineScheduler(), examineServer(ctx, to, isNamed))
	if skew := to.Skew(); skew != nil {
		checks = append(checks, examineClock(*skew))
	}
	return checks, nil
}

func examineNode(sampler *agent.Agent) []Check {
	found, _ := sampler.GPUs()
	summary := words.Count(len(found), "GPU") + " on node " + sampler.Node
	checks := []Check{passed("gpus", summary)}
	if len(found) == 0 {
		checks[0] = problem("gpus", summary, "See the sources below. An agent starts all the same, and keeps trying.")
	}

	for _, status := range sampler.Statuses() {
		switch {
		case status.Err == nil:
			checks = append(checks, passed(status.Name, "it answers"))
		case errors.Is(status.Err, device.ErrNoAnswer):
			checks = append(checks, problem(status.Name, status.Err.Error(), device.LostGPU.Action))
		default:
			checks = append(checks, absent(status.Name, status.Err.Error(), fixBySource[status.Name]))
		}
	}
	for _, fault := range sampler.Faults() {
		detail := fault.Name() + " at " + cmp.Or(fault.PCI, fault.UUID, fault.Port) + ": " + fault.Meaning
		checks = append(checks, problem("fault", detail, fault.Action))
	}

	unknown := 0
	for _, gpu := range found {
		for _, user := range gpu.Processes {
			if !user.Display && (user.Name == nil || user.Holder == "") {
				unknown++
			}
		}
	}
	if unknown > 0 {
		checks = append(checks, problem("processes",
			"the owner of "+words.Count(unknown, "GPU process id")+" cannot be looked up",
			"Run in the host's PID namespace with /proc and /var/log/pods readable, or give --host-root."))
	}
	return checks
}

func examineScheduler() Check {
	const advice = " can give job records to `gputally import`"
	if path, err := exec.LookPath("sacct"); err == nil {
		return passed("scheduler", "Slurm's "+path+advice)
	}
	if path, err := exec.LookPath("kubectl"); err == nil {
		return passed("scheduler", "Kubernetes's "+path+advice)
	}
	return absent("scheduler", "neither sacct nor kubectl is on the PATH", "Import job records from a machine that has one.")
}

func examineServer(ctx context.Context, to *remote.Server, isNamed bool) Check {
	// An empty write stores nothing, and needs the same rights as a real one.
	err := to.WriteLines(ctx, []byte("\n"))
	switch {
	case err == nil:
		return passed("server", to.Base.Redacted()+" takes samples")
	case !client.IsTemporary(err):
		return problem("server", err.Error(), "An agent needs a token with the role agent, and a server with a sample store.")
	case isNamed:
		return problem("server", err.Error(), "Check the address and the firewall. An agent keeps its samples until it is back.")
	}
	return absent("server", "none is named, and none answers at "+client.DefaultAddress,
		"Give --server or start `gputally serve`. With neither, an agent only serves /metrics.")
}

func examineClock(skew time.Duration) Check {
	detail := fmt.Sprintf("%+.0f s from the server's", skew.Seconds())
	if skew.Abs() > forward.MaxSkew {
		return problem("clock", detail, "Run chrony or systemd-timesyncd on both, or samples will not line up with jobs.")
	}
	return passed("clock", detail)
}
