package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// This file covers HAMi, Volcano, KAI and Run:ai, which each give a pod a part of a card's cores and memory.

const volcanoCountResource = "volcano.sh/vgpu-number"

// In each pair of resources, HAMi's comes first and Volcano's second. An amount applies to each of a
// container's cards.
var (
	memoryResources  = []string{"nvidia.com/gpumem", "volcano.sh/vgpu-memory"}
	percentResources = []string{"nvidia.com/gpumem-percentage", "volcano.sh/vgpu-memory-percentage"}
	coreResources    = []string{"nvidia.com/gpucores", "volcano.sh/vgpu-cores"}
	partResources    = slices.Concat(memoryResources, percentResources, coreResources)
)

var (
	// registerAnnotations list a node's cards.
	registerAnnotations = []string{
		"hami.io/node-nvidia-register", "4pd.io/node-nvidia-register", "volcano.sh/node-vgpu-register",
	}
	// allocationAnnotations list what a pod was given.
	allocationAnnotations = []string{"hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"}
)

// KAI's annotations, which Run:ai also uses.
const (
	kaiFraction = "gpu-fraction"
	kaiMemory   = "gpu-memory"
	kaiDevices  = "gpu-fraction-num-devices"
)

const (
	onePercent = int64(fleet.OneGPU / 100)
	// memoryBits bounds an amount of memory in MiB.
	memoryBits = 30
)

// isReservationPod reports whether a pod only reserves a card for the pods that share it.
func isReservationPod(o *object) bool {
	return o.Metadata.Namespace == "kai-resource-reservation" || o.Metadata.Namespace == "runai-reservation"
}

// requestedPart returns the part of each card that a container's resources ask HAMi or Volcano for.
func requestedPart(resources map[string]scalar) (part fleet.CardPart, isPart bool, err error) {
	var quantities quantityReader
	read := func(names []string, scale int64) int64 {
		return quantities.read(names[0], scalar(firstOf(resources, names...)), scale)
	}
	memoryMiB := read(memoryResources, 1)
	memoryShare := fleet.Share(read(percentResources, onePercent))
	coreShare := fleet.Share(read(coreResources, onePercent))
	switch {
	case quantities.err != nil:
		return fleet.CardPart{}, false, quantities.err
	case memoryMiB > 0:
		return fleet.CardPart{MemoryMiB: memoryMiB, Share: coreShare}, true, nil
	case memoryShare > 0:
		return fleet.CardPart{Share: max(memoryShare, coreShare)}, true, nil
	case coreShare > 0:
		// A container that asks only for cores gets all the card's memory.
		return fleet.CardPart{Share: fleet.OneGPU}, true, nil
	default:
		return fleet.CardPart{}, false, nil
	}
}

// allocatedParts reads what HAMi or Volcano gave a pod, or returns nothing if the request should be used. The two
// differ where the site has its own defaults or units, or the scheduler has rounded up to a MIG slice.
//
// The annotation has "UUID,type,MiB,cores:" for each card, and a semicolon after each container.
func allocatedParts(o *object) gpuCounts {
	if o.Spec.asksFor(percentResources) {
		return nil // A percentage is better than MiB, because it can be priced without a node list.
	}
	parts := gpuCounts{}
	annotation := firstOf(o.Metadata.Annotations, allocationAnnotations...)
	for card := range strings.FieldsFuncSeq(annotation, func(r rune) bool { return r == ':' || r == ';' }) {
		fields := strings.Split(card, ",")
		if len(fields) < 4 {
			return nil
		}
		if fields[0] == "" {
			continue // This container has no card.
		}
		memoryMiB, memoryErr := strconv.ParseUint(fields[2], 10, memoryBits)
		corePercent, coreErr := strconv.ParseUint(fields[3], 10, 16)
		if memoryErr != nil || coreErr != nil || memoryMiB == 0 {
			return nil
		}
		part := fleet.CardPart{
			MemoryMiB: int64(memoryMiB),
			Share:     fleet.Share(int64(corePercent) * onePercent),
			ByDefault: !o.Spec.asksFor(memoryResources),
		}
		parts[part.Slice()] += fleet.OneGPU
	}
	return parts
}

// asksFor reports whether any container asks for any of some resources.
func (spec *podSpec) asksFor(resources []string) bool {
	return slices.ContainsFunc(spec.Containers, func(c container) bool {
		return firstOf(c.resources(), resources...) != ""
	})
}

func asksForKAIPart(annotations map[string]scalar) bool {
	return firstOf(annotations, kaiFraction, kaiMemory) != ""
}

// kaiParts returns what a pod asks of KAI or Run:ai. If the part's size is malformed, the cards are still counted.
func kaiParts(annotations map[string]scalar) (gpuCounts, error) {
	part, err := kaiPart(annotations)
	cards := max(countIn(annotations, kaiDevices), 1)
	return gpuCounts{part.Slice(): fleet.Share(cards) * fleet.OneGPU}, err
}

// kaiPart reads the fraction of each card that a pod asks for, or else the amount of its memory.
func kaiPart(annotations map[string]scalar) (fleet.CardPart, error) {
	if fraction := annotations[kaiFraction]; fraction != "" {
		share, err := quantity(kaiFraction, fraction, int64(fleet.OneGPU))
		if err != nil {
			return fleet.CardPart{}, err
		}
		if share == 0 || fleet.Share(share) > fleet.OneGPU {
			return fleet.CardPart{}, fmt.Errorf("%s: %.40q is not a part of one GPU", kaiFraction, fraction)
		}
		return fleet.CardPart{Share: fleet.Share(share)}, nil
	}
	memory := annotations[kaiMemory]
	memoryMiB, err := strconv.ParseUint(string(memory), 10, memoryBits)
	if err != nil || memoryMiB == 0 {
		return fleet.CardPart{}, fmt.Errorf("%s: %.40q is not a number of MiB", kaiMemory, memory)
	}
	return fleet.CardPart{MemoryMiB: int64(memoryMiB)}, nil
}

// registeredCard is a card that HAMi's or Volcano's device plugin has found on a node.
type registeredCard struct {
	MemoryMiB int64 `json:"devmem"`
	Type      string
	Health    bool
}

// registeredCards reads the annotation that lists a node's cards, and returns nil if it is missing or malformed.
// The annotation is JSON, or has one of these for each card:
//
//	UUID,replicas,MiB,cores,type,NUMA,healthy,...:   (HAMi)
//	UUID,replicas,MiB,type,healthy,...:              (Volcano)
func registeredCards(annotations map[string]scalar) []registeredCard {
	var cards []registeredCard
	text := firstOf(annotations, registerAnnotations...)
	if strings.HasPrefix(text, "[") {
		if json.Unmarshal([]byte(text), &cards) != nil {
			return nil
		}
		return cards
	}
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' }) {
		fields := strings.Split(entry, ",")
		if len(fields) < 5 {
			return nil
		}
		card := registeredCard{Type: fields[3], Health: !slices.Contains(fields[4:], "false")}
		card.MemoryMiB, _ = strconv.ParseInt(fields[2], 10, 32) // A malformed size stays 0, which means unknown.
		if _, err := strconv.Atoi(fields[3]); err == nil {
			card.Type = fields[4] // This is HAMi's form, which has the cores first.
		}
		cards = append(cards, card)
	}
	return cards
}

// model returns the card's type as node labels spell it, so that one price fits both. For example,
// "NVIDIA-Tesla T4", in which the plugin has put the vendor first, becomes "Tesla-T4".
func (c registeredCard) model() string {
	return strings.ReplaceAll(strings.TrimPrefix(c.Type, "NVIDIA-"), " ", "-")
}
