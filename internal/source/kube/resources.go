package kube

import (
	"cmp"
	"fmt"
	"math/big"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gputally/gputally/internal/model/fleet"
)

var wholeGPUResources = []string{
	"nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi",
}

const (
	sharedGPUResource = "nvidia.com/gpu.shared"
	migPrefix         = "nvidia.com/mig-"
)

// wholeCard is the slice of a GPU that is not divided, as in fleet.Device.
const wholeCard = ""

// sliceOf reports whether a resource is a GPU and, if so, which slice of one it is.
func sliceOf(resourceName string) (slice string, isGPU bool) {
	name := strings.ToLower(resourceName)
	if slices.Contains(wholeGPUResources, name) || name == volcanoCountResource {
		return wholeCard, true
	}
	if name == sharedGPUResource {
		return fleet.SliceShared, true
	}
	slice, isGPU = strings.CutPrefix(name, migPrefix)
	if profile, isShared := strings.CutSuffix(slice, ".shared"); isShared {
		slice = fleet.ReplicaOf(profile, 0)
	}
	return slice, isGPU
}

var (
	gpuWords = regexp.MustCompile(`gpu|vcuda|^amd\.com/[sdqc]px_`)
	// notGPUWords is needed because NVIDIA's network operator gives adapters any name under nvidia.com.
	notGPUWords = regexp.MustCompile(
		`nic|hostdev|rdma|roce|sriov|mlnx|net|infiniband|[/_-]ib|ibp|gdr|direct|imex|_monitoring$|/priority$`)
)

// looksLikeGPU reports whether a resource that sliceOf does not know may still be a GPU. Examples are another
// scheduler's shares, and GPUs under a name of the site's own.
func looksLikeGPU(resourceName string) bool {
	name := strings.ToLower(resourceName)
	if slices.Contains(partResources, name) || notGPUWords.MatchString("/"+path.Base(name)) {
		return false
	}
	return gpuWords.MatchString(name) || strings.HasPrefix(name, "nvidia.com/")
}

// quantity parses a Kubernetes quantity such as "500m" or "16Gi", and returns it times scale, rounded down.
// The name is only for the error.
func quantity(name string, text scalar, scale int64) (int64, error) {
	const maxBits = 55 // This leaves room to add many of them up.
	if value, ok := parseQuantity(string(text)); ok {
		scaled := new(big.Int).Mul(value.Num(), big.NewInt(scale))
		scaled.Quo(scaled, value.Denom())
		if scaled.BitLen() <= maxBits {
			return scaled.Int64(), nil
		}
	}
	return 0, fmt.Errorf("%s: %.40q is not a quantity that a node could have", name, text)
}

// longExponent matches what Kubernetes' parser would take minutes over.
var longExponent = regexp.MustCompile(`[eE][+-]?\d{3}`)

// parseQuantity returns the exact value of a quantity that is not negative.
func parseQuantity(text string) (*big.Rat, bool) {
	const maxLength = 40
	if len(text) > maxLength || longExponent.MatchString(text) {
		return nil, false
	}
	parsed, err := resource.ParseQuantity(text)
	if err != nil || parsed.Sign() < 0 {
		return nil, false
	}
	return new(big.Rat).SetString(parsed.AsDec().String())
}

// quantityReader reads several optional quantities, and keeps the first error.
type quantityReader struct{ err error }

// read is like quantity, but returns 0 for a text that is empty or malformed.
func (q *quantityReader) read(name string, text scalar, scale int64) int64 {
	if text == "" {
		return 0
	}
	value, err := quantity(name, text, scale)
	q.err = cmp.Or(q.err, err)
	return value
}

// gpuCounts holds amounts of GPU resources, by slice.
type gpuCounts map[string]fleet.Share

// increase adds to one count. A sum stops just above MaxShare, so it cannot overflow and is still refused later.
func (c gpuCounts) increase(slice string, count fleet.Share) {
	c[slice] = min(c[slice]+count, fleet.MaxShare+1)
}

// add adds the GPUs in a resource list. It calls onUnknown with each other resource that may be a GPU.
func (c gpuCounts) add(resources map[string]scalar, onUnknown func(name string)) error {
	for name, text := range resources {
		slice, isGPU := sliceOf(name)
		if !isGPU {
			if looksLikeGPU(name) && text != "0" {
				onUnknown(name)
			}
			continue
		}
		count, err := quantity(name, text, int64(fleet.OneGPU))
		if err != nil {
			return err
		}
		c.increase(slice, fleet.Share(count))
	}
	return nil
}

func ignoreUnknown(string) {}

func (c gpuCounts) isEmpty() bool {
	for _, count := range c {
		if count > 0 {
			return false
		}
	}
	return true
}

// devices returns the counts as devices. A pod's node selector, which may be nil, gives their model and unit.
func (c gpuCounts) devices(selector map[string]scalar) []fleet.Device {
	model := productOf(selector).model
	unit := selectedUnit(selector)
	var devices []fleet.Device
	for slice, count := range c {
		if count > 0 {
			devices = append(devices, fleet.Device{Model: model, Slice: cmp.Or(slice, unit), Count: count})
		}
	}
	fleet.SortDevices(devices)
	return devices
}
