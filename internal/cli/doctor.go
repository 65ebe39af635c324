package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/text/words"
)

// finding is one thing that doctor looked at. Its JSON is public.
type finding struct {
	Check string `json:"check"`
	// State is ok; absent, for what a machine may well lack; or problem.
	State  string `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

var sourceFixes = map[string]string{
	"nvml":          "For NVIDIA GPUs, install the driver. In a container, set NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=utility.",
	"nvidia-smi":    "Where NVML cannot be used, put nvidia-smi on the PATH.",
	"dcgm-exporter": "Give the whole URL, such as http://127.0.0.1:9400/metrics.",
	"amd-smi":       "For AMD GPUs, put amd-smi on the PATH, and run as a member of the render and video groups.",
	"rocm-smi":      "For AMD GPUs with an older ROCm, put rocm-smi on the PATH.",
	"kernel-log":    "Run as root or with CAP_SYSLOG; in a container, mount /dev/kmsg. Without it only NVML tells of Xids, and nothing of NVSwitches.",
	"slurm":         "On a Slurm node, run as root in the host's PID namespace, so that jobs are named even while they are idle.",
	"kubelet":       "On a Kubernetes node, run as root with /var/lib/kubelet/pod-resources in reach, so that pods are named even while they are idle.",
	"infiniband":    "If the node has InfiniBand or RoCE, load its driver.",
}

func newDoctor() *cobra.Command {
	var node nodeFlags
	var server serverFlags
	var format textOrJSON
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine offers an agent, and how to mend what is missing",
		Long:  "Tries each source once, and then the server. The exit status is 1 if it finds a problem.",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			node.Period = time.Minute
			options, err := node.options(slog.New(slog.DiscardHandler))
			client, errClient := server.client()
			if err := cmp.Or(err, errClient); err != nil {
				return err
			}
			looker, err := agent.New(cmd.Context(), options)
			if err != nil {
				return err
			}
			looker.Once(cmd.Context())
			findings := slices.Concat(examineNode(looker), []finding{examineScheduler()}, examineServer(cmd, client, server.named()))
			if format.json {
				err = export.JSON(cmd.OutOrStdout(), map[string]any{"node": options.Node, "checks": findings})
			} else {
				err = printFindings(cmd.OutOrStdout(), findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f finding) bool { return f.State == "problem" }) {
				return errReported
			}
			return err
		}),
	}
	node.register(cmd)
	server.register(cmd)
	format.register(cmd)
	return cmd
}

func examineNode(looker *agent.Agent) []finding {
	gpus, _ := looker.GPUs()
	findings := []finding{{"gpus", "ok", words.Count(len(gpus), "GPU") + " on node " + looker.Node, ""}}
	if len(gpus) == 0 {
		findings[0].State, findings[0].Fix = "problem", "See the sources below. An agent starts all the same, and keeps trying."
	}
	for _, status := range looker.Statuses() {
		switch {
		case status.Err == nil:
			findings = append(findings, finding{status.Name, "ok", "it answers", ""})
		case errors.Is(status.Err, device.ErrNoAnswer):
			findings = append(findings, finding{status.Name, "problem", status.Err.Error(), device.LostGPU.Action})
		default:
			findings = append(findings, finding{status.Name, "absent", status.Err.Error(), sourceFixes[status.Name]})
		}
	}
	for _, f := range looker.Faults() {
		findings = append(findings, finding{"fault", "problem", f.Name() + " at " + cmp.Or(f.PCI, f.UUID, f.Port) + ": " + f.Meaning, f.Action})
	}
	unknown := 0
	for _, gpu := range gpus {
		unknown += len(slices.DeleteFunc(slices.Clone(gpu.Processes), func(p device.Process) bool { return p.Name != nil && p.Holder != "" || p.Display }))
	}
	if unknown > 0 {
		findings = append(findings, finding{"processes", "problem", "the owner of " + words.Count(unknown, "GPU process id") + " cannot be looked up",
			"Run in the host's PID namespace with /proc and /var/log/pods readable, or give --host-root."})
	}
	return findings
}

func examineScheduler() finding {
	for _, tool := range [][2]string{{"sacct", "Slurm"}, {"kubectl", "Kubernetes"}} {
		if path, err := exec.LookPath(tool[0]); err == nil {
			return finding{"scheduler", "ok", tool[1] + "'s " + path + " can give job records to `gputally import`", ""}
		}
	}
	return finding{"scheduler", "absent", "neither sacct nor kubectl is on the PATH", "Import job records from a machine that has one."}
}

func examineServer(cmd *cobra.Command, client *client, named bool) []finding {
	// An empty write stores nothing, and needs what a real one does.
	err := client.send(cmd.Context(), "/api/v2/write", nil, &input{Reader: strings.NewReader("\n"), size: 1}, "text/plain", io.Discard)
	findings := []finding{{"server", "ok", client.base.Redacted() + " takes samples", ""}}
	switch unreached := errors.As(err, new(passingError)); {
	case unreached && !named:
		findings[0] = finding{"server", "absent", "none is named, and none answers at " + defaultAddress, "Give --server or start `gputally serve`. With neither, an agent only serves /metrics."}
	case unreached:
		findings[0] = finding{"server", "problem", err.Error(), "Check the address and the firewall. An agent keeps its samples until it is back."}
	case err != nil:
		findings[0] = finding{"server", "problem", err.Error(), "An agent needs a token with the role agent, and a server with a sample store."}
	}
	if skew := client.skew.Load(); skew != nil {
		clock := finding{"clock", "ok", fmt.Sprintf("%+.0f s from the server's", skew.Seconds()), ""}
		if skew.Abs() > forward.MaxSkew {
			clock.State, clock.Fix = "problem", "Run chrony or systemd-timesyncd on both, or samples will not line up with jobs."
		}
		findings = append(findings, clock)
	}
	return findings
}

func printFindings(w io.Writer, findings []finding) error {
	var out strings.Builder
	for _, f := range findings {
		if fmt.Fprintf(&out, "%-8s %-14s %s\n", f.State, f.Check, words.Printable(f.Detail)); f.Fix != "" {
			fmt.Fprintf(&out, "%-23s %s\n", "", f.Fix)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}
