package ledger

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// These are the values of Hold.unpricedBecause.
const (
	unknownMemory   = "it has some of a card's memory, and no node list says how much the card has"
	unknownReplicas = "it has a time-sliced MIG slice, and no node list says among how many that is shared"
)

// setShare works out how many GPUs the units of h come to. The node may be nil.
func (h *Hold) setShare(node *fleet.Node, book *pricing.Book) {
	if h.Slice == "" && book.MIGIsFraction(h.Model) {
		h.Model, h.Slice = fleet.SplitMIG(h.Model)
	}
	if h.Slice == "" {
		h.Share = h.Units
		return
	}
	if part, isPart := fleet.ParseCardPart(h.Slice); isPart {
		h.setShareOfPart(part, node)
		return
	}
	h.setShareOfSlice(node, book)
}

// setShareOfPart is for a part of a card, such as "25%" or "6144mib". It makes h a share of whole
// GPUs, which is priced as they are.
func (h *Hold) setShareOfPart(part fleet.CardPart, node *fleet.Node) {
	var cardBytes int64
	if node != nil {
		cardBytes = node.VRAM
	}
	h.Slice = ""
	h.devicePerUnit = true
	if fraction, known := part.FractionOf(cardBytes); known {
		h.Share = fraction.Of(h.Units)
	} else {
		h.Share = h.Units
		h.unpricedBecause = unknownMemory
	}
}

// setShareOfSlice is for MIG profiles, Slurm's shards and MPS, and time-sliced replicas of a GPU or
// of a MIG slice.
func (h *Hold) setShareOfSlice(node *fleet.Node, book *pricing.Book) {
	if h.Slice == fleet.SliceShared && node != nil && node.Replicas[node.Unit] > 0 {
		h.Slice = node.Unit // the node's GPUs are MIG slices, and those are what is shared
	}
	slice, replicas, isReplica := fleet.CutReplica(h.Slice)
	h.Slice = slice
	if replicas == 0 && node != nil {
		replicas = node.Replicas[slice]
	}
	switch {
	case replicas > 0 && slice == fleet.SliceShared:
		h.Share = h.Units / fleet.Share(replicas)
		return
	case replicas > 0:
		h.Units /= fleet.Share(replicas) // so that a price for the slice is divided too
	case isReplica:
		h.unpricedBecause = unknownReplicas
	}

	_, isMIG := fleet.MIGFraction(h.Model, slice)
	h.devicePerUnit = isMIG
	if fraction, known := sliceFraction(h.Model, slice, node, book); known {
		h.Share = fraction.Of(h.Units)
	} else {
		h.Unsized = true
	}
}

// sliceFraction returns the part of a GPU that one slice is. The node list is believed first, then
// the price book, and then what is known of MIG profiles.
func sliceFraction(model, slice string, node *fleet.Node, book *pricing.Book) (_ fleet.Fraction, known bool) {
	if node != nil && node.Slices[slice] != 0 && node.GPUs() != 0 {
		allSlices := node.Slices[slice] * int64(fleet.OneGPU)
		return fleet.Fraction{Num: min(int64(node.GPUs()), allSlices), Den: allSlices}, true
	}
	if fraction, ok := book.FractionOf(slice); ok {
		return fraction, true
	}
	return fleet.MIGFraction(model, slice)
}

// CapacityOf returns the GPUs of a node, as one Hold for each kind of device. The Pool of each has
// all the node's pools, joined by commas.
func CapacityOf(node *fleet.Node, book *pricing.Book) []Hold {
	holds := make([]Hold, len(node.Devices))
	var lastSliced *Hold
	var total fleet.Share
	for i, device := range node.Devices {
		h := &holds[i]
		*h = Hold{
			Place: Place{Model: device.Model, Node: node.Name, Pool: strings.Join(node.Pools, ",")},
			Slice: device.Slice,
			Units: device.Count,
		}
		for _, pool := range node.Pools {
			h.Model = cmp.Or(h.Model, book.ModelOf(pool))
		}
		h.setShare(nil, book)
		total += h.Share
		if h.Slice != "" {
			lastSliced = h
		}
	}
	// A card is capacity as a whole, however little of it is cut into slices.
	if lastSliced != nil && node.Cards > total {
		lastSliced.Share += node.Cards - total
	}
	return holds
}
