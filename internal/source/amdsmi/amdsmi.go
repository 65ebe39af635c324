// Package amdsmi reads the JSON of AMD's rocm-smi and amd-smi.
package amdsmi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
)

// The kinds of file.
const (
	KindROCm = "rocm-smi-json"
	KindAMD  = "amd-smi-json"
)

var (
	rocmStart = regexp.MustCompile(`(?im)^\s*\{\s*("system"\s*:\s*\{[^{}]*\}\s*,\s*)?"card\d+"\s*:`)
	amdStart  = regexp.MustCompile(`(?m)^\s*(\{\s*"\w+_data"\s*:\s*\[|\[\s*\{\s*")`)
	// A GPU is an object with its number, and with parts under these names.
	amdNumber = regexp.MustCompile(`"gpu"\s*:\s*"?\d`)
	amdPart   = regexp.MustCompile(`"(usage|power|clock|temperature|mem_usage|asic|bus|pcie|ecc|fan|energy)"\s*:\s*\{|"bdf"\s*:`)
)

// KindOf returns "" unless a file that starts with top, and goes on as head, is of either tool. Both may
// print warnings first, and amd-smi may list every CPU core before the GPUs.
func KindOf(top, head []byte) string {
	if rocmStart.Match(top) {
		return KindROCm
	}
	if !amdStart.Match(top) {
		return ""
	}
	if gpus := bytes.Index(head, []byte(`"gpu_data"`)); gpus >= 0 {
		top = head[gpus:min(len(head), gpus+len(top))]
	}
	if amdNumber.Match(top) && amdPart.Match(top) {
		return KindAMD
	}
	return ""
}

// origins have the keys of rocm-smi, and then those of amd-smi. MI300 has no edge sensor.
var origins = []device.Origin{
	{Reading: "utilization_percent", Keys: []string{"gpu use (%)", "usage/gfx_activity"}},
	{Reading: "memory_utilization_percent", Keys: []string{"gpu memory read/write activity (%)", "usage/umc_activity"}},
	{Reading: "memory_used_bytes", Keys: []string{"vram total used memory (b)"}},
	{Reading: "memory_used_bytes", Unit: "MB", Keys: []string{"mem_usage/used_vram"}},
	{Reading: "memory_free_bytes", Unit: "MB", Keys: []string{"mem_usage/free_vram"}},
	{Reading: "memory_total_bytes", Keys: []string{"vram total memory (b)"}},
	{Reading: "memory_total_bytes", Unit: "MB", Keys: []string{"mem_usage/total_vram", "vram/size"}},
	{Reading: "temperature_celsius", Keys: []string{"temperature (sensor edge) (c)", "temperature (sensor junction) (c)", "temperature/edge", "temperature/hotspot"}},
	{Reading: "memory_temperature_celsius", Keys: []string{"temperature (sensor memory) (c)", "temperature/mem"}},
	{Reading: "fan_percent", Keys: []string{"fan speed (%)", "fan/usage"}},
	{Reading: "power_watts", Keys: []string{"average graphics package power (w)", "current socket graphics package power (w)", "power/socket_power"}},
	{Reading: "power_limit_watts", Keys: []string{"max graphics package power (w)", "limit/socket_power"}},
	{Reading: "energy_joules", Keys: []string{"energy/total_energy_consumption"}},
	{Reading: "sm_clock_mhz", Keys: []string{"sclk clock speed:", "clock/gfx_0/clk"}},
	{Reading: "memory_clock_mhz", Keys: []string{"mclk clock speed:", "clock/mem_0/clk"}},
	{Reading: "pcie_replays", Keys: []string{"pcie replay count", "pcie/replay_count"}},
	{Reading: "ecc_corrected_errors", Keys: []string{"ecc/total_correctable_count"}},
	{Reading: "ecc_uncorrected_errors", Keys: []string{"ecc/total_uncorrectable_count"}},
}

// Read reads one document, or several in a row.
func Read(text *stream.Text, samples *source.Samples) error {
	pattern := map[string]*regexp.Regexp{KindROCm: rocmStart, KindAMD: amdStart}[samples.Kind]
	start := pattern.FindIndex(text.Head)[0]
	text.Skip(start)
	return document.ReadJSON(text, 1+bytes.Count(text.Head[:start], []byte("\n")), samples.Result, func(item document.Item) error {
		var members map[string]json.RawMessage
		if err := item.Decode(&members); err != nil {
			samples.Problem(item.Line, err.Error())
			return nil
		}
		for _, card := range cardsIn(members, item.JSON) {
			gpu, impossible, bad := card.gpu()
			if err := samples.AddGPU(item.Line, gpu, impossible, bad); err != nil {
				return err
			}
		}
		return nil
	})
}

// card is the values of one GPU, by their paths in lower case.
type card map[string]string

func cardsIn(members map[string]json.RawMessage, whole []byte) (cards []card) {
	var list []json.RawMessage
	if members["gpu"] != nil {
		list = append(list, whole)
	} else {
		_ = json.Unmarshal(members["gpu_data"], &list) // rocm-smi has none
	}
	for _, item := range list {
		cards = append(cards, flatten(item))
	}
	for _, key := range slices.Collect(maps.Keys(members)) {
		if number, ok := strings.CutPrefix(strings.ToLower(key), "card"); ok && device.Count(number) != nil {
			cards = append(cards, flatten(members[key]))
			cards[len(cards)-1]["gpu"] = number
		}
	}
	slices.SortStableFunc(cards, func(a, b card) int {
		return cmp.Or(cmp.Compare(len(a["gpu"]), len(b["gpu"])), cmp.Compare(a["gpu"], b["gpu"]))
	})
	return cards
}

func flatten(raw []byte) card {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // it was decoded once already
	c := card{}
	c.add("", tree, 0)
	return c
}

func (c card) add(path string, value any, depth int) {
	switch members, isObject := value.(map[string]any); {
	case members["unit"] != nil && members["value"] != nil && device.Text(fmt.Sprint(members["value"])) != nil:
		c[path] = fmt.Sprint(members["value"], " ", members["unit"])
	case members["value"] != nil:
		c.add(path, members["value"], depth)
	case isObject && depth < 4:
		for key, member := range members {
			c.add(strings.TrimPrefix(path+"/"+strings.ToLower(strings.TrimSpace(key)), "/"), member, depth+1)
		}
	case !isObject && value != nil:
		c[path] = fmt.Sprint(value)
	}
}

func (c card) first(keys ...string) *string {
	for _, key := range keys {
		if text := device.Text(c[key]); text != nil {
			return text
		}
	}
	return nil
}

func (c card) gpu() (gpu device.GPU, impossible int, bad error) {
	gpu = device.NewGPU()
	gpu.UUID, gpu.Model = c.first("unique id", "uuid"), c.first("card series", "device name", "asic/market_name")
	gpu.PCI, gpu.Index = device.PCI(*cmp.Or(c.first("pci bus", "bdf", "bus/bdf"), new(""))), device.Count(c["gpu"])
	impossible, bad = gpu.Fill(origins, c)
	return gpu, impossible, bad
}
