package kube

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

type sliceObject struct {
	header
	Spec struct {
		Driver, NodeName scalar
		Pool             struct{ Name scalar }
		Devices          []sliceDevice
	}
}

type sliceDevice struct {
	Name scalar
	deviceFacts
	Basic deviceFacts // v1beta1 has the facts here.
}

type deviceFacts struct {
	Attributes map[string]struct{ String scalar }
	Capacity   map[string]struct{ Value scalar }
}

// attribute returns a text attribute, whose name may be qualified by the driver's.
func (d *sliceDevice) attribute(driver scalar, name string) string {
	qualified := string(driver) + "/" + name
	return string(cmp.Or(
		d.Attributes[name].String,
		d.Attributes[qualified].String,
		d.Basic.Attributes[name].String,
		d.Basic.Attributes[qualified].String,
	))
}

func (d *sliceDevice) capacities() map[string]int64 {
	capacities := map[string]scalar{}
	for name, amount := range d.Basic.Capacity {
		capacities[name] = amount.Value
	}
	for name, amount := range d.Capacity {
		capacities[name] = amount.Value
	}
	return capacityThousandths(capacities)
}

// resourceSlice is what is kept of a ResourceSlice, in which a DRA driver publishes some of its GPUs.
type resourceSlice struct {
	node    string
	devices map[deviceID]offeredDevice
	// cards identifies the physical card of each device. MIG devices repeat the id of their parent.
	cards []string
}

// offeredDevice is a device as its resource slice describes it.
type offeredDevice struct {
	fleet.Device
	// capacity has the amounts that several claims may each consume a part of, in thousandths.
	capacity map[string]int64
}

// resourceSliceOf returns nil for a slice of devices that are not GPUs.
func (r *Reader) resourceSliceOf(o *sliceObject) *resourceSlice {
	driver := o.Spec.Driver
	if !isGPUDriver(driver) {
		return nil
	}
	slice := &resourceSlice{node: string(o.Spec.NodeName), devices: map[deviceID]offeredDevice{}}
	for _, d := range o.Spec.Devices {
		model := cmp.Or(d.attribute(driver, "productName"), d.attribute(driver, "model"))
		// Node labels have dashes for spaces, and one price should fit both spellings.
		device := fleet.Device{Model: strings.ReplaceAll(model, " ", "-"), Count: fleet.OneGPU}
		if d.attribute(driver, "type") == "mig" {
			device.Slice = d.attribute(driver, "profile")
		}
		id := deviceID{Driver: driver, Pool: o.Spec.Pool.Name, Device: d.Name}
		slice.devices[id] = offeredDevice{Device: device, capacity: d.capacities()}
		card := cmp.Or(d.attribute(driver, "parentUUID"), d.attribute(driver, "uuid"), string(d.Name))
		slice.cards = append(slice.cards, card)
	}
	return slice
}

// catalog is an index of all that the resource slices offer.
type catalog struct {
	devices map[deviceID]offeredDevice
	// cardsByNode has the model and the number of each node's physical cards.
	cardsByNode map[string]fleet.Device
	counted     map[nodeCard]bool
}

type nodeCard struct{ node, card string }

func newCatalog() *catalog {
	return &catalog{
		devices:     map[deviceID]offeredDevice{},
		cardsByNode: map[string]fleet.Device{},
		counted:     map[nodeCard]bool{},
	}
}

// addDevices makes the devices of a slice known, so that claims on them can be sized.
func (c *catalog) addDevices(slice *resourceSlice) {
	cards := c.cardsByNode[slice.node]
	for id, device := range slice.devices {
		c.devices[id] = device
		cards.Model = max(cards.Model, device.Model) // Among several models, the map's order must not decide.
	}
	c.cardsByNode[slice.node] = cards
}

// countCards adds the cards of a slice to its node's capacity. Each card counts once, however many devices and
// slices mention it.
func (c *catalog) countCards(slice *resourceSlice) {
	cards := c.cardsByNode[slice.node]
	for _, card := range slice.cards {
		key := nodeCard{node: slice.node, card: card}
		if !c.counted[key] {
			c.counted[key] = true
			cards.Count += fleet.OneGPU
		}
	}
	c.cardsByNode[slice.node] = cards
}

// fillInCards gives a node the cards of its resource slices, unless a device plugin has given it some.
func (c *catalog) fillInCards(node *fleet.Node) {
	cards := c.cardsByNode[node.Name]
	if len(node.Devices) == 0 && cards.Count > 0 {
		node.Devices = []fleet.Device{cards}
	}
}

// migDeviceName matches the names that NVIDIA's driver gives MIG devices, such as "gpu-0-mig-1g5gb-19-0".
var migDeviceName = regexp.MustCompile(`-mig-(?:(\d)g(\d+)gb)?`)

// deviceOf returns what an allocation amounts to, and whether its size is known.
func (c *catalog) deviceOf(a allocation) (device fleet.Device, isSized bool) {
	offered, isListed := c.devices[a.deviceID]
	device = fleet.Device{Model: offered.Model, Slice: offered.Slice, Count: fleet.OneGPU}
	if match := migDeviceName.FindStringSubmatch(string(a.Device)); match != nil && !isListed {
		compute, memory := match[1], match[2]
		if compute == "" {
			return device, false
		}
		device.Slice = compute + "g." + memory + "gb"
	}
	if len(a.consumed) == 0 {
		return device, true
	}
	// The claim's share of the device is the greatest share that it has of any capacity.
	var share fleet.Share
	for name, amount := range a.consumed {
		total := offered.capacity[name]
		if total == 0 {
			return device, false
		}
		share = max(share, fleet.Fraction{Num: min(amount, total), Den: total}.Of(fleet.OneGPU))
	}
	if device.Slice == wholeCard && share > 0 {
		device.Slice = fleet.CardPart{Share: share}.Slice()
	} else {
		device.Count = share
	}
	return device, true
}

const unsizedClaimReason = "its resource claim has a part of a card, and no resource slice says of how much"

// addClaim adds the GPUs of a claim, which may be nil, to grant. Until the claim is allocated, a pod that has not
// started is given the GPUs that the claim asks for.
func (c *catalog) addClaim(grant *fleet.Grant, claim *claim, hasStarted bool) {
	switch {
	case claim != nil && claim.isAllocated:
		for _, allocated := range claim.devices {
			device, isSized := c.deviceOf(allocated)
			if !isSized {
				grant.Unpriced = unsizedClaimReason
			}
			addDevice(grant, device)
		}
	case claim != nil && !hasStarted:
		addDevice(grant, fleet.Device{Count: claim.requested})
	}
	fleet.SortDevices(grant.Devices)
}

// isResolved reports whether a claim, which may be nil, is allocated and all its devices are in the catalog.
// What addClaim makes of it can then no longer change.
func (c *catalog) isResolved(claim *claim) bool {
	if claim == nil || !claim.isAllocated {
		return false
	}
	for _, allocated := range claim.devices {
		if _, isListed := c.devices[allocated.deviceID]; !isListed {
			return false
		}
	}
	return true
}

// addDevice adds a device to a grant, merging it with any that has the same model and slice.
func addDevice(grant *fleet.Grant, device fleet.Device) {
	i := slices.IndexFunc(grant.Devices, func(other fleet.Device) bool {
		return other.Model == device.Model && other.Slice == device.Slice
	})
	switch {
	case i >= 0:
		grant.Devices[i].Count += device.Count
	case device.Count > 0:
		grant.Devices = append(grant.Devices, device)
	}
}
