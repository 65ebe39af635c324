package kube

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// isGPUDriver knows the DRA drivers of GPUs by their names, such as gpu.nvidia.com and
// gpu.amd.com. Their device classes start alike, or with mig.
func isGPUDriver(name scalar) bool {
	return strings.Contains(string(name), "gpu.") || strings.HasPrefix(string(name), "mig.")
}

type deviceID struct{ Driver, Pool, Device scalar }

type attributes map[string]struct{ String scalar }

type sliceObject struct {
	header
	Spec struct {
		Driver, NodeName scalar
		Pool             struct{ Name scalar }
		Devices          []struct {
			Name       scalar
			Attributes attributes
			Capacity   map[string]struct{ Value scalar }
			Basic      struct { // in v1beta1
				Attributes attributes
				Capacity   map[string]struct{ Value scalar }
			}
		}
	}
}

// resourceSlice is some of the GPUs that a driver offers.
type resourceSlice struct {
	node    string
	devices map[deviceID]offer
	cards   []string
}

func (r *Reader) resourceSliceOf(o *sliceObject) *resourceSlice {
	if !isGPUDriver(o.Spec.Driver) {
		return nil
	}
	s := &resourceSlice{node: string(o.Spec.NodeName), devices: map[deviceID]offer{}}
	for _, d := range o.Spec.Devices {
		text := func(name string) string {
			qualified := string(o.Spec.Driver) + "/" + name
			return string(cmp.Or(d.Attributes[name], d.Attributes[qualified], d.Basic.Attributes[name], d.Basic.Attributes[qualified]).String)
		}
		// Node labels have dashes for spaces, and one price is to fit both.
		device := fleet.Device{Model: strings.ReplaceAll(cmp.Or(text("productName"), text("model")), " ", "-"), Count: fleet.OneGPU}
		if text("type") == "mig" {
			device.Slice = text("profile")
		}
		capacity := map[string]scalar{}
		for name, amount := range d.Basic.Capacity {
			capacity[name] = amount.Value
		}
		for name, amount := range d.Capacity {
			capacity[name] = amount.Value
		}
		s.devices[deviceID{o.Spec.Driver, o.Spec.Pool.Name, d.Name}] = offer{device, thousandths(capacity)}
		s.cards = append(s.cards, cmp.Or(text("parentUUID"), text("uuid"), string(d.Name)))
	}
	return s
}

