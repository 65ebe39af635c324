package ledger

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	unknownMemory   = "it has some of a card's memory, and no node list says how much the card has"
	unknownReplicas = "it has a time-sliced MIG slice, and no node list says among how many that is shared"
)

// size sets the share that the units of h come to.
func (p *placer) size(h *hold, node *fleet.Node) {
	if h.slice == "" && p.book.MIGIsFraction(h.model) {
		h.model, h.slice = fleet.SplitMIG(h.model)
	}
	if h.slice == "" {
		h.share = h.units
		return
	}
	if part, isPart := fleet.ParsePart(h.slice); isPart {
		h.sizePart(part, node)
		return
	}

	if h.slice == fleet.SliceShared && node != nil && node.Replicas[node.Unit] > 0 {
		h.slice = node.Unit // the node's GPUs are MIG slices, and those are what is shared
	}
	slice, replicas, isReplica := fleet.CutReplica(h.slice)
	h.slice = slice
	if replicas == 0 && node != nil {
		replicas = node.Replicas[slice]
	}
	switch {
	case replicas > 0 && slice == fleet.SliceShared:
		h.share = h.units / fleet.Share(replicas)
		return
	case replicas > 0:
		h.units /= fleet.Share(replicas) // so that a price for the slice is divided too
	case isReplica:
		h.doubt = unknownReplicas
	}

	fraction, known := fractionOnNode(node, slice)
	if !known {
		fraction, known = p.book.FractionOf(slice)
	}
	if !known {
		fraction, known = fleet.MIGFraction(h.model, slice)
	}
	_, h.ofOwnCard = fleet.MIGFraction(h.model, slice)
	h.unsized = !known
	if known {
		h.share = fraction.Of(h.units)
	}
}

// sizePart makes h a share of whole GPUs, which is priced as they are.
func (h *hold) sizePart(part fleet.Part, node *fleet.Node) {
	var cardBytes int64
	if node != nil {
		cardBytes = node.VRAM
	}
	h.slice = ""
	h.ofOwnCard = true
	if fraction, known := part.Of(cardBytes); known {
		h.share = fraction.Of(h.units)
	} else {
		h.share = h.units
		h.doubt = unknownMemory
	}
}

func fractionOnNode(node *fleet.Node, slice string) (fleet.Fraction, bool) {
	if node == nil || node.Slices[slice] == 0 || node.GPUs() == 0 {
		return fleet.Fraction{}, false
	}
	all := node.Slices[slice] * int64(fleet.OneGPU)
	return fleet.Fraction{Num: min(int64(node.GPUs()), all), Den: all}, true
}

// supplies sizes a node's GPUs. A card is there whole, however little of it is cut into slices.
func (p *placer) supplies(node *fleet.Node) []hold {
	holds := make([]hold, len(node.Devices))
	var sliced *hold
	var total fleet.Share
	for i, device := range node.Devices {
		h := &holds[i]
		*h = hold{place: place{device.Model, node.Name, strings.Join(node.Pools, ",")}, slice: device.Slice, units: device.Count}
		for _, pool := range node.Pools {
			h.model = cmp.Or(h.model, p.book.ModelOf(pool))
		}
		p.size(h, nil)
		total += h.share
		if h.slice != "" {
			sliced = h
		}
	}
	if sliced != nil && node.Cards > total {
		sliced.share += node.Cards - total
	}
	return holds
}
