package nvidiasmi

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// describe lists the facts that are known about a GPU, among those that these tests check.
func describe(gpu device.GPU) string {
	var facts []string
	add := func(format string, values ...any) { facts = append(facts, fmt.Sprintf(format, values...)) }
	if gpu.Time != nil {
		add("%s", gpu.Time.Format(time.TimeOnly))
	}
	if gpu.Row != nil {
		add("row %d", *gpu.Row)
	}
	if gpu.Index != nil {
		add("index %d", *gpu.Index)
	}
	if gpu.UUID != nil {
		add("%s", *gpu.UUID)
	}
	for reading, value := range gpu.All {
		add("%s=%.0f", reading, value)
	}
	if gpu.Throttled != nil {
		add("throttled %v", gpu.Throttled)
	}
	if len(gpu.Instances) > 0 {
		add("%d MIG", len(gpu.Instances))
	}
	for _, process := range gpu.Processes {
		add("pid %d %s", *process.PID, *process.Name)
	}
	return strings.Join(facts, ", ")
}

func read(t *testing.T, content string) (*source.Result, error) {
	t.Helper()
	text, err := stream.Open(strings.NewReader(content), 0)
	if err != nil {
		t.Fatal(err)
	}
	options := &source.Options{Zone: time.UTC}
	out := source.NewResult("")
	return out, source.ReadSamples("", options, out, func(samples *source.Samples) error {
		switch {
		case IsXML(text.Head):
			return ReadXML(text, time.UTC, samples)
		case IsSummary(text.Head):
			return ReadSummary(text, time.UTC, samples)
		case IsDmon(text.Head):
			return ReadDmon(text, time.UTC, samples)
		case IsList(text.Head):
			return ReadList(text, samples)
		default:
			return ReadTable(text, FindHeader(text.Head, nil), options.Clock(), samples)
		}
	})
}

func TestFormats(t *testing.T) {
	for _, test := range []struct {
		name, text string
		want       []string
		// problems has the lines that cannot be read.
		problems []int
	}{
		{
			name: "XML that is cut off",
			text: `$ nvidia-smi -q -x
				<nvidia_smi_log><timestamp>Mon Jan  5 10:00:00 2026</timestamp>
				<gpu><uuid>GPU-a</uuid><utilization><gpu_util>93 %</gpu_util></utilization>
				<clocks_event_reasons><clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
				<clocks_event_reason_hw_slowdown>Active</clocks_event_reason_hw_slowdown></clocks_event_reasons>
				<ecc_errors><volatile><sram_correctable>2</sram_correctable><dram_correctable>3</dram_correctable>
				</volatile></ecc_errors>
				<processes><process_info><pid>7</pid><process_name>a&b</process_name></process_info></processes></gpu>
				<gpu><uuid>GPU-b`,
			want: []string{
				"10:00:00, GPU-a, utilization_percent=93, ecc_corrected_errors=5, throttled [hw_slowdown], pid 7 a&b",
			},
			problems: []int{9},
		},
		{
			name:     "CSV from a spreadsheet",
			text:     "index;memory.used [MiB];power.draw [W]\n0;1.024 MiB;70,00 W\n1;[N/A];[N/A]\n2;5\n",
			want:     []string{"index 0, memory_used_bytes=1073741824, power_watts=70", "index 1"},
			problems: []int{4},
		},
		{
			name: "CSV that names no GPU, and starts in the middle of a poll",
			text: `timestamp, utilization.gpu [%]
				2026/01/05 10:00:00.010, 9 %
				2026/01/05 10:00:01.000, 10 %
				2026/01/05 10:00:01.010, 20 %`,
			want:     []string{"10:00:01, row 0, utilization_percent=10", "10:00:01, row 1, utilization_percent=20"},
			problems: []int{2},
		},
		{
			name: "processes, with a comma in a name",
			text: "gpu_uuid, pid, process_name, used_memory\nGPU-a, 1, a,b, 5 MiB\nGPU-a, 2, c, 5\nGPU-b, 3, d, 5\n",
			want: []string{"GPU-a, pid 1 a,b, pid 2 c", "GPU-b, pid 3 d"},
		},
		{
			name: "dmon",
			text: `#Date Time gpu pwr sm
				#YYYYMMDD HH:MM:SS Idx W %
				20260105 10:00:00 0 - 55
				20260105 10:00:00 x 70 55`,
			want:     []string{"10:00:00, index 0, utilization_percent=55"},
			problems: []int{4},
		},
		{
			name: "list",
			text: `GPU 0: A100 (UUID: GPU-a)
				MIG 1g.5gb Device 0: (UUID: MIG-x)
				Unable to determine the device handle for gpu 0000:3B:00.0`,
			want:     []string{"index 0, GPU-a, 1 MIG"},
			problems: []int{3},
		},
		{
			name: "summary",
			text: `Mon Jan  5 10:00:00 2026
				| NVIDIA-SMI 550.54    Driver Version: 550.54    CUDA Version: 12.4 |
				|   0  Tesla T4          On  | 00000000:3B:00.0 Off |             0 |
				| N/A  N/A    P0   N/A / N/A |                  N/A |  40%  Default |
				|   1  Tesla T4          On  | 00000000:5E:00.0 Off |             0 |
				| Processes:                                                        |
				|    0   N/A  N/A      4242      C   python train.py         100MiB |`,
			want:     []string{"10:00:00, index 0, utilization_percent=40, pid 4242 python train.py"},
			problems: []int{5},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			out, err := read(t, test.text)
			var got []string
			for _, gpu := range out.Devices {
				got = append(got, describe(gpu))
			}
			var problems []int
			for _, problem := range out.Problems {
				problems = append(problems, problem.Line)
			}
			if err != nil || !slices.Equal(got, test.want) || !slices.Equal(problems, test.problems) {
				t.Errorf("\n got %q\nwant %q\n%v %v", got, test.want, err, out.Problems)
			}
		})
	}
}

func TestUnnamedRowsWithoutPollsAreRefused(t *testing.T) {
	_, err := read(t, "timestamp, utilization.gpu\n"+strings.Repeat("2026/01/05 10:00:00.000, 1\n", 33))
	if !strings.Contains(fmt.Sprint(err), "add index or uuid") {
		t.Error(err)
	}
}

func TestPlainNumber(t *testing.T) {
	for cell, want := range map[string]string{
		"1.234,5 W": "1234.5 W",
		"40,960":    "40960",
		"70.25 W":   "70.25 W",
		"0.125":     "0.125",
		"Tesla T4":  "Tesla T4",
	} {
		if got := plainNumber(cell); got != want {
			t.Errorf("%q became %q, want %q", cell, got, want)
		}
	}
}
