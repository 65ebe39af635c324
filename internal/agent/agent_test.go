package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source/nvml"
	"github.com/gputally/gputally/internal/testkit/publicdata"
)

// node is an agent on a simulated machine, whose tools are shell scripts.
type node struct {
	*Agent
	t    *testing.T
	rows int
}

func newNode(t *testing.T, options Options) *node {
	if census, _ := new(nvml.Library).Read(t.Context()); len(census.GPUs) > 0 {
		t.Skip("this machine's own GPUs would be read in place of the tools")
	}
	n := &node{t: t}
	options.Node = "n"
	options.Period = time.Minute
	options.Root = t.TempDir()
	options.Log = slog.New(slog.DiscardHandler)
	options.Sink = func(_ context.Context, rows []sample.Row) error {
		if rows[0].Table == device.GPUTable {
			n.rows += len(rows)
		}
		return nil
	}
	t.Setenv("PATH", options.Root+":/usr/bin:/bin")
	agent, err := New(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	n.Agent = agent
	return n
}

func (n *node) put(name, content string) {
	path := filepath.Join(n.Root, name)
	if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o700) != nil {
		n.t.Fatal("cannot write", path)
	}
}

func (n *node) tool(name, script string) { n.put(name, "#!/bin/sh\n"+script+"\n") }

func (n *node) process(pid, parent int, program, cgroup string, environment ...string) {
	n.put(fmt.Sprintf("proc/%d/stat", pid), fmt.Sprintf("%d (%s) S %d 1 1", pid, program, parent))
	n.put(fmt.Sprintf("proc/%d/status", pid), "Uid:\t0\t0\n")
	n.put(fmt.Sprintf("proc/%d/cgroup", pid), cgroup)
	n.put(fmt.Sprintf("proc/%d/environ", pid), strings.Join(environment, "\x00"))
}

// look reads once, and checks what the agent then has of each GPU.
func (n *node) look(want string) {
	n.t.Helper()
	n.Once(n.t.Context())
	var got []string
	gpus, lost := n.GPUs()
	for _, gpu := range gpus {
		got = append(got, fmt.Sprint(gpu.Identity(), " ", text(gpu.Utilization), "% ", device.Labels(gpu.Holders)))
	}
	for _, gpu := range lost {
		got = append(got, gpu.UUID+" lost")
	}
	if strings.Join(got, ", ") != want {
		n.t.Errorf("\n got %s\nwant %s\n%v", strings.Join(got, ", "), want, n.Statuses())
	}
}

func gpuXML(letter rune, minor, percent int, pids ...int) string {
	var processes string
	for _, pid := range pids {
		processes += fmt.Sprintf("<process_info><pid>%d</pid><type>C</type></process_info>", pid)
	}
	return fmt.Sprintf(`<gpu id="00000000:3%c:00.0"><uuid>GPU-%[1]c</uuid><minor_number>%d</minor_number>`+
		`<utilization><gpu_util>%d %%</gpu_util></utilization><processes>%s</processes></gpu>`,
		letter, minor, percent, processes)
}

func printing(gpus ...string) string {
	return `echo '<?xml version="1.0" ?><nvidia_smi_log>` + strings.Join(gpus, "") + `</nvidia_smi_log>'`
}

// Scenario S5.
func TestSlurmsNumberIsTheDeviceFilesWithoutAutoDetect(t *testing.T) {
	n := newNode(t, Options{})
	n.put("etc/slurm/gres.conf", "# AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-7]\n")
	n.process(10, 1, "slurmstepd", "")
	n.process(11, 10, "odd) name", "", "SLURM_JOB_ID=700", "SLURM_JOB_GPUS=6", "SLURM_STEP_GPUS=0")
	n.process(12, 11, "python", "")
	n.process(20, 1, "srun", "", "SLURM_JOB_ID=9", "SLURM_JOB_GPUS=6") // a client, with a job elsewhere
	n.tool("nvidia-smi", printing(gpuXML('a', 6, 0), gpuXML('f', 0, 97)))
	n.look("GPU-a 0% [], GPU-f 97% [job 700 of root]")
	n.tool("nvidia-smi", printing(gpuXML('a', 6, 0), gpuXML('f', 0, 97, 12)))
	n.look("GPU-a 0% [], GPU-f 97% [job 700 of root]")

	// Where a site numbers them otherwise, the job's processes have the last word.
	n.process(13, 11, "python", "0::/system.slice/slurmstepd.scope/job_700/step_0")
	n.tool("nvidia-smi", printing(gpuXML('a', 6, 50, 13), gpuXML('f', 0, 0)))
	n.look("GPU-a 50% [job 700 of root], GPU-f 0% []")
}

