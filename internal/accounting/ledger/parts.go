package ledger

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// labels are what one owner, class or place gives to the two groupings.
type labels struct{ line, filter *tuple }

// owner and class cache what follows from those of an attempt.
type (
	owner struct {
		labels
		cluster string
		site    int32 // the same for owners in one cluster
	}
	class struct {
		labels
		terms int32 // the same for classes with one pool and QoS
	}
)

// holder is the two together.
type holder struct {
	*owner
	*class
}

func (h holder) onLine(place labels) source { return source{h.owner.line, h.class.line, place.line} }
func (h holder) inFilter(place labels) source {
	return source{h.owner.filter, h.class.filter, place.filter}
}

// part is a hold with its look-ups done.
type part struct {
	hold
	labels
	rates, costs schedule
	gap          *fleet.GPUTime
	kind         int32 // among the capacity's, once that needs it
	wholeMIG     bool
	// These are as a usage.Claim has them.
	site                          *site
	devices, allDevices, nodeGPUs uint16
}

const noKind = -1

// gapKind is the model, pool and QoS of unpriced time, and the reason if its record has one.
type gapKind [4]string

type partsKey struct {
	site, terms, era int32
	grant            *fleet.Grant
	nodes            string
}

// maxCachedParts bounds the cache, in which a job has a part for each node: large jobs seldom share a node list.
const maxCachedParts = 1 << 18

func (t *tally) holderOf(o *fleet.Owner, c *fleet.Class) holder {
	h := holder{t.owners[o], t.classes[c]}
	if h.owner == nil {
		resolved := *o
		resolved.Cluster = t.fleet.ClusterOf(o.Cluster)
		site, _ := slices.BinarySearch(t.fleet.Clusters, resolved.Cluster)
		if resolved.Cluster == "" {
			site = -1
		}
		h.owner = &owner{t.labelsOf(func(key Key) string { return key.inOwner(&resolved) }), resolved.Cluster, int32(site)}
		t.owners[o] = h.owner
	}
	if h.class == nil {
		terms := [2]string{c.Pool, c.QoS}
		if _, ok := t.terms[terms]; !ok {
			t.terms[terms] = int32(len(t.terms))
		}
		h.class = &class{t.labelsOf(func(key Key) string { return key.inClass(c) }), t.terms[terms]}
		t.classes[c] = h.class
	}
	return h
}

func countOf(share fleet.Share) uint16 { return uint16(min(wholeOf(share), 1<<12)) }

func (t *tally) labelsOf(valueOf func(Key) string) labels {
	l := labels{line: t.lines.tuple(valueOf)}
	if t.filter != nil {
		l.filter = t.filter.tuple(valueOf)
	}
	return l
}

func (t *tally) partsOf(a *fleet.Attempt, h holder) []part {
	key := partsKey{site: h.site, terms: h.terms, era: t.placer.inventory.eraOf(a.Start), grant: a.Grant}
	if t.placer.perNode {
		key.nodes = a.Nodes
	}
	if parts, ok := t.parts[key]; ok {
		return parts
	}
	holds := t.placer.holds(a, h.cluster)
	parts := make([]part, len(holds))
	for i, hold := range holds {
		item := pricing.Item{Slice: hold.slice, Model: hold.model, Pools: []string{hold.pool}, QoS: a.QoS, Claim: a.Claim}
		p := part{hold: hold, kind: noKind, rates: t.rates.of(item), costs: t.costs.of(item)}
		p.labels = t.labelsOf(hold.value)
		if hold.machine != nil && t.hasCosts {
			// Hardware costs the same whichever of its node's pools a job came through.
			p.costs = t.costs.of(pricing.Item{Model: hold.model, Pools: hold.machine.at(a.Start).Pools})
		}
		reason := cmp.Or(a.Unpriced, hold.doubt)
		if reason != "" {
			p.rates = schedule{{until: fleet.Forever}}
		}
		kind := gapKind{hold.model, hold.pool, a.QoS, reason}
		if t.gaps[kind] == nil {
			t.gaps[kind] = new(fleet.GPUTime)
		}
		p.gap = t.gaps[kind]
		if _, profile := fleet.SplitMIG(hold.model); profile != "" {
			p.wholeMIG = hold.slice == ""
		}
		p.site, p.devices = t.siteOf(hold.node), countOf(hold.share)
		if hold.ofOwnCard {
			p.devices = countOf(hold.units)
		}
		if hold.machine != nil {
			p.nodeGPUs = countOf(hold.machine.at(a.Start).GPUs())
		}
		parts[i] = p
	}
	for i := range parts {
		parts[i].site.devices += parts[i].devices
	}
	for i := range parts {
		parts[i].allDevices = parts[i].site.devices
	}
	for i := range parts {
		parts[i].site.devices = 0
	}
	t.cachedParts += len(parts)
	if t.cachedParts > maxCachedParts {
		clear(t.parts)
		t.cachedParts = len(parts)
	}
	t.parts[key] = parts
	return parts
}
