package amdsmi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
)

// origins says where each reading is found. In each list, rocm-smi's keys come before amd-smi's.
var origins = []device.ReadingSource{
	{Reading: "utilization_percent", Keys: []string{"gpu use (%)", "usage/gfx_activity"}},
	{Reading: "memory_utilization_percent", Keys: []string{"gpu memory read/write activity (%)", "usage/umc_activity"}},
	{Reading: "memory_used_bytes", Keys: []string{"vram total used memory (b)"}},
	{Reading: "memory_used_bytes", Unit: "MB", Keys: []string{"mem_usage/used_vram"}},
	{Reading: "memory_free_bytes", Unit: "MB", Keys: []string{"mem_usage/free_vram"}},
	{Reading: "memory_total_bytes", Keys: []string{"vram total memory (b)"}},
	{Reading: "memory_total_bytes", Unit: "MB", Keys: []string{"mem_usage/total_vram", "vram/size"}},
	{Reading: "temperature_celsius", Keys: []string{
		// The MI300 has no edge sensor, so its junction, or hotspot, stands in.
		"temperature (sensor edge) (c)", "temperature (sensor junction) (c)", "temperature/edge", "temperature/hotspot",
	}},
	{Reading: "memory_temperature_celsius", Keys: []string{"temperature (sensor memory) (c)", "temperature/mem"}},
	{Reading: "fan_percent", Keys: []string{"fan speed (%)", "fan/usage"}},
	{Reading: "power_watts", Keys: []string{
		"average graphics package power (w)", "current socket graphics package power (w)", "power/socket_power",
	}},
	{Reading: "power_limit_watts", Keys: []string{"max graphics package power (w)", "limit/socket_power"}},
	{Reading: "energy_joules", Keys: []string{"energy/total_energy_consumption"}},
	{Reading: "sm_clock_mhz", Keys: []string{"sclk clock speed:", "clock/gfx_0/clk"}},
	{Reading: "memory_clock_mhz", Keys: []string{"mclk clock speed:", "clock/mem_0/clk"}},
	{Reading: "pcie_replays", Keys: []string{"pcie replay count", "pcie/replay_count"}},
	{Reading: "ecc_corrected_errors", Keys: []string{"ecc/total_correctable_count"}},
	{Reading: "ecc_uncorrected_errors", Keys: []string{"ecc/total_uncorrectable_count"}},
}

// card has the values of one GPU, by their paths in lower case, such as "usage/gfx_activity".
type card map[string]string

// indexKey is where a card has its GPU's index.
const indexKey = "gpu"

// flatten turns a GPU's JSON object into a card.
func flatten(object []byte) card {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // It has been decoded once already, so it is valid.
	c := card{}
	c.add("", tree, 0)
	return c
}

func (c card) add(path string, value any, depth int) {
	const maxDepth = 4
	members, isObject := value.(map[string]any)
	switch {
	case value == nil:
	case !isObject:
		c[path] = fmt.Sprint(value)
	case members["value"] != nil:
		// amd-smi writes a measurement as {"value": 64, "unit": "%"}. The value may be "N/A".
		amount, unit := members["value"], members["unit"]
		if unit != nil && device.ParseText(fmt.Sprint(amount)) != nil {
			c[path] = fmt.Sprint(amount, " ", unit)
		} else {
			c.add(path, amount, depth)
		}
	case depth < maxDepth:
		for key, member := range members {
			memberPath := path + "/" + strings.ToLower(strings.TrimSpace(key))
			c.add(strings.TrimPrefix(memberPath, "/"), member, depth+1)
		}
	}
}

// firstText returns the value of the first of keys that is known, or nil.
func (c card) firstText(keys ...string) *string {
	for _, key := range keys {
		if text := device.ParseText(c[key]); text != nil {
			return text
		}
	}
	return nil
}

// gpu returns the card's record, the number of its readings that were impossible, and why any could not be read.
func (c card) gpu() (gpu device.GPU, impossible int, readErr error) {
	gpu = device.NewGPU()
	gpu.Index = device.ParseCount(c[indexKey])
	gpu.UUID = c.firstText("unique id", "uuid")
	gpu.Model = c.firstText("card series", "device name", "asic/market_name")
	if address := c.firstText("pci bus", "bdf", "bus/bdf"); address != nil {
		gpu.PCI = device.ParsePCI(*address)
	}
	impossible, readErr = gpu.Fill(origins, c)
	return gpu, impossible, readErr
}
