package ledger

import (
	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/pricing"
)

// holder caches what follows from an attempt's tags.
type holder struct {
	line, filter *tuple
	cluster      string
	class        int32
}

// class is the tags that holds and their prices depend on.
type class struct{ cluster, pool, qos string }

// part is a hold with its look-ups done.
type part struct {
	hold
	line, filter *tuple
	rates, costs schedule
	gap          *fleet.GPUTime
	wholeMIG     bool
}

type partsKey struct {
	class int32
	grant *fleet.Grant
	nodes string
}

// maxCachedParts bounds the cache: large jobs seldom share a node list.
const maxCachedParts = 1 << 16

func (t *tally) holderOf(tags *fleet.Tags) *holder {
	if h := t.holders[tags]; h != nil {
		return h
	}
	resolved := *tags
	resolved.Cluster = t.fleet.ClusterOf(tags.Cluster)
	h := &holder{cluster: resolved.Cluster}
	h.line, h.filter = t.tuples(func(key Key) string { return key.inTags(&resolved) })
	c := class{resolved.Cluster, tags.Pool, tags.QoS}
	if _, ok := t.classes[c]; !ok {
		t.classes[c] = int32(len(t.classes))
	}
	h.class = t.classes[c]
	t.holders[tags] = h
	return h
}

func (t *tally) tuples(valueOf func(Key) string) (line, filter *tuple) {
	if t.filter != nil {
		filter = t.filter.tuple(valueOf)
	}
	return t.lines.tuple(valueOf), filter
}

func (t *tally) partsOf(a *fleet.Attempt, h *holder) []part {
	key := partsKey{class: h.class, grant: a.Grant}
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
		p := part{hold: hold, rates: t.rates.of(item), costs: t.costs.of(item)}
		p.line, p.filter = t.tuples(hold.value)
		kind := [3]string{hold.model, hold.pool, a.QoS}
		if t.gaps[kind] == nil {
			t.gaps[kind] = new(fleet.GPUTime)
		}
		p.gap = t.gaps[kind]
		if _, profile := fleet.SplitMIG(hold.model); profile != "" {
			p.wholeMIG = hold.slice == ""
		}
		parts[i] = p
	}
	if len(t.parts) >= maxCachedParts {
		clear(t.parts)
	}
	// Where nodes change, a hold depends on when it began as well.
	if !t.placer.inventory.changing {
		t.parts[key] = parts
	}
	return parts
}
