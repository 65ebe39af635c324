// Package slurm reads what Slurm's commands print: jobs from sacct, as text or
// JSON, and nodes from scontrol and sinfo. Follow runs those commands itself.
package slurm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// resource is a count of one generic resource, such as gpu:a100.
type resource struct {
	name, model string
	count       int64
}

const maxCount = int64(fleet.MaxShare / fleet.OneGPU)

// newResource takes a name such as "gpu" or "gpu:a100". It reports false for
// what is not a GPU or a slice of one, such as gpumem.
func newResource(name, count string) (resource, bool, error) {
	name, model, _ := strings.Cut(name, ":")
	// Slurm before 18.08 printed this number, its id for "gpu", in AllocGRES.
	if name = strings.ToLower(name); name == "7696487" {
		name = "gpu"
	}
	if name != "gpu" && name != fleet.SliceShard && name != fleet.SliceMPS {
		return resource{}, false, nil
	}
	if model = strings.TrimSuffix(strings.TrimSuffix(model, "no_consume"), ":"); model == "(null)" {
		model = ""
	}
	digits, kilo := strings.CutSuffix(strings.ToUpper(count), "K")
	n, err := fleet.ParseFixed(digits, 3)
	if kilo && n <= maxCount*1000 {
		n = (n*1024 + 500) / 1000 * 1000
	}
	if err != nil || n%1000 != 0 || n/1000 > maxCount {
		return resource{}, false, fmt.Errorf("%.30q is not a count of %s from 0 to 1,000,000", count, name)
	}
	return resource{name, model, n / 1000}, true, nil
}

// parseResources reads a TRES list such as "cpu=8,gres/gpu:a100=2", or a GRES
// list such as "gpu:a100:2(S:0-1)".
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

func splitItem(item string) (name, count string) {
	for _, prefix := range [...]string{"gres/", "gres:"} {
		if len(item) > len(prefix) && strings.EqualFold(item[:len(prefix)], prefix) {
			item = item[len(prefix):]
			// In a TRES list every item has a count.
			if prefix == "gres/" && !strings.Contains(item, "=") && !strings.ContainsAny(item[len(item)-1:], "0123456789") {
				return item, ""
			}
		}
	}
	if name, count, found := strings.Cut(item, "="); found {
		return strings.TrimSpace(name), strings.TrimSpace(count)
	}
	item, _, _ = strings.Cut(strings.ReplaceAll(item, "(null)", ""), "(")
	if colon := strings.LastIndexByte(item, ':'); colon >= 0 {
		if _, err := strconv.ParseUint(strings.TrimRight(item[colon+1:], "Kk"), 10, 64); err == nil {
			return item[:colon], item[colon+1:]
		}
	}
	return item, "1"
}

// devicesOf counts the resources of one name. In a TRES list the untyped entry
// is the total and the typed ones are parts of it; in a GRES list they add.
func devicesOf(resources []resource, name string, isTRES bool) []fleet.Device {
	slice := name
	if name == "gpu" {
		slice = ""
	}
	var devices []fleet.Device
	var untyped int64
	hasTotal := false
	for _, r := range resources {
		if r.name == name && r.model == "" {
			hasTotal = isTRES
			if untyped += r.count; isTRES {
				untyped = r.count
			}
		}
	}
	add := func(model string, count int64) {
		at := slices.IndexFunc(devices, func(d fleet.Device) bool { return d.Model == model })
		if at >= 0 {
			devices[at].Count += fleet.Share(count) * fleet.OneGPU
		} else if count > 0 {
			devices = append(devices, fleet.Device{Model: model, Slice: slice, Count: fleet.Share(count) * fleet.OneGPU})
		}
	}
	for _, r := range resources {
		if r.name == name && r.model != "" {
			if hasTotal {
				r.count = min(r.count, untyped)
				untyped -= r.count
			}
			add(r.model, r.count)
		}
	}
	add("", untyped)
	fleet.SortDevices(devices)
	return devices
}

// jobDevices returns what a job holds. Slurm gives a job GPUs or slices of one,
// never both, so slices beside GPUs would count the same card twice.
func jobDevices(resources []resource, isTRES bool) ([]fleet.Device, error) {
	for _, name := range [...]string{"gpu", fleet.SliceShard, fleet.SliceMPS} {
		if devices := devicesOf(resources, name, isTRES); len(devices) > 0 {
			return devices, fleet.CheckDevices(devices)
		}
	}
	return nil, nil
}

// ParseGPUs returns the GPUs in a job's TRES or GRES list.
func ParseGPUs(list string) ([]fleet.Device, error) {
	resources, err := parseResources(list)
	if err != nil {
		return nil, err
	}
	return jobDevices(resources, strings.Contains(list, "="))
}
