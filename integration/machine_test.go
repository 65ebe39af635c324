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

// fakeDriver builds the stand-in for NVML, and returns its folder.
func fakeDriver(t *testing.T) string {
	dir := t.TempDir()
	binding := strings.TrimSpace(output(t, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml"))
	output(t, "", "gcc", "-shared", "-fPIC", "-I", binding+"/pkg/nvml", "-o", dir+"/libnvidia-ml.so.1", "../internal/source/nvml/testdata/fake.c")
	return dir
}

// machine is the files of a simulated node, below a root.
type machine struct {
	t         *testing.T
	root, lib string
}

const podUID = "0a1b2c3d-0000-4000-8000-00000000000"

// newMachine gives the fake driver's processes an owner of each kind.
func newMachine(t *testing.T) *machine {
	root, err := os.MkdirTemp("", "node") //nolint:usetesting // a socket's path must be short
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	m := &machine{t, root, fakeDriver(t)}
	for pid, cgroup := range map[int]string{
		1000: "0::/user.slice/user-0.slice/session-3.scope",
		1001: "0::/kubepods.slice/kubepods-pod" + strings.ReplaceAll(podUID, "-", "_") + "1.slice/cri-containerd-" + strings.Repeat("a", 64) + ".scope",
		2001: "4:devices:/kubepods/burstable/pod" + podUID + "2/" + strings.Repeat("b", 64),
		1002: "0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_0",
		1003: "0::/system.slice/docker-" + strings.Repeat("c", 64) + ".scope",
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
	m.put("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n")
	m.put("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "250\n")
	return m
}

// put replaces a file at once, so that no reader sees half of it.
func (m *machine) put(name, content string) {
	path := filepath.Join(m.root, name)
	check(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(m.t, os.Rename(writeFile(m.t, m.root, "draft", content), path))
}

func (m *machine) logKernel(lines string) {
	log, err := os.OpenFile(m.root+"/dev/kmsg", os.O_APPEND|os.O_WRONLY, 0)
	check(m.t, err)
	defer log.Close()
	_, err = log.WriteString(lines)
	check(m.t, err)
}

// command is the arguments of env that run gputally on the machine.
func (m *machine) command(args ...string) []string {
	return m.commandOf(binary, args...)
}

// commandOf is the arguments of env that run one of our programs on the machine.
func (m *machine) commandOf(program string, args ...string) []string {
	environment := []string{"LD_LIBRARY_PATH=" + m.lib, "FAKE_NVML_STATE=" + m.root + "/state"}
	machineFlags := []string{"--host-root", m.root, "--node", "gpu17"}
	return slices.Concat(environment, []string{program}, args, machineFlags)
}

// runningAgent has the URL of an agent's metrics, and its log.
type runningAgent struct {
	*exec.Cmd
	transcript
	metrics string
}

func (a *runningAgent) said(text string) bool { return strings.Contains(a.transcript.String(), text) }

func (m *machine) agent(args ...string) *runningAgent {
	address := "127.0.0.1:" + freePort(m.t)
	a := &runningAgent{metrics: "http://" + address + "/metrics"}
	flags := append([]string{"--period", "100ms", "--listen", address, "--data", m.root + "/spool"}, args...)
	a.Cmd = start(m.t, a, "env", m.commandOf(binary+"-agent", flags...)...)
	m.t.Cleanup(func() {
		if a.said("") && m.t.Failed() {
			m.t.Log(a.transcript.String())
		}
	})
	return a
}

type kubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	devices map[string]string // by pod
}

func (k kubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	answer := new(podresources.ListPodResourcesResponse)
	for pod, id := range k.devices {
		answer.PodResources = append(answer.PodResources, &podresources.PodResources{Namespace: "vision", Name: pod, Containers: []*podresources.ContainerResources{
			{Name: "main", Devices: []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: []string{id}}}},
		}})
	}
	return answer, nil
}

func (m *machine) serveKubelet(devices map[string]string) {
	dir := m.root + "/var/lib/kubelet/pod-resources"
	check(m.t, os.MkdirAll(dir, 0o700))
	listener, err := new(net.ListenConfig).Listen(m.t.Context(), "unix", dir+"/kubelet.sock")
	check(m.t, err)
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, kubelet{devices: devices})
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(server.Stop)
}
