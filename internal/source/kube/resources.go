package kube

import (
	"cmp"
	"fmt"
	"math/big"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gputally/gputally/internal/model/fleet"
)

var (
	wholeGPUs = []string{"nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi"}

	modelLabels = []string{
		"nvidia.com/gpu.product", "amd.com/gpu.product-name", "beta.amd.com/gpu.product-name",
		"cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "karpenter.k8s.aws/instance-gpu-name",
		"gpu.nvidia.com/class", "accelerator",
	}
	poolLabels = []string{
		"cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool",
		"kubernetes.azure.com/agentpool", "agentpool", "nodepool", "pool", tensorFusion + "gpupool",
	}
)

// sliceOf says whether a resource is a GPU, and which slice of one if so.
func sliceOf(name string) (slice string, isGPU bool) {
	switch name = strings.ToLower(name); {
	case slices.Contains(wholeGPUs, name) || name == volcanoCount:
		return "", true
	case name == "nvidia.com/gpu.shared":
		return fleet.SliceShared, true
	}
	slice, isGPU = strings.CutPrefix(name, "nvidia.com/mig-")
	if profile, isShared := strings.CutSuffix(slice, ".shared"); isShared {
		slice = fleet.ReplicaOf(profile, 0)
	}
	return slice, isGPU
}

var (
	gpuWords = regexp.MustCompile(`gpu|vcuda|^amd\.com/[sdqc]px_`)
	// NVIDIA's network operator gives adapters any name under nvidia.com.
	otherWords = regexp.MustCompile(`nic|hostdev|rdma|roce|sriov|mlnx|net|infiniband|[/_-]ib|ibp|gdr|direct|imex|_monitoring$|/priority$`)
)

// looksLikeGPU is for resources that sliceOf does not know, such as another scheduler's shares, or
// GPUs under a name of the site's own.
func looksLikeGPU(name string) bool {
	name = strings.ToLower(name)
	if slices.Contains(partResources, name) || otherWords.MatchString("/"+path.Base(name)) {
		return false
	}
	return gpuWords.MatchString(name) || strings.HasPrefix(name, "nvidia.com/")
}

const (
	gkePartition = "cloud.google.com/gke-gpu-partition-size"
	gkeClients   = "cloud.google.com/gke-max-shared-clients-per-gpu"
)

// productModel reads the labels of a node, or a node selector. It returns the cards' model, the MIG
// profile if they are all cut into one, and whether they are time-sliced.
func productModel(labels map[string]scalar) (model, profile string, isShared bool) {
	model, isShared = strings.CutSuffix(firstOf(labels, modelLabels...), "-SHARED")
	model, profile = fleet.SplitMIG(model)
	profile = cmp.Or(profile, strings.ToLower(string(labels[gkePartition])))
	return model, profile, isShared || replicasIn(labels) > 1
}

// replicasIn returns how many pods may share what a node offers as one GPU, or 0 if labels do not say.
func replicasIn(labels map[string]scalar) int64 {
	return countIn(labels, "nvidia.com/gpu.replicas", gkeClients)
}

// countIn reads the first of keys that is set as a count, or returns 0.
func countIn(labels map[string]scalar, keys ...string) int64 {
	count, err := strconv.ParseUint(firstOf(labels, keys...), 10, 16)
	if err != nil {
		return 0
	}
	return int64(count)
}

// selectedUnit returns the slice that a pod gets for one GPU, as far as its node selector says.
func selectedUnit(selector map[string]scalar) string {
	_, profile, isShared := productModel(selector)
	replicas := replicasIn(selector)
	switch {
	case !isShared:
		return profile
	case profile != "":
		return fleet.ReplicaOf(profile, replicas)
	case replicas > 0:
		return fleet.ReplicaOf(fleet.SliceShared, replicas)
	}
	return fleet.SliceShared
}

// The quantity parser takes minutes over a long exponent.
var longExponent = regexp.MustCompile(`[eE][+-]?\d{3}`)

// quantity reads a Kubernetes quantity times scale, rounded down.
func quantity(name string, text scalar, scale int64) (int64, error) {
	if len(text) <= 40 && !longExponent.MatchString(string(text)) {
		if q, err := resource.ParseQuantity(string(text)); err == nil && q.Sign() >= 0 {
			if value, ok := new(big.Rat).SetString(q.AsDec().String()); ok {
				scaled := new(big.Int).Mul(value.Num(), big.NewInt(scale))
				if scaled.Quo(scaled, value.Denom()); scaled.BitLen() < 56 {
					return scaled.Int64(), nil
				}
			}
		}
	}
	return 0, fmt.Errorf("%s: %.40q is not a quantity that a node could have", name, text)
}

// counts is GPU resources by slice.
type counts map[string]fleet.Share

// add adds the GPUs of a resource list, and calls unknown with what may be more.
func (c counts) add(list map[string]scalar, unknown func(name string)) error {
	for name, text := range list {
		slice, isGPU := sliceOf(name)
		if !isGPU {
			if looksLikeGPU(name) && text != "0" {
				unknown(name)
			}
			continue
		}
		count, err := quantity(name, text, int64(fleet.OneGPU))
		if err != nil {
			return err
		}
		c[slice] = min(c[slice]+fleet.Share(count), fleet.MaxShare+1)
	}
	return nil
}
