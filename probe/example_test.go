package probe_test

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gputally/gputally/probe"
)

func ExampleTelemetry_Device() {
	gpu := probe.New("gpu-17").Device("GPU-34319582")
	gpu.Allocated()
	gpu.SetVRAM(2048, 4096)
	gpu.KernelEnter()
	if err := json.NewEncoder(os.Stdout).Encode(gpu.Snapshot()); err != nil {
		log.Fatal(err)
	}
	// Output: {"allocations_total":1,"oom_total":0,"max_generation_observed":0,"kernels_in_flight":1,"kernels_total":1,"vram_free_bytes":2048,"vram_total_bytes":4096}
}
