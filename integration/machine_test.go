//go:build integration

package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// fakeDriver builds a library that stands in for NVML, and returns its folder.
func fakeDriver(t *testing.T) string {
	dir := t.TempDir()
	binding := strings.TrimSpace(output(t, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml"))
	output(t, "", "gcc", "-shared", "-fPIC", "-I", binding+"/pkg/nvml", "-o", dir+"/libnvidia-ml.so.1",
		"../internal/source/nvml/testdata/fake.c")
	return dir
}

// The fake driver reads its state from the file that FAKE_NVML_STATE names.
const (
	driverWorks           = ""
	driverHangs           = "h"
	driverLosesAGPU       = "l"
	driverReportsXid      = "x"
	driverWithoutMIG      = "w"
	driverVersionMismatch = "version mismatch"
)

// machine is a simulated node named gpu17.
type machine struct {
	t    *testing.T
	root string // This folder holds the node's /proc, /sys, /dev and /var.
	lib  string // This folder holds the fake driver.
}

const (
	// podUID becomes the UID of a pod when one more digit is added.
	podUID         = "0a1b2c3d-0000-4000-8000-00000000000"
	infinibandPort = "sys/class/infiniband/mlx5_0/ports/1"
)

// newMachine gives the fake driver's processes an owner of each kind: users, pods, a Slurm job and a container.
func newMachine(t *testing.T) *machine {
	root, err := os.MkdirTemp("", "node") //nolint:usetesting // a socket's path must be short
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	m := &machine{t: t, root: root, lib: fakeDriver(t)}

	containerID := func(digit string) string { return strings.Repeat(digit, 64) }
	podSlice := "kubepods-pod" + strings.ReplaceAll(podUID, "-", "_") + "1.slice"
	for pid, cgroup := range map[int]string{
		1000: "0::/user.slice/user-0.slice/session-3.scope",
		1001: "0::/kubepods.slice/" + podSlice + "/cri-containerd-" + containerID("a") + ".scope",
		2001: "4:devices:/kubepods/burstable/pod" + podUID + "2/" + containerID("b"),
		1002: "0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_0",
		1003: "0::/system.slice/docker-" + containerID("c") + ".scope",
		1004: "0::/user.slice",
	} {
		m.put(fmt.Sprintf("proc/%d/cgroup", pid), cgroup+"\n")
		m.put(fmt.Sprintf("proc/%d/status", pid), "Name:\tpython\nUid:\t0\t0\t0\t0\n")
		m.put(fmt.Sprintf("proc/%d/comm", pid), "python\n")
	}
	m.put("var/log/pods/vision_train-0_"+podUID+"1/0.log", "")
	m.put("var/log/pods/vision_eval-0_"+podUID+"2/0.log", "")
	m.put("proc/sys/kernel/random/boot_id", "boot-1\n")
	m.put("dev/kmsg", "6,1,1000,-;Linux\n")
	m.put(infinibandPort+"/state", "4: ACTIVE\n")
	m.put(infinibandPort+"/counters/port_xmit_data", "250\n")
	return m
}

// put replaces a file atomically, so that no reader sees half of it.
func (m *machine) put(name, content string) {
	path := filepath.Join(m.root, name)
	check(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	draft := writeFile(m.t, m.root, "draft", content)
	check(m.t, os.Rename(draft, path))
}

func (m *machine) setDriver(state string) { m.put("state", state) }

// logKernel appends lines in the format of /dev/kmsg to the kernel log.
func (m *machine) logKernel(lines string) {
	log, err := os.OpenFile(m.root+"/dev/kmsg", os.O_APPEND|os.O_WRONLY, 0)
	check(m.t, err)
	defer log.Close()
	_, err = log.WriteString(lines)
	check(m.t, err)
}

// command returns the arguments with which env runs gputally on the machine.
func (m *machine) command(args ...string) []string {
	return m.commandOf(binary, args...)
}

// commandOf returns the arguments with which env runs one of our programs on the machine.
func (m *machine) commandOf(program string, args ...string) []string {
	environment := []string{"LD_LIBRARY_PATH=" + m.lib, "FAKE_NVML_STATE=" + m.root + "/state"}
	machineFlags := []string{"--host-root", m.root, "--node", "gpu17"}
	return slices.Concat(environment, []string{program}, args, machineFlags)
}

// doctor runs `gputally doctor` on the machine. It returns the report even if the command fails.
func (m *machine) doctor(server string) ([]byte, error) {
	return exec.CommandContext(m.t.Context(), "env", m.command("doctor", "--server", server)...).Output()
}

// runningAgent is an agent's process with its log.
type runningAgent struct {
	*exec.Cmd
	transcript
	metrics string // This is the URL of its metrics page.
}

func (a *runningAgent) said(text string) bool { return strings.Contains(a.transcript.String(), text) }

// agent starts an agent on the machine. Its log is shown if the test fails.
func (m *machine) agent(args ...string) *runningAgent {
	address := freeAddress(m.t)
	agent := &runningAgent{metrics: "http://" + address + "/metrics"}
	flags := append([]string{"--period", "100ms", "--listen", address, "--data", m.root + "/spool"}, args...)
	agent.Cmd = start(m.t, agent, "env", m.commandOf(binary+"-agent", flags...)...)
	m.t.Cleanup(func() {
		if m.t.Failed() {
			m.t.Log(agent.transcript.String())
		}
	})
	return agent
}

// fakeKubelet serves the pod resources API, with one device for each pod of the namespace "vision".
type fakeKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	deviceByPod map[string]string
}

func (k fakeKubelet) List(
	context.Context, *podresources.ListPodResourcesRequest,
) (*podresources.ListPodResourcesResponse, error) {
	answer := new(podresources.ListPodResourcesResponse)
	for pod, device := range k.deviceByPod {
		container := &podresources.ContainerResources{
			Name:    "main",
			Devices: []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: []string{device}}},
		}
		answer.PodResources = append(answer.PodResources, &podresources.PodResources{
			Namespace:  "vision",
			Name:       pod,
			Containers: []*podresources.ContainerResources{container},
		})
	}
	return answer, nil
}

func (m *machine) serveKubelet(deviceByPod map[string]string) {
	dir := m.root + "/var/lib/kubelet/pod-resources"
	check(m.t, os.MkdirAll(dir, 0o700))
	listener, err := new(net.ListenConfig).Listen(m.t.Context(), "unix", dir+"/kubelet.sock")
	check(m.t, err)
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, fakeKubelet{deviceByPod: deviceByPod})
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(server.Stop)
}
