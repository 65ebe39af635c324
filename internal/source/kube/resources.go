package kube

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gputally/gputally/internal/fleet"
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
	case slices.Contains(wholeGPUs, name):
		return "", true
	case name == "nvidia.com/gpu.shared":
		return fleet.SliceShared, true
	}
	return strings.CutPrefix(name, "nvidia.com/mig-")
}

// looksLikeGPU is for resources that sliceOf does not know, such as the shares
// of HAMi and Volcano, or GPUs under a name of the site's own.
func looksLikeGPU(name string) bool {
	name = strings.ToLower(name)
	return strings.Contains(name, "gpu") || strings.HasPrefix(name, "nvidia.com/") && !strings.Contains(name, "nic") && !strings.Contains(name, "hostdev")
}

// productModel reads a product label, which GPU feature discovery extends on
// nodes that are time-sliced or wholly cut into one MIG profile.
func productModel(labels map[string]scalar) (model, unit string) {
	model, shared := strings.CutSuffix(firstOf(labels, modelLabels...), "-SHARED")
	if model, unit = fleet.SplitMIG(model); unit == "" && shared {
		unit = fleet.SliceShared
	}
	return model, unit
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
