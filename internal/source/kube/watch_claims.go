package kube

import (
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// indexSlices works out each node's GPUs anew, and notes the nodes whose have changed.
func (f *follower) indexSlices() {
	before := f.catalog
	f.catalog = newCatalog()
	for _, e := range f.slices.entries {
		f.catalog.add(e.value, e.gone)
	}
	for name, installed := range f.catalog.installed {
		if installed != before.installed[name] {
			f.resliced[name] = true
		}
	}
}

// keepAllocation lets news of a short pod come after its claim was released.
func keepAllocation(old, latest *claim) {
	if !latest.allocated && old.uid == latest.uid {
		latest.allocated, latest.devices = old.allocated, old.devices
	}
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
			known = f.catalog.addClaim(new(fleet.Grant), f.claims.get(c.path), true)
			shared = shared && known
		} else {
			known = f.catalog.addClaim(&grant, f.claims.get(c.path), a.Start.Known())
			own = own && known
		}
	}
	if a.Grant = &grant; !own && previous != nil && (previous.Start.Known() || len(grant.Devices) == 0) {
		a.Grant = previous.Grant
	}
	return own && shared
}
