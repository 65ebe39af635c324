package detect_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
)

func readClean(t *testing.T, text, kind string) *source.Result {
	t.Helper()
	file, _, err := readSamples(t, text, source.Flags{})
	if err != nil || file.Kind != kind || file.ProblemCount > 0 {
		t.Fatalf("read as %s: %v %v", file.Kind, err, file.Problems)
	}
	return file
}

func wantKnown(t *testing.T, gpus []device.GPU, want string) {
	t.Helper()
	if got := known(gpus...); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

const summaryTable = `Tue Nov  3 10:00:00 2026
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|                               |                      |               MIG M. |
|===============================+======================+======================|
|   0  Tesla T4            Off  | 00000000:17:00.0 Off |                    0 |
| 30%   51C    P0    60W /  70W |      1MiB /     4MiB |     88%      Default |
|                               |                      |                  N/A |
+-------------------------------+----------------------+----------------------+
|   1  NVIDIA A100-SXM...  On   | 00000000:31:00.0 Off |                   On |
|ERR!   40C    P0   ERR! / 400W |                  N/A |     N/A      Default |
|                               |                      |              Enabled |
+-------------------------------+----------------------+----------------------+
| MIG devices:                                                                |
|  1    3   0   0  |      2MiB /     8MiB | 42      0 |  3   0    2    0    0 |
|                  |      0MiB / 32767MiB |           |                       |
+-----------------------------------------------------------------------------+
| Processes:                                                                  |
|    0   N/A  N/A       900      G   /usr/lib/xorg/Xorg                  1MiB |
|    1     3    0      4242      C   python my script                    2MiB |
+-----------------------------------------------------------------------------+
`

func TestThePlainTableOfNvidiaSMI(t *testing.T) {
	log := "$ nvidia-smi -l 5\n" + summaryTable + strings.Replace(summaryTable, "10:00:00", "10:00:05", 1)
	gpus := readClean(t, strings.ReplaceAll(log, "\n", "  \r\n"), "nvidia-smi-table").Devices
	if len(gpus) != 4 || gpus[2].Time.Sub(*gpus[0].Time) != 5*time.Second {
		t.Fatal(asJSON(gpus))
	}
	wantKnown(t, gpus[:2], "0000:17:00 utilization_percent=88 memory_used_bytes=1.048576e+06 memory_total_bytes=4.194304e+06 temperature_celsius=51 fan_percent=30 power_watts=60 power_limit_watts=70 "+
		"0000:31:00 temperature_celsius=40 power_limit_watts=400 memory_used_bytes=2.097152e+06 memory_total_bytes=8.388608e+06")
	t4, a100 := gpus[0], gpus[1]
	got := asJSON([]any{t4.Model, t4.Processes[0].Display, a100.Model, a100.MIG, a100.Processes[0].Name, a100.Processes[0].Instance})
	if got != `["Tesla T4",true,null,true,"python my script",3]` {
		t.Error(got)
	}
}

func TestDmon(t *testing.T) {
	const log = `#Date        Time         gpu    pwr  mtemp     sm
#YYYYMMDD    HH:MM:SS     Idx      W      C      %
 20261103    10:00:00       0    218      -     95
 20261103    10:00:00       1     40      -      0
#Date        Time         gpu    pwr  mtemp     sm
 20261103    10:00:01       0    220      -     96
`
	gpus := readClean(t, log, "nvidia-smi-dmon").Devices
	wantKnown(t, gpus, "index-0 utilization_percent=95 power_watts=218 index-1 utilization_percent=0 power_watts=40 index-0 utilization_percent=96 power_watts=220")
	if got := gpus[2].Time.Format(time.RFC3339); got != "2026-11-03T10:00:01Z" {
		t.Error(got)
	}
}

func TestALogThatNamesNoGPU(t *testing.T) {
	log := func(rows ...string) string {
		return "timestamp, utilization.gpu [%]\n2026/11/03 10:00:" + strings.Join(rows, "\n2026/11/03 10:00:") + "\n"
	}
	wantKnown(t, readClean(t, log("00.000, 95", "01.000, 96"), "nvidia-smi-csv").Devices, "row-0 utilization_percent=95 row-0 utilization_percent=96")
	const twoPolls = "row-0 utilization_percent=95 row-1 utilization_percent=0 row-0 utilization_percent=96 row-1 utilization_percent=1"
	wantKnown(t, readClean(t, log("00.995, 95", "01.003, 0", "02.004, 96", "02.011, 1"), "nvidia-smi-csv").Devices, twoPolls)

	file, _, err := readSamples(t, log("00.003, 7", "01.000, 95", "01.003, 0", "02.004, 96", "02.011, 1"), source.Flags{})
	wantKnown(t, file.Devices, twoPolls)
	if err != nil || len(file.Problems) != 1 || file.Problems[0].Line != 2 {
		t.Error("the poll that is cut off is not reported:", err, file.Problems)
	}

	var rapid []string
	for i := range 50 {
		rapid = append(rapid, fmt.Sprintf("%02d.%d00, 50", i/10, i%10))
	}
	if _, _, err := readSamples(t, log(rapid...), source.Flags{}); err == nil || !strings.Contains(err.Error(), "add index or uuid") {
		t.Error("rows a tenth of a second apart were told apart:", err)
	}
}

func TestAMDSMIListsItsCPUsFirst(t *testing.T) {
	cores := strings.Repeat(`{"core": 0, "boost_limit": {"value": 3700}},`, 500)
	text := `{"cpu_data": [{"cpu": 0}], "core_data": [` + cores + `{}], "gpu_data": [{"usage": {"gfx_activity": {"value": 90, "unit": "%"}}, "gpu": 0}]}`
	wantKnown(t, readClean(t, text, "amd-smi-json").Devices, "index-0 utilization_percent=90")
}

func TestATraceThatIsABareList(t *testing.T) {
	file, err := read(t, `[{"name": "ProfilerStep#0", "ph": "X", "ts": 0, "dur": 9}, {"name": "ProfilerStep#1", "ph": "X", "ts": 9, "dur": 9}]`, source.Flags{})
	if err != nil || file.Profile == nil || len(file.Profile.Steps) != 2 {
		t.Error(err, file.Kind, file.Profile)
	}
}

func TestPodsPartsDoNotReplaceTheCardsReading(t *testing.T) {
	gpu := readClean(t, `DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a"} 95
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a",namespace="a",pod="busy",vgpu="0"} 90
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a",namespace="b",pod="quiet",vgpu="1"} 0
`, "prometheus-text").Devices[0]
	if got := asJSON([]any{gpu.Utilization, gpu.Holders[0].Utilization, gpu.Holders[1].Utilization}); got != "[95,90,0]" {
		t.Error(got)
	}
}

func TestWhichFaultsLast(t *testing.T) {
	const xid, sxid = "NVRM: Xid (PCI:0000:3b:00): ", "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, "
	const harmless, passing, lasting = "harmless", "passing", "lasting"
	cases := map[string]string{
		sxid + "Non-fatal, Link 32\n" + sxid + "Severity 0 Engine instance 32\n" + sxid + "Data {0x1}": harmless,
		sxid + "Severity 0 Engine instance 32\n" + sxid + "Data {0x1}":                                 harmless,
		sxid + "Fatal, Link 32":                                                                lasting,
		xid + "145, RLW_REMAP Nonfatal XC0 i0 Link 0":                                          harmless,
		xid + "145, RLW_SRC_TRACK Fatal XC0 i0 Link 0":                                         lasting,
		xid + "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)":   lasting,
		xid + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)": lasting,
		xid + "154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)":            passing,
		xid + "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)":   harmless,
	}
	for want, codes := range map[string][]int{harmless: {38, 44, 63, 93, 106, 107}, passing: {13, 68, 94}, lasting: {48, 79, 136, 155, 156, 158}} {
		for _, code := range codes {
			cases[fmt.Sprint(xid, code, ", pid=1")] = want
		}
	}
	for log, want := range cases {
		faults := readClean(t, log+"\n", "kernel-log").Report.Faults
		if len(faults) != 1 {
			t.Errorf("%s: %d faults", log, len(faults))
			continue
		}
		facts := faults[0].Facts("n")
		if faults[0].Lasts() != (want == lasting) || device.Harmless(&facts) != (want == harmless) {
			t.Errorf("%s: want %s, got %q", log, want, facts.Action)
		}
	}
	// NVML and dcgm-exporter give only the code.
	if device.XidFault(145, "an event").Lasts() {
		t.Error("an Xid 145 of unknown severity takes a GPU out of use")
	}
}