type claimObject struct {
	header
	Spec struct {
		Devices struct {
			Requests []struct {
				deviceRequest // in v1beta1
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

type deviceRequest struct{ DeviceClassName, Count scalar }

// claim is the GPUs that a ResourceClaim asks for, and those that it has or last had.
type claim struct {
	uid       string
	asked     fleet.Share
	allocated bool
	devices   []allotment
}

func (r *Reader) claimOf(o *claimObject) *claim {
	results := o.Status.Allocation.Devices.Results
	c := &claim{uid: string(o.Metadata.UID), allocated: len(results) > 0}
	for _, request := range o.Spec.Devices.Requests {
		if wanted := cmp.Or(request.Exactly, request.deviceRequest); isGPUDriver(wanted.DeviceClassName) {
			count, _ := strconv.ParseUint(string(wanted.Count), 10, 10)
			c.asked += fleet.Share(max(count, 1)) * fleet.OneGPU
		}
	}
	for _, result := range results {
		// Monitoring gets at GPUs that others hold.
		if !isGPUDriver(result.Driver) || result.AdminAccess == "true" {
			continue
		}
		isSame := func(a allotment) bool { return a.deviceID == result.deviceID }
		if len(result.ConsumedCapacity) > 0 || !slices.ContainsFunc(c.devices, isSame) {
			c.devices = append(c.devices, allotment{result.deviceID, thousandths(result.ConsumedCapacity)})
		}
	}
	return c
}

// claimRef is a pod's use of a claim. One that it names itself, others may name too.
type claimRef struct {
	path   string // "" until the claim is made from its template
	shared bool
}

func claimsOf(o *object) (refs []claimRef) {
	for _, c := range o.Spec.ResourceClaims {
		r, name := claimRef{shared: c.ResourceClaimName != ""}, c.ResourceClaimName
		for _, made := range o.Status.ResourceClaimStatuses {
			if made.Name == c.Name {
				name = cmp.Or(name, made.ResourceClaimName)
			}
		}
		if name != "" {
			r.path = o.namespace() + "/" + string(name)
		}
		if !slices.Contains(refs, r) {
			refs = append(refs, r)
		}
	}
	return refs
}

// offer is a device as its resource slice describes it.
type offer struct {
	fleet.Device
	// capacity is what several claims may each consume a part of, in thousandths.
	capacity map[string]int64
}

// allotment is a device that a claim has, and how much of it if others may have the rest.
type allotment struct {
	deviceID
	consumed map[string]int64
}

// thousandths reads capacities, whose names may start with their driver's.
func thousandths(amounts map[string]scalar) map[string]int64 {
	read := map[string]int64{}
	for name, text := range amounts {
		if amount, err := quantity(name, text, 1000); err == nil {
			read[path.Base(name)] = amount
		}
	}
	return read
}

// catalog is what the resource slices offer.
type catalog struct {
	offers    map[deviceID]offer
	installed map[string]fleet.Device // the cards, by node
	counted   map[[2]string]bool
}

func newCatalog() *catalog {
	return &catalog{offers: map[deviceID]offer{}, installed: map[string]fleet.Device{}, counted: map[[2]string]bool{}}
}

// add takes the devices of a slice. The cards of one that is gone are no longer capacity.
func (c *catalog) add(s *resourceSlice, isGone bool) {
	installed := c.installed[s.node]
	for id, device := range s.devices {
		c.offers[id] = device
		installed.Model = max(installed.Model, device.Model)
	}
	for _, card := range s.cards {
		if key := [2]string{s.node, card}; !c.counted[key] && !isGone {
			c.counted[key] = true
			installed.Count += fleet.OneGPU
		}
	}
	c.installed[s.node] = installed
}

// NVIDIA's driver gives MIG devices names such as "gpu-0-mig-1g5gb-19-0".
var migDeviceName = regexp.MustCompile(`-mig-(?:(\d)g(\d+)gb)?`)

// deviceOf returns what an allotment is, and whether its size is known.
func (c *catalog) deviceOf(a allotment) (_ fleet.Device, isSized bool) {
	offered, isListed := c.offers[a.deviceID]
	device := fleet.Device{Model: offered.Model, Slice: offered.Slice, Count: fleet.OneGPU}
	if match := migDeviceName.FindStringSubmatch(string(a.Device)); !isListed && match != nil {
		if match[1] == "" {
			return device, false
		}
		device.Slice = match[1] + "g." + match[2] + "gb"
	}
	if len(a.consumed) == 0 {
		return device, true
	}
	var share fleet.Share
	for name, amount := range a.consumed {
		total := offered.capacity[name]
		if total == 0 {
			return device, false
		}
		share = max(share, fleet.Fraction{Num: min(amount, total), Den: total}.Of(fleet.OneGPU))
	}
	if device.Slice == "" && share > 0 {
		device.Slice = fleet.Part{Share: share}.Slice()
	} else {
		device.Count = share
	}
	return device, true
}

const sliceUnseen = "its resource claim has a part of a card, and no resource slice says of how much"

// addClaim adds the GPUs of a claim, which may be nil, to grant. It reports whether they are known for good.
func (c *catalog) addClaim(grant *fleet.Grant, claim *claim, started bool) (known bool) {
	add := func(device fleet.Device) {
		isAlike := func(d fleet.Device) bool { return d.Model == device.Model && d.Slice == device.Slice }
		if at := slices.IndexFunc(grant.Devices, isAlike); at >= 0 {
			grant.Devices[at].Count += device.Count
		} else if device.Count > 0 {
			grant.Devices = append(grant.Devices, device)
		}
	}
	switch {
	case claim != nil && claim.allocated:
		known = true
		for _, a := range claim.devices {
			_, isListed := c.offers[a.deviceID]
			known = known && isListed
			device, isSized := c.deviceOf(a)
			if !isSized {
				grant.Unpriced = sliceUnseen
			}
			add(device)
		}
	case claim != nil && !started:
		add(fleet.Device{Count: claim.asked})
	}
	fleet.SortDevices(grant.Devices)
	return known
}
