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
	// tensorFusion is the prefix of TensorFusion's labels and annotations.
	tensorFusion = "tensor-fusion.ai/"
	// indexAnnotation is where PaddleFlow lists the indexes of a pod's GPUs.
	indexAnnotation = "baidu_com_gpu_idx"
)

// podGrant returns what a pod holds apart from its resource claims, and the indexes of those GPUs if the pod
// states them. A malformed annotation or an unknown resource is not an error: it makes the grant unpriced.
func podGrant(o *object) (fleet.Grant, []int, error) {
	var grant fleet.Grant
	if isReservationPod(o) {
		return grant, nil, nil
	}
	var unknownResources []string
	held, err := o.Spec.requestedGPUs(func(name string) { unknownResources = append(unknownResources, name) })
	if err != nil {
		return grant, nil, err
	}
	if parts := allocatedParts(o); len(parts) > 0 {
		held = parts
	}

	annotations := o.Metadata.Annotations
	var annotationErr error
	// KAI's annotations have such common names that, on a pod with other GPUs, they may be somebody else's.
	if held.isEmpty() && asksForKAIPart(annotations) {
		held, annotationErr = kaiParts(annotations)
	}
	// A TensorFusion client only repeats the annotations of the worker that holds its GPUs.
	if o.Metadata.Labels[tensorFusion+"component"] != "client" {
		claim, gpus, err := tensorFusionClaim(annotations)
		grant.Claim = claim
		held[wholeCard] = cmp.Or(held[wholeCard], gpus)
		annotationErr = cmp.Or(annotationErr, err)
	}
	indexes, indexErr := gpuIndexes(annotations)
	annotationErr = cmp.Or(annotationErr, indexErr)
	if held.isEmpty() && (len(indexes) > 0 || indexErr != nil) {
		held[wholeCard] = fleet.Share(max(len(indexes), 1)) * fleet.OneGPU
	}

	if !held.isEmpty() {
		// On a pod that has GPUs, another resource under nvidia.com is most likely a network adapter.
		unknownResources = slices.DeleteFunc(unknownResources, func(name string) bool {
			return !gpuWords.MatchString(strings.ToLower(name))
		})
	}
	switch {
	case annotationErr != nil:
		grant.Unpriced = "the annotation " + annotationErr.Error()
	case len(unknownResources) > 0 && len(indexes) == 0:
		grant.Unpriced = fmt.Sprintf("the resource %.100s is not understood, so its part of a card is not known",
			slices.Min(unknownResources))
		if held.isEmpty() {
			held[wholeCard] = fleet.OneGPU
		}
	}
	grant.Devices = held.devices(o.Spec.NodeSelector)
	return grant, indexes, fleet.CheckDevices(grant.Devices)
}

// requestedGPUs follows the scheduler's rule: containers and sidecars add up, and an init container counts only
// if it, together with the sidecars before it, needs more. It calls onUnknown with resources that may be GPUs too.
func (spec *podSpec) requestedGPUs(onUnknown func(name string)) (gpuCounts, error) {
	longRunning := gpuCounts{}
	peak := gpuCounts{}
	for i, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		gpus, err := c.requestedGPUs(onUnknown)
		if err != nil {
			return nil, err
		}
		inUse := longRunning
		if i < len(spec.InitContainers) && !c.isSidecar() {
			inUse = maps.Clone(longRunning) // The container exits before the next one starts.
		}
		for slice, count := range gpus {
			inUse.increase(slice, count)
		}
		for slice, count := range inUse {
			peak[slice] = max(peak[slice], count)
		}
	}
	return peak, nil
}

// isSidecar reports whether an init container keeps running beside the pod's other containers.
func (c *container) isSidecar() bool { return strings.EqualFold(string(c.RestartPolicy), "always") }

// resources returns a container's limits, and its requests where it has no limit.
func (c *container) resources() map[string]scalar {
	resources := map[string]scalar{}
	maps.Copy(resources, c.Resources.Requests)
	maps.Copy(resources, c.Resources.Limits)
	return resources
}

func (c *container) requestedGPUs(onUnknown func(name string)) (gpuCounts, error) {
	resources := c.resources()
	gpus := gpuCounts{}
	if err := gpus.add(resources, onUnknown); err != nil {
		return nil, err
	}
	part, isPart, err := requestedPart(resources)
	if err != nil {
		return nil, err
	}
	if isPart {
		// The number of GPUs then says of how many cards the container gets that part.
		cards := cmp.Or(gpus[wholeCard], fleet.OneGPU)
		delete(gpus, wholeCard)
		gpus[part.Slice()] += cards
	}
	return gpus, nil
}

// tensorFusionClaim reads the annotations of a TensorFusion worker, and returns no GPUs for any other pod.
// If one annotation is malformed, the values of the others are returned with the error.
func tensorFusionClaim(annotations map[string]scalar) (fleet.VGPUClaim, fleet.Share, error) {
	const (
		millionths = 1_000_000
		maxGPUs    = 1024 * fleet.OneGPU
	)
	var quantities quantityReader
	read := func(name string, scale int64) int64 {
		return quantities.read(name, annotations[name], scale)
	}
	claim := fleet.VGPUClaim{
		TFLOPSRequest: read(tensorFusion+"tflops-request", millionths),
		TFLOPSLimit:   read(tensorFusion+"tflops-limit", millionths),
		VRAMRequest:   read(tensorFusion+"vram-request", 1),
		VRAMLimit:     read(tensorFusion+"vram-limit", 1),
	}
	if claim == (fleet.VGPUClaim{}) && quantities.err == nil {
		return claim, 0, nil
	}
	gpus := fleet.Share(read(tensorFusion+"gpu-count", int64(fleet.OneGPU)))
	if gpus > maxGPUs {
		tooMany := fmt.Errorf("%sgpu-count: %s is more than a node could have", tensorFusion, gpus)
		return claim, fleet.OneGPU, cmp.Or(quantities.err, tooMany)
	}
	return claim, cmp.Or(gpus, fleet.OneGPU), quantities.err
}

// gpuIndexes reads PaddleFlow's annotation, whose name may be in any letter case.
func gpuIndexes(annotations map[string]scalar) ([]int, error) {
	var text string
	for name, value := range annotations {
		if strings.EqualFold(name, indexAnnotation) {
			text = max(text, string(value)) // Among several spellings, the map's order must not decide.
		}
	}
	const indexBits = 10
	var indexes []int
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		index, err := strconv.ParseUint(item, 10, indexBits)
		if err != nil {
			return nil, fmt.Errorf("%s: %.40q is not a list of GPU indexes, such as 0,1", indexAnnotation, text)
		}
		indexes = append(indexes, int(index))
	}
	slices.Sort(indexes)
	return slices.Compact(indexes), nil
}
