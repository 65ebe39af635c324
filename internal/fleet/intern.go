package fleet

import (
	"encoding/binary"
	"maps"
	"slices"
)

// Interner hands out one pointer for equal Tags and for equal Grants. That
// keeps a million attempts small, and lets the ledger cache by pointer.
// The zero value is ready; it is not safe for concurrent use.
type Interner struct {
	tags   map[string]*Tags
	grants map[string]*Grant
	key    []byte
}

// Tags returns the shared copy of t.
func (in *Interner) Tags(t Tags) *Tags {
	in.key = in.key[:0]
	in.addText(string(t.Source), t.Cluster, t.Account, t.User, t.Namespace, t.Queue, t.Pool, t.QoS, t.State)
	if len(t.Labels) > 0 {
		for _, name := range slices.Sorted(maps.Keys(t.Labels)) {
			in.addText(name, t.Labels[name])
		}
	}
	return intern(&in.tags, in.key, t)
}

// Grant returns the shared copy of g.
func (in *Interner) Grant(g Grant) *Grant {
	in.key = in.key[:0]
	in.addNumbers(g.Claim.TFLOPSRequest, g.Claim.TFLOPSLimit, g.Claim.VRAMRequest, g.Claim.VRAMLimit)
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
