package kube

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/fleet"
)

// isGPUDriver knows the DRA drivers of GPUs by their names, such as gpu.nvidia.com and
// gpu.amd.com. Their device classes start alike, or with mig.
func isGPUDriver(name scalar) bool {
	return strings.HasPrefix(string(name), "gpu.") || strings.HasPrefix(string(name), "mig.")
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
			Basic      struct{ Attributes attributes } // in v1beta1
		}
	}
}

// resourceSlice is some of the GPUs that a driver offers.
type resourceSlice struct {
	node    string
	devices map[deviceID]fleet.Device
	cards   []string
}

func (r *Reader) watchedSlice(o *sliceObject) *resourceSlice {
	if !isGPUDriver(o.Spec.Driver) {
		return nil
	}
	s := &resourceSlice{node: string(o.Spec.NodeName), devices: map[deviceID]fleet.Device{}}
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
		s.devices[deviceID{o.Spec.Driver, o.Spec.Pool.Name, d.Name}] = device
		s.cards = append(s.cards, cmp.Or(text("parentUUID"), text("uuid"), string(d.Name)))
	}
	return s
}

// indexSlices works out each node's GPUs anew, and notes the nodes whose have changed.
func (f *follower) indexSlices() {
	before, counted := f.installed, map[[2]string]bool{}
	f.installed, f.devices = map[string]fleet.Device{}, map[deviceID]fleet.Device{}
	for _, e := range f.slices.entries {
		s := e.value
		installed := f.installed[s.node]
		for id, device := range s.devices {
			f.devices[id], installed.Model = device, max(installed.Model, device.Model)
		}
		for _, card := range s.cards {
			if key := [2]string{s.node, card}; !counted[key] && !e.gone {
				counted[key], installed.Count = true, installed.Count+fleet.OneGPU
			}
		}
		f.installed[s.node] = installed
	}
	for name, installed := range f.installed {
		if installed != before[name] {
			f.resliced[name] = true
		}
	}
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
					AdminAccess scalar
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
	devices   []deviceID
}

func (r *Reader) watchedClaim(o *claimObject) *claim {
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
		if isGPUDriver(result.Driver) && result.AdminAccess != "true" && !slices.Contains(c.devices, result.deviceID) {
			c.devices = append(c.devices, result.deviceID)
		}
	}
	return c
}

// keepAllocation lets news of a short pod come after its claim was released.
func keepAllocation(old, latest *claim) {
	if !latest.allocated && old.uid == latest.uid {
		latest.allocated, latest.devices = old.allocated, old.devices
	}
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

// claimed adds the GPUs of a claim to devices, and reports whether they are known for good.
func (f *follower) claimed(devices []fleet.Device, path string, started bool) (_ []fleet.Device, known bool) {
	c := f.claims.get(path)
	add := func(device fleet.Device) {
		if at := slices.IndexFunc(devices, func(d fleet.Device) bool { return d.Model == device.Model && d.Slice == device.Slice }); at >= 0 {
			devices[at].Count += device.Count
		} else if device.Count > 0 {
			devices = append(devices, device)
		}
	}
	switch {
	case c != nil && c.allocated:
		known = true
		for _, id := range c.devices {
			device, listed := f.devices[id]
			device.Count, known = fleet.OneGPU, known && listed
			add(device)
		}
	case c != nil && !started:
		add(fleet.Device{Count: c.asked})
	}
	fleet.SortDevices(devices)
	return devices, known
}

// addClaims adds the claims that are a pod's alone, and reports whether all are known for good.
func (f *follower) addClaims(a *fleet.Attempt, p *pod, previous *fleet.Attempt) (known bool) {
	if len(p.claims) == 0 {
		return true
	}
	grant, own, shared := *a.Grant, true, true
	grant.Devices = slices.Clone(grant.Devices)
	for _, c := range p.claims {
		if c.shared {
			_, known = f.claimed(nil, c.path, true)
			shared = shared && known
		} else {
			grant.Devices, known = f.claimed(grant.Devices, c.path, a.Start.Known())
			own = own && known
		}
	}
	if a.Grant = &grant; !own && previous != nil && (previous.Start.Known() || len(grant.Devices) == 0) {
		a.Grant = previous.Grant
	}
	return own && shared
}
