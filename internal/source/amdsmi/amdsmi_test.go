package amdsmi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/amdsmi"
	"github.com/gputally/gputally/internal/source/stream"
)

func show[T any](value *T) string {
	if value == nil {
		return "?"
	}
	return fmt.Sprint(*value)
}

func TestRead(t *testing.T) {
	for _, test := range []struct {
		name, text, kind string
		want             []string
	}{
		{
			name: "rocm-smi, after a warning and in numeric order",
			text: `WARNING: AMD GPU device(s) is/are in a low-power state
				{"card10": {"GPU use (%)": "N/A", "Temperature (Sensor junction) (C)": "61.0"},
				"card9": {"GPU use (%)": "87", "VRAM Total Used Memory (B)": "1024", "PCI Bus": "0000:0C:00.0"},
				"system": {"Driver version": "6.1"}}`,
			kind: amdsmi.KindROCm,
			want: []string{"9 0000:0c:00 87% 1024B ?C", "10 ? ?% ?B 61C"},
		},
		{
			name: "amd-smi with units",
			text: `[{"gpu": 0, "usage": {"gfx_activity": {"value": 64, "unit": "%"}},
				"temperature": {"edge": {"value": "N/A", "unit": "C"}, "hotspot": {"value": 45, "unit": "C"}}}]`,
			kind: amdsmi.KindAMD,
			want: []string{"0 ? 64% ?B 45C"},
		},
		{
			name: "amd-smi with CPUs first",
			text: `{"cpu_data": [{"cpu": 0}], "gpu_data": [{"gpu": 1, "usage": {"gfx_activity": 5}}]}`,
			kind: amdsmi.KindAMD,
			want: []string{"1 ? 5% ?B ?C"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			text, err := stream.Open(strings.NewReader(test.text), 0)
			if err != nil {
				t.Fatal(err)
			}
			if kind := amdsmi.KindOf(text.Head, text.Head); kind != test.kind {
				t.Fatalf("the kind is %q", kind)
			}
			out := source.NewResult("")
			err = source.ReadSamples(test.kind, &source.Options{Zone: time.UTC}, out, func(s *source.Samples) error {
				return amdsmi.Read(text, s)
			})
			var got []string
			for _, gpu := range out.Devices {
				got = append(got, fmt.Sprintf("%s %s %s%% %sB %sC",
					show(gpu.Index), show(gpu.PCI), show(gpu.Utilization),
					show(gpu.MemoryUsed), show(gpu.Temperature)))
			}
			if err != nil || len(out.Problems) > 0 || !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q; %v %v", got, test.want, err, out.Problems)
			}
		})
	}
}

func TestOtherJSONIsNotRecognised(t *testing.T) {
	for _, text := range []string{`[{"gpu": 2, "job": "a"}]`, `{"cardinality": 3}`, `{"cpu_data": [{"cpu": 0}]}`} {
		if kind := amdsmi.KindOf([]byte(text), []byte(text)); kind != "" {
			t.Errorf("%s is taken for %s", text, kind)
		}
	}
}
