package fleet

import (
	"encoding/binary"
	"maps"
	"slices"
)

// Interner hands out one pointer for equal Owners, Classes or Grants. That
// keeps a million attempts small, and lets the ledger cache by pointer.
// The zero value is ready; it is not safe for concurrent use.
type Interner struct {
	owners  map[string]*Owner
	classes map[string]*Class
	grants  map[string]*Grant
	key     []byte
}

// Owner returns the shared copy of o.
func (in *Interner) Owner(o Owner) *Owner {
	in.key = in.key[:0]
	in.addText(o.Cluster, o.Account, o.User, o.Namespace)
	if len(o.Labels) > 0 {
		for _, name := range slices.Sorted(maps.Keys(o.Labels)) {
			in.addText(name, o.Labels[name])
		}
	}
	return intern(&in.owners, in.key, o)
}

// Class returns the shared copy of c.
func (in *Interner) Class(c Class) *Class {
	in.key = in.key[:0]
	in.addText(string(c.Source), c.Queue, c.Pool, c.QoS, c.State)
	return intern(&in.classes, in.key, c)
}

// Grant returns the shared copy of g.
func (in *Interner) Grant(g Grant) *Grant {
	in.key = in.key[:0]
	in.addNumbers(g.Claim.TFLOPSRequest, g.Claim.TFLOPSLimit, g.Claim.VRAMRequest, g.Claim.VRAMLimit)
	in.addText(g.Unpriced, g.SharedClaim)
	for _, device := range g.Devices {
		in.addText(device.Model, device.Slice)
		in.addNumbers(int64(device.Count))
	}
	return intern(&in.grants, in.key, g)
}

func (in *Interner) addText(texts ...string) {
	for _, text := range texts {
		in.addNumbers(int64(len(text)))
		in.key = append(in.key, text...)
	}
}

func (in *Interner) addNumbers(numbers ...int64) {
	for _, n := range numbers {
		in.key = binary.AppendVarint(in.key, n)
	}
}

func intern[T any](table *map[string]*T, key []byte, value T) *T {
	if shared, ok := (*table)[string(key)]; ok {
		return shared
	}
	if *table == nil {
		*table = map[string]*T{}
	}
	shared := new(T)
	*shared = value
	(*table)[string(key)] = shared
	return shared
}
