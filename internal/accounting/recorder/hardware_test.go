package recorder

import (
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

const gib = 1 << 30

func parseHardware(t *testing.T, text string) Hardware {
	t.Helper()
	type section struct {
		Models   ModelsConfig   `yaml:"models"`
		Oversell OversellConfig `yaml:"oversell"`
	}
	hardware, err := strictyaml.Load("c.yaml", []byte(text), func(s strictyaml.Located[section]) (Hardware, error) {
		return NewHardware(s.Value.Models, s.Value.Oversell)
	})
	if err != nil {
		t.Fatal(err)
	}
	return hardware
}

func TestTheConfigSizesAGPUBeforeTheNodeAndTheName(t *testing.T) {
	hardware := parseHardware(t, `models: {"*X1*": {tflops: 100}, "*x*": {tflops: 7, vram: 2GiB}}`)
	sizes := sizeCache{hardware: hardware, byModel: map[string]knownSizes{}}
	for _, c := range []struct {
		model    string
		nodeVRAM int64
		want     gpuSize
	}{
		{"x1", 9 * gib, gpuSize{tflops: 100, vram: 2 * gib}},
		{"X2", 0, gpuSize{tflops: 7, vram: 2 * gib}},
		{"a100-80gb", 0, gpuSize{tflops: 312, vram: 80 * gib}},
		{"a100-80gb", 79 * gib, gpuSize{tflops: 312, vram: 79 * gib}},
		{"a100_1g.10gb", 0, gpuSize{}},
	} {
		if got := sizes.of(c.model, &fleet.Node{VRAM: c.nodeVRAM}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.model, got, c.want)
		}
	}
}

func TestOversellByPool(t *testing.T) {
	hardware := parseHardware(t, `oversell: {Spot: {tflops_percent: 200 %}, "*": {host_disk_percent: 0}}`)
	for pool, want := range map[string]oversell{
		"SPOT":  {tflops: 2, hostMemory: 0.5, hostDisk: 0.7},
		"other": {tflops: 5, hostMemory: 0.5, hostDisk: 0},
	} {
		if got := hardware.oversellOf(pool); got != want {
			t.Errorf("%s: got %+v, want %+v", pool, got, want)
		}
	}
}
