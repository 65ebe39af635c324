package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// HAMi, Volcano, KAI and Run:ai each give a pod a part of a card's cores and memory.

const volcanoCount = "volcano.sh/vgpu-number"

// HAMi's resources come first in each pair, and Volcano's second. All are for each of a container's cards.
var (
	memoryResources  = []string{"nvidia.com/gpumem", "volcano.sh/vgpu-memory"}
	percentResources = []string{"nvidia.com/gpumem-percentage", "volcano.sh/vgpu-memory-percentage"}
	coreResources    = []string{"nvidia.com/gpucores", "volcano.sh/vgpu-cores"}
	partResources    = slices.Concat(memoryResources, percentResources, coreResources)

	registerAnnotations   = []string{"hami.io/node-nvidia-register", "4pd.io/node-nvidia-register", "volcano.sh/node-vgpu-register"}
	allocationAnnotations = []string{"hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"}
)

// The annotations of KAI, which are also Run:ai's.
const (
	kaiFraction = "gpu-fraction"
	kaiMemory   = "gpu-memory"
	kaiDevices  = "gpu-fraction-num-devices"
)

const onePercent = int64(fleet.OneGPU / 100)

// isReservation reports whether a pod only keeps a card for the pods that share it.
func isReservation(o *object) bool {
	return o.Metadata.Namespace == "kai-resource-reservation" || o.Metadata.Namespace == "runai-reservation"
}

// requestedPart returns what a container's resources ask for of each card.
func requestedPart(resources map[string]scalar) (part fleet.Part, isPart bool, err error) {
	read := func(names []string, scale int64) int64 {
		text := firstOf(resources, names...)
		if text == "" {
			return 0
		}
		n, problem := quantity(names[0], scalar(text), scale)
		err = cmp.Or(err, problem)
		return n
	}
	memory, percent, cores := read(memoryResources, 1), read(percentResources, onePercent), read(coreResources, onePercent)
	switch {
	case memory > 0:
		part = fleet.Part{MemoryMiB: memory, Share: fleet.Share(cores)}
	case percent > 0:
		part = fleet.Part{Share: fleet.Share(max(percent, cores))}
	default:
		part = fleet.Part{Share: fleet.OneGPU} // it gets all the memory
	}
	return part, memory+percent+cores > 0, err
}

// allocatedParts reads what HAMi or Volcano gave a pod, which counts where the site has its own defaults or
// units, or the scheduler has rounded up to a MIG slice. The annotation has "UUID,type,MiB,cores:" for
// each card, and a semicolon after each container.
func allocatedParts(o *object) (counts, bool) {
	if o.Spec.asksFor(percentResources) {
		return nil, false // which needs no node list to be sized
	}
	parts := counts{}
	isSeparator := func(r rune) bool { return r == ':' || r == ';' }
	for card := range strings.FieldsFuncSeq(firstOf(o.Metadata.Annotations, allocationAnnotations...), isSeparator) {
		fields := strings.Split(card, ",")
		if len(fields) < 4 {
			return nil, false
		}
		if fields[0] == "" {
			continue // a container with no card
		}
		memory, errMemory := strconv.ParseUint(fields[2], 10, 30)
		cores, errCores := strconv.ParseUint(fields[3], 10, 16)
		if errMemory != nil || errCores != nil || memory == 0 {
			return nil, false
		}
		part := fleet.Part{MemoryMiB: int64(memory), Share: fleet.Share(int64(cores) * onePercent), ByDefault: !o.Spec.asksFor(memoryResources)}
		parts[part.Slice()] += fleet.OneGPU
	}
	return parts, len(parts) > 0
}

func (spec *podSpec) asksFor(resources []string) bool {
	return slices.ContainsFunc(spec.Containers, func(c container) bool { return firstOf(c.wanted(), resources...) != "" })
}

// annotatedParts reads the fraction or the memory that a pod asks of KAI or Run:ai.
func annotatedParts(annotations map[string]scalar) (_ counts, isPart bool, err error) {
	var part fleet.Part
	switch fraction, memory := annotations[kaiFraction], annotations[kaiMemory]; {
	case fraction != "":
		var share int64
		share, err = quantity(kaiFraction, fraction, int64(fleet.OneGPU))
		part.Share = fleet.Share(share)
		if err == nil && (share == 0 || part.Share > fleet.OneGPU) {
			err = fmt.Errorf("%s: %.40q is not a part of one GPU", kaiFraction, fraction)
		}
	case memory != "":
		amount, problem := strconv.ParseUint(string(memory), 10, 30)
		part.MemoryMiB = int64(amount)
		if problem != nil || amount == 0 {
			err = fmt.Errorf("%s: %.40q is not a number of MiB", kaiMemory, memory)
		}
	default:
		return nil, false, nil
	}
	if err != nil {
		part = fleet.Part{}
	}
	cards := max(countIn(annotations, kaiDevices), 1)
	return counts{part.Slice(): fleet.Share(cards) * fleet.OneGPU}, true, err
}

// registeredCard is one that HAMi's or Volcano's device plugin has found on a node.
type registeredCard struct {
	MemoryMiB int64 `json:"devmem"`
	Type      string
	Health    bool
}

// registeredCards reads a node's register. It is JSON, or has for each card
// "UUID,replicas,MiB,cores,type,NUMA,healthy,...:" (HAMi) or "UUID,replicas,MiB,type,healthy,...:" (Volcano).
func registeredCards(annotations map[string]scalar) (cards []registeredCard) {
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
		card.MemoryMiB, _ = strconv.ParseInt(fields[2], 10, 32) // 0 is not known
		if _, err := strconv.Atoi(card.Type); err == nil {
			card.Type = fields[4]
		}
		cards = append(cards, card)
	}
	return cards
}

// model spells the card's type as node labels do, so that one price fits both. The plugin puts the
// vendor before the card's own name, as in "NVIDIA-Tesla T4".
func (c registeredCard) model() string {
	return strings.ReplaceAll(strings.TrimPrefix(c.Type, "NVIDIA-"), " ", "-")
}
