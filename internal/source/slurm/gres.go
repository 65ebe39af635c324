package slurm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// listKind is one of Slurm's two ways to list resources.
type listKind uint8

const (
	// In a GRES list, such as "gpu:a100:2(S:0-1),gpu:1", all entries add up.
	gresList listKind = iota
	// In a TRES list, such as "cpu=8,gres/gpu=3,gres/gpu:a100=2", the entry without a model is the total, and those
	// with one are parts of it.
	tresList
)

// resource is a count of GPUs, or of slices of one.
type resource struct {
	// name is "gpu", "shard" or "mps".
	name, model string
	count       int64
}

const (
	gpuResource = "gpu"
	// oldGPUResource is Slurm's internal id for "gpu", which versions before 18.08 printed in AllocGRES.
	oldGPUResource = "7696487"

	maxCount = int64(fleet.MaxShare / fleet.OneGPU)
)

// ParseGPUs returns the GPUs in a job's TRES or GRES list.
func ParseGPUs(list string) ([]fleet.Device, error) {
	resources, err := parseResources(list)
	if err != nil {
		return nil, err
	}
	if strings.Contains(list, "=") {
		return jobDevices(resources, tresList)
	}
	return jobDevices(resources, gresList)
}

// parseResources reads a list of either kind, and keeps only its GPUs and slices.
func parseResources(list string) ([]resource, error) {
	var resources []resource
	for _, item := range fleet.SplitList(list) {
		name, count := splitItem(strings.TrimSpace(item))
		r, isGPU, err := newResource(name, count)
		if err != nil {
			return nil, err
		}
		if isGPU {
			resources = append(resources, r)
		}
	}
	return resources, nil
}

// splitItem splits an item such as "gres/gpu:a100=2" or "gpu:a100:2(S:0-1)" into "gpu:a100" and "2".
func splitItem(item string) (name, count string) {
	item, isTRES := cutPrefixFold(item, "gres/")
	if isTRES && !strings.Contains(item, "=") && !endsInDigit(item) {
		return item, "" // a TRES always has a count, so this item is cut off and must be refused
	}
	item, _ = cutPrefixFold(item, "gres:")
	if name, count, found := strings.Cut(item, "="); found {
		return strings.TrimSpace(name), strings.TrimSpace(count)
	}

	// A model may be "(null)". Any other parenthesis starts a list of sockets or indexes.
	item, _, _ = strings.Cut(strings.ReplaceAll(item, "(null)", ""), "(")
	colon := strings.LastIndexByte(item, ':')
	if colon >= 0 && isCount(item[colon+1:]) {
		return item[:colon], item[colon+1:]
	}
	return item, "1"
}

// cutPrefixFold is like strings.CutPrefix, but ignores letter case, and never leaves an empty string.
func cutPrefixFold(text, prefix string) (string, bool) {
	if len(text) > len(prefix) && strings.EqualFold(text[:len(prefix)], prefix) {
		return text[len(prefix):], true
	}
	return text, false
}

func endsInDigit(text string) bool { return strings.TrimRight(text, "0123456789") != text }

func isCount(text string) bool {
	_, err := strconv.ParseUint(strings.TrimRight(text, "Kk"), 10, 64)
	return err == nil
}

// newResource takes a name such as "gpu" or "gpu:a100". It reports false for anything that is not a GPU or a slice of
// one, such as "gpumem".
func newResource(nameAndModel, countText string) (r resource, isGPU bool, err error) {
	name, model, _ := strings.Cut(nameAndModel, ":")
	name = strings.ToLower(name)
	if name == oldGPUResource {
		name = gpuResource
	}
	if name != gpuResource && name != fleet.SliceShard && name != fleet.SliceMPS {
		return resource{}, false, nil
	}
	model = strings.TrimSuffix(model, "no_consume")
	model = strings.TrimSuffix(model, ":")
	if model == "(null)" {
		model = ""
	}
	count, ok := parseCount(countText)
	if !ok {
		return resource{}, false, fmt.Errorf("%.30q is not a count of %s from 0 to 1,000,000", countText, name)
	}
	return resource{name: name, model: model, count: count}, true, nil
}

// parseCount reads a whole number. Slurm may shorten a large one to a multiple of 1,024, as in "1.50K".
func parseCount(text string) (int64, bool) {
	digits, isShortened := strings.CutSuffix(strings.ToUpper(text), "K")
	thousandths, err := fleet.ParseFixed(digits, 3)
	if err != nil || thousandths > maxCount*1000 {
		return 0, false
	}
	if isShortened {
		rounded := (thousandths*1024 + 500) / 1000
		return rounded, rounded <= maxCount
	}
	return thousandths / 1000, thousandths%1000 == 0
}

// jobDevices returns what a job holds. Slurm gives a job either GPUs or slices of one, so counting slices beside GPUs
// would count the same card twice.
func jobDevices(resources []resource, kind listKind) ([]fleet.Device, error) {
	for _, name := range [...]string{gpuResource, fleet.SliceShard, fleet.SliceMPS} {
		devices := devicesOf(resources, name, kind)
		if len(devices) > 0 {
			return devices, fleet.CheckDevices(devices)
		}
	}
	return nil, nil
}

// devicesOf counts the resources that have one name, by model.
func devicesOf(resources []resource, name string, kind listKind) []fleet.Device {
	var withoutModel int64
	hasTotal := false
	for _, r := range resources {
		if r.name != name || r.model != "" {
			continue
		}
		if kind == tresList {
			withoutModel = r.count
			hasTotal = true
		} else {
			withoutModel += r.count
		}
	}

	var devices []fleet.Device
	for _, r := range resources {
		if r.name != name || r.model == "" {
			continue
		}
		if hasTotal {
			r.count = min(r.count, withoutModel)
			withoutModel -= r.count
		}
		devices = addResource(devices, r)
	}
	devices = addResource(devices, resource{name: name, count: withoutModel})
	fleet.SortDevices(devices)
	return devices
}

// addResource adds a count to the entry of devices that has its model, or as a new entry.
func addResource(devices []fleet.Device, r resource) []fleet.Device {
	if r.count == 0 {
		return devices
	}
	count := fleet.Share(r.count) * fleet.OneGPU
	if at := slices.IndexFunc(devices, func(d fleet.Device) bool { return d.Model == r.model }); at >= 0 {
		devices[at].Count += count
		return devices
	}
	device := fleet.Device{Model: r.model, Count: count}
	if r.name != gpuResource {
		device.Slice = r.name
	}
	return append(devices, device)
}
