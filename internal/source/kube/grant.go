package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/fleet"
)

const (
	tensorFusion    = "tensor-fusion.ai/"
	indexAnnotation = "baidu_com_gpu_idx"
)

func notUnderstood(resource string) string {
	return "the bill may be low: the resource " + resource + " is not understood, and is not billed"
}

// podGrant returns what a pod holds apart from resource claims, and the indexes of those
// GPUs if it says them. It calls unknown with resources that may be GPUs too.
func podGrant(o *object, unknown func(name string)) (grant fleet.Grant, indexes []int, err error) {
	peak, err := o.Spec.wanted(unknown)
	if err != nil {
		return grant, nil, err
	}
	var pooled fleet.Share
	var flaw error
	// A TensorFusion client repeats the annotations of the worker that has its GPUs.
	if o.Metadata.Labels[tensorFusion+"component"] != "client" {
		grant.Claim, pooled, flaw = pooledClaim(o.Metadata.Annotations)
	}
	indexes, errIndexes := gpuIndexes(o.Metadata.Annotations)
	if flaw = cmp.Or(flaw, errIndexes); flaw != nil {
		grant.Unpriced = "the annotation " + flaw.Error()
	}
	peak[""] = cmp.Or(peak[""], pooled)
	if grant.Devices = peak.devices(o.Spec.NodeSelector); len(grant.Devices) == 0 && (len(indexes) > 0 || errIndexes != nil) {
		grant.Devices = counts{"": fleet.Share(max(len(indexes), 1)) * fleet.OneGPU}.devices(o.Spec.NodeSelector)
	}
	return grant, indexes, fleet.CheckDevices(grant.Devices)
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
		wanted := map[string]scalar{}
		maps.Copy(wanted, c.Resources.Requests)
		maps.Copy(wanted, c.Resources.Limits)
		if err := into.add(wanted, unknown); err != nil {
			return nil, err
		}
		for slice, count := range into {
			peak[slice] = max(peak[slice], count)
		}
	}
	return peak, nil
}

// devices takes their model from a node selector.
func (c counts) devices(selector map[string]scalar) (devices []fleet.Device) {
	model, unit := productModel(selector)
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
