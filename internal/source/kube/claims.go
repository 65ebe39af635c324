package kube

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// With dynamic resource allocation (DRA), a pod refers to ResourceClaims, and each claim is allocated devices that
// a driver has published in ResourceSlices. This file reads the claims, and catalog.go reads the slices.

// isGPUDriver recognises the DRA drivers of GPUs by their names, such as gpu.nvidia.com and gpu.amd.com. It also
// recognises their device classes, whose names are the same or start with "mig.".
func isGPUDriver(name scalar) bool {
	return strings.Contains(string(name), "gpu.") || strings.HasPrefix(string(name), "mig.")
}

type deviceID struct{ Driver, Pool, Device scalar }

type deviceRequest struct{ DeviceClassName, Count scalar }

type claimObject struct {
	header
	Spec struct {
		Devices struct {
			Requests []struct {
				deviceRequest // v1beta1 has these fields here, and later versions under Exactly.
				Exactly       deviceRequest
			}
		}
	}
	Status struct {
		Allocation struct {
			Devices struct {
				Results []struct {
					deviceID
					AdminAccess      scalar
					ConsumedCapacity map[string]scalar
				}
			}
		}
	}
}

// claim is what is kept of a ResourceClaim: the GPUs that it asks for, and those that it has or last had.
type claim struct {
	uid         string
	requested   fleet.Share
	isAllocated bool
	devices     []allocation
}

// allocation is a device that a claim was given.
type allocation struct {
	deviceID
	// consumed is how much of each capacity the claim has, in thousandths, if other claims may have the rest.
	consumed map[string]int64
}

func (r *Reader) claimOf(o *claimObject) *claim {
	results := o.Status.Allocation.Devices.Results
	c := &claim{uid: o.uid(), isAllocated: len(results) > 0}
	for _, entry := range o.Spec.Devices.Requests {
		request := cmp.Or(entry.Exactly, entry.deviceRequest)
		if isGPUDriver(request.DeviceClassName) {
			const countBits = 10
			count, _ := strconv.ParseUint(string(request.Count), 10, countBits) // A missing count means one.
			c.requested += fleet.Share(max(count, 1)) * fleet.OneGPU
		}
	}
	for _, result := range results {
		// Admin access lets a monitoring pod see GPUs that others hold.
		if !isGPUDriver(result.Driver) || result.AdminAccess == "true" {
			continue
		}
		// A whole device counts once, however many of the claim's requests it serves.
		if len(result.ConsumedCapacity) == 0 && c.has(result.deviceID) {
			continue
		}
		consumed := capacityThousandths(result.ConsumedCapacity)
		c.devices = append(c.devices, allocation{deviceID: result.deviceID, consumed: consumed})
	}
	return c
}

func (c *claim) has(id deviceID) bool {
	return slices.ContainsFunc(c.devices, func(a allocation) bool { return a.deviceID == id })
}

// capacityThousandths reads a device's capacities in thousandths. It drops the driver's name, which may come
// before a capacity's, and leaves out what is malformed.
func capacityThousandths(capacities map[string]scalar) map[string]int64 {
	amounts := map[string]int64{}
	for name, text := range capacities {
		if amount, err := quantity(name, text, 1000); err == nil {
			amounts[path.Base(name)] = amount
		}
	}
	return amounts
}

// claimRef is a pod's reference to a claim.
type claimRef struct {
	// path is NAMESPACE/NAME, or "" until the claim has been made from its template.
	path string
	// isShared is set if the pod names an existing claim, which other pods may name too. A claim that is made
	// from a template belongs to one pod.
	isShared bool
}

func claimsOf(o *object) []claimRef {
	var refs []claimRef
	for _, wanted := range o.Spec.ResourceClaims {
		name := wanted.ResourceClaimName
		ref := claimRef{isShared: name != ""}
		for _, generated := range o.Status.ResourceClaimStatuses {
			if generated.Name == wanted.Name {
				name = cmp.Or(name, generated.ResourceClaimName)
			}
		}
		if name != "" {
			ref.path = o.namespace() + "/" + string(name)
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// sharedClaimID returns the id of the attempt that stands for one pod's use of a shared claim.
func sharedClaimID(claimPath, podID string) string { return claimPath + "/" + podID }

// splitSharedClaimID undoes sharedClaimID. Given a pod's UID, it returns "" and the UID.
func splitSharedClaimID(id string) (claimPath, podUID string) {
	slash := strings.LastIndexByte(id, '/')
	if slash < 0 {
		return "", id
	}
	return id[:slash], id[slash+1:]
}
