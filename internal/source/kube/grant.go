package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	tensorFusion    = "tensor-fusion.ai/"
	indexAnnotation = "baidu_com_gpu_idx"
)

// podGrant returns what a pod holds apart from resource claims, and the indexes of those
// GPUs if it says them.
func podGrant(o *object) (grant fleet.Grant, indexes []int, err error) {
	if isReservation(o) {
		return grant, nil, nil
	}
	var unknown []string
	held, err := o.Spec.wanted(func(name string) { unknown = append(unknown, name) })
	if err != nil {
		return grant, nil, err
	}
	if parts, isPart := allocatedParts(o); isPart {
		held = parts
	}
	parts, isPart, flaw := annotatedParts(o.Metadata.Annotations)
	if isPart && held.isEmpty() {
		held = parts
	} else {
		flaw = nil // the names are common enough to be somebody else's
	}

	// A TensorFusion client repeats the annotations of the worker that has its GPUs.
	if o.Metadata.Labels[tensorFusion+"component"] != "client" {
		claim, pooled, errClaim := pooledClaim(o.Metadata.Annotations)
		grant.Claim = claim
		held[""] = cmp.Or(held[""], pooled)
		flaw = cmp.Or(flaw, errClaim)
	}
	indexes, errIndexes := gpuIndexes(o.Metadata.Annotations)
	if held.isEmpty() && (len(indexes) > 0 || errIndexes != nil) {
		held[""] = fleet.Share(max(len(indexes), 1)) * fleet.OneGPU
	}

	if !held.isEmpty() {
		// Beside GPUs, another of NVIDIA's resources is most likely a network adapter.
		unknown = slices.DeleteFunc(unknown, func(name string) bool { return !gpuWords.MatchString(strings.ToLower(name)) })
	}
	if flaw = cmp.Or(flaw, errIndexes); flaw != nil {
		grant.Unpriced = "the annotation " + flaw.Error()
	} else if len(unknown) > 0 && len(indexes) == 0 {
		grant.Unpriced = fmt.Sprintf("the resource %.100s is not understood, so its part of a card is not known", slices.Min(unknown))
		if held.isEmpty() {
			held[""] = fleet.OneGPU
		}
	}
	grant.Devices = held.devices(o.Spec.NodeSelector)
	return grant, indexes, fleet.CheckDevices(grant.Devices)
}

func (c *container) wanted() map[string]scalar {
	wanted := map[string]scalar{}
	maps.Copy(wanted, c.Resources.Requests)
	maps.Copy(wanted, c.Resources.Limits)
	return wanted
}

// gpus returns what a container asks for, and calls unknown with resources that may be more.
func (c *container) gpus(unknown func(name string)) (counts, error) {
	wanted, gpus := c.wanted(), counts{}
	if err := gpus.add(wanted, unknown); err != nil {
		return nil, err
	}
	part, isPart, err := requestedPart(wanted)
	if isPart {
		cards := cmp.Or(gpus[""], fleet.OneGPU)
		delete(gpus, "")
		gpus[part.Slice()] += cards
	}
	return gpus, err
}

func (c counts) isEmpty() bool {
	for _, count := range c {
		if count > 0 {
			return false
		}
	}
	return true
}

// wanted follows the scheduler's rule: containers and sidecars add up, and an
// init container counts only if it, with the sidecars before it, needs more.
func (spec *podSpec) wanted(unknown func(name string)) (counts, error) {
	running, peak := counts{}, counts{}
	for i, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		into := running
		if i < len(spec.InitContainers) && !strings.EqualFold(string(c.RestartPolicy), "always") {
			into = maps.Clone(running)
		}
		gpus, err := c.gpus(unknown)
		if err != nil {
			return nil, err
		}
		for slice, count := range gpus {
			into[slice] = min(into[slice]+count, fleet.MaxShare+1)
		}
		for slice, count := range into {
			peak[slice] = max(peak[slice], count)
		}
	}
	return peak, nil
}

// devices takes their model from a node selector.
func (c counts) devices(selector map[string]scalar) (devices []fleet.Device) {
	model, _, _ := productModel(selector)
	unit := selectedUnit(selector)
	for slice, count := range c {
		if count > 0 {
			devices = append(devices, fleet.Device{Model: model, Slice: cmp.Or(slice, unit), Count: count})
		}
	}
	fleet.SortDevices(devices)
	return devices
}

// pooledClaim reads the annotations of a TensorFusion worker. One that is malformed
// leaves the rest standing.
func pooledClaim(annotations map[string]scalar) (claim fleet.Claim, gpus fleet.Share, err error) {
	read := func(name string, scale int64) int64 {
		text := annotations[tensorFusion+name]
		if text == "" {
			return 0
		}
		n, problem := quantity(tensorFusion+name, text, scale)
		err = cmp.Or(err, problem)
		return n
	}
	claim = fleet.Claim{
		TFLOPSRequest: read("tflops-request", 1_000_000), TFLOPSLimit: read("tflops-limit", 1_000_000),
		VRAMRequest: read("vram-request", 1), VRAMLimit: read("vram-limit", 1),
	}
	if claim == (fleet.Claim{}) && err == nil {
		return claim, 0, nil
	}
	const mostGPUs = 1024 * fleet.OneGPU
	if gpus = fleet.Share(read("gpu-count", int64(fleet.OneGPU))); gpus > mostGPUs {
		gpus, err = 0, cmp.Or(err, fmt.Errorf("%sgpu-count: %s is more than a node could have", tensorFusion, gpus))
	}
	return claim, cmp.Or(gpus, fleet.OneGPU), err
}

// gpuIndexes reads PaddleFlow's annotation, whose name has any letter case.
func gpuIndexes(annotations map[string]scalar) (indexes []int, _ error) {
	var text string
	for name, value := range annotations {
		if strings.EqualFold(name, indexAnnotation) {
			text = max(text, string(value))
		}
	}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		index, err := strconv.ParseUint(item, 10, 10)
		if err != nil {
			return nil, fmt.Errorf("%s: %.40q is not a list of GPU indexes, such as 0,1", indexAnnotation, text)
		}
		indexes = append(indexes, int(index))
	}
	slices.Sort(indexes)
	return slices.Compact(indexes), nil
}