// Scenario D6, where nvidia-smi refuses to list any once one is lost.
func TestOtherGPUsKeepReporting(t *testing.T) {
	n := newNode(t, Options{})
	n.put("dev/kmsg", "4,7,5000,-;NVRM: The NVIDIA GPU 0000:3b:00.0\n"+
		"4,8,5001,-;NVRM: (PCI ID: 10de:2330) installed in this system has\n"+
		"4,9,5002,-;NVRM: fallen off the bus and\n")
	const refusal = "echo 'Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error'; exit 255"
	n.tool("nvidia-smi", `case "$*" in
		*"-i GPU-a") `+printing(gpuXML('a', 0, 80))+`;;
		-L) echo 'GPU 0: H100 (UUID: GPU-a)'; `+refusal+`;;
		*) `+refusal+`;;
	esac`)
	n.look("GPU-a 80% [], 0000:3b:00 lost")
	if faults := n.Faults(); len(faults) != 1 || faults[0].PCI != "0000:3b:00" || faults[0].Class != "hardware" {
		t.Errorf("%+v", faults)
	}
	n.tool("nvidia-smi", "echo No devices were found; exit 6")
	n.look("GPU-a lost, 0000:3b:00 lost")
	n.tool("nvidia-smi", printing(gpuXML('a', 0, 80), gpuXML('b', 1, 5)))
	n.look("GPU-a 80% [], GPU-b 5% []")
	if len(n.Faults()) > 0 {
		t.Errorf("%+v", n.Faults())
	}
}

// Scenario D5: a tool that fails, or is cut off, loses no GPU and gives no sample.
func TestFailingToolIsNoFault(t *testing.T) {
	n := newNode(t, Options{})
	n.tool("nvidia-smi", printing(gpuXML('a', 0, 95), gpuXML('b', 1, 95)))
	n.Once(t.Context())
	n.Period = 100 * time.Millisecond
	for script, want := range map[string]string{
		"exec sleep 600": "nvidia-smi: it has not answered in 2s",
		"echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18": "version mismatch",
		`echo '<?xml version="1.0" ?><nvidia_smi_log><gpu>'`:                         "nvidia-smi: ",
	} {
		n.tool("nvidia-smi", script)
		rows := n.rows
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			n.Once(t.Context())
			if strings.Contains(n.trouble(), want) {
				break
			}
		}
		if !strings.Contains(n.trouble(), want) || n.rows != rows || len(n.Faults()) > 0 {
			t.Errorf("%s: %q, %d rows, %v", script, n.trouble(), n.rows-rows, n.Faults())
		}
	}
}

func TestAMDMetricsAreJoinedToTheirGPUs(t *testing.T) {
	n := newNode(t, Options{})
	n.tool("amd-smi", `case $1 in metric) echo '[{"gpu": 0, "usage": {"gfx_activity": {"value": 64, "unit": "%"}}}]';;
		list) echo '[{"gpu": 0, "bdf": "0000:0c:00.0", "uuid": "e1ff74a1"}]';; *) exit 1;; esac`)
	n.look("e1ff74a1 64% []")
}

// Each public capture, served as its tool would, gives samples and a page that Prometheus takes.
func TestPublicCapturesAsLiveSources(t *testing.T) {
	for pattern, tool := range map[string]string{
		"nvidia-smi/xml/*.xml":  "nvidia-smi",
		"rocm-smi/*[0-9T].json": "rocm-smi",
		"dcgm/*.prom":           "dcgm-exporter",
	} {
		paths, _ := filepath.Glob(publicdata.Path(t, pattern))
		if len(paths) == 0 {
			t.Error("there is no", pattern)
		}
		for _, path := range paths {
			exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				http.ServeFile(w, r, path)
			}))
			var n *node
			if tool == "dcgm-exporter" {
				n = newNode(t, Options{DCGMExporter: exporter.URL})
			} else {
				n = newNode(t, Options{})
				n.tool(tool, "cat '"+path+"'")
			}
			n.Once(t.Context())
			exporter.Close()
			for _, dcgmNames := range []bool{false, true} {
				registry := prometheus.NewRegistry()
				registry.MustRegister(Exporter{n.Agent, dcgmNames})
				if _, err := registry.Gather(); err != nil || n.rows == 0 || n.trouble() != "" {
					t.Errorf("%s: %d rows; %v; %s", path, n.rows, err, n.trouble())
				}
			}
		}
	}
}

func TestOutputThatIsNotUnderstoodIsAnIncompleteCensus(t *testing.T) {
	for _, test := range []struct {
		parse        parser
		output, want string
	}{
		{parseNvidiaXML, " \n", "tool: the output is empty"},
		{parseNvidiaXML, "Segmentation fault", "tool: the output is not the XML that was asked for"},
		{parseNvidiaXML, "<nvidia_smi_log></nvidia_smi_log>", device.ErrNoGPUs.Error()},
		{parseAMDJSON, `{"error": "no driver"}`, "tool: the output is not a JSON list of GPUs"},
		{parseDCGMPage, "node_load1 0.5\n", device.ErrNoGPUs.Error()},
	} {
		census, err := parseCensus("tool", strings.NewReader(test.output), test.parse)
		if fmt.Sprint(err) != test.want || census.Complete || len(census.GPUs) > 0 {
			t.Errorf("%q gave %+v and %v, want %s", test.output, census, err, test.want)
		}
	}
}

func TestPanicIsAFailure(t *testing.T) {
	agent := &Agent{Options: Options{Log: slog.New(slog.DiscardHandler)}}
	source := newGuard(agent, "odd", func(context.Context) (int, error) { panic("boom") })
	_, err := source.read(t.Context(), time.Minute)
	if fmt.Sprint(err) != "it crashed: boom" || source.currentStatus().Err == nil {
		t.Error(err)
	}
}

func TestSlurmsNumberWhereTheBusAndTheDeviceFilesDiffer(t *testing.T) {
	const byBus, unknown = "GPU-a 0% [job 1 of root], GPU-b 97% [job 2 of root]", "GPU-a 0% [], GPU-b 97% []"
	for config, want := range map[string]string{
		"AutoDetect=nvml": byBus,
		"autodetect=NVML\nName=gpu File=/dev/nvidia[0-1]": byBus,
		"AutoDetect=nvidia":                                  "GPU-a 0% [job 2 of root], GPU-b 97% [job 1 of root]",
		"AutoDetect=nvml\nNodeName=old AutoDetect=off":       unknown,
		"NodeName=new AutoDetect=nvml\nNodeName=old File=/x": unknown,
		"": unknown,
	} {
		n := newNode(t, Options{})
		n.put("etc/slurm/gres.conf", config)
		n.process(10, 1, "slurmstepd", "")
		n.process(11, 10, "sleep", "", "SLURM_JOB_ID=1", "SLURM_JOB_GPUS=0")
		n.process(20, 1, "slurmstepd", "")
		n.process(21, 20, "python", "0::/system.slice/slurmstepd.scope/job_2/step_0",
			"SLURM_JOB_ID=2", "SLURM_JOB_GPUS=1")
		n.tool("nvidia-smi", printing(gpuXML('a', 1, 0), gpuXML('b', 0, 97)))
		n.look(want)

		// The job that runs shows how the idle one's number is meant.
		if want == unknown {
			n.tool("nvidia-smi", printing(gpuXML('a', 1, 0), gpuXML('b', 0, 97, 21)))
			n.look(byBus)
		}
	}
}

func TestJobsInCgroupsThatAreNamedBySLUID(t *testing.T) {
	const job = "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0"
	n := newNode(t, Options{})
	n.process(10, 1, "slurmstepd", job+"/slurm")
	n.put("proc/10/cmdline", "slurmstepd: [700.0]\x00")
	n.process(11, 10, "bash", job+"/user/task_0")
	n.process(12, 11, "python", job+"/user/task_0", "SLURM_JOB_ID=1")
	n.process(13, 1, "daemon", job+"/user/task_0", "SLURM_JOB_ID=700")
	n.tool("nvidia-smi", printing(gpuXML('a', 0, 50, 12), gpuXML('b', 1, 50, 13)))
	n.look("GPU-a 50% [job 700 of root], GPU-b 50% [job 700 of root]")
}
