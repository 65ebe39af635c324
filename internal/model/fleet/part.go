package fleet

import (
	"strconv"
	"strings"
)

// CardPart is the piece of a card that a GPU-sharing scheduler, such as HAMi or KAI, gives to a pod. In a Device it is
// written as the Slice: "25%", "6144mib" or "6144mib+25%".
type CardPart struct {
	// Share is what the pod asked for as a fraction of the card: of its cores or of its memory, whichever is larger.
	Share Share
	// MemoryMiB is memory that the pod asked for as an amount. What fraction that is depends on the card.
	MemoryMiB int64
	// ByDefault is set if the pod asked for no amount of memory, and so got the scheduler's default. That is the
	// whole card, unless the site has changed it.
	ByDefault bool
}

const (
	byDefaultPrefix = "default:"
	maxMemoryMiB    = 1 << 30
	bytesPerMiB     = 1 << 20
)

// Slice returns the name of p, which is "" for a whole card.
func (p CardPart) Slice() string {
	if p.Share >= OneGPU {
		return ""
	}
	var terms []string
	if p.MemoryMiB > 0 {
		terms = append(terms, strconv.FormatInt(min(p.MemoryMiB, maxMemoryMiB), 10)+"mib")
	}
	if p.Share > 0 {
		terms = append(terms, formatFixed(int64(p.Share), percentPlaces)+"%")
	}
	name := strings.Join(terms, "+")
	if p.ByDefault && name != "" {
		return byDefaultPrefix + name
	}
	return name
}

// ParseCardPart is the reverse of CardPart.Slice. It reports false for any other kind of slice.
func ParseCardPart(slice string) (CardPart, bool) {
	terms, byDefault := strings.CutPrefix(slice, byDefaultPrefix)
	part := CardPart{ByDefault: byDefault}
	for term := range strings.SplitSeq(terms, "+") {
		if percent, ok := strings.CutSuffix(term, "%"); ok {
			share, err := ParseFixed(percent, percentPlaces)
			if err != nil || Share(share) > OneGPU {
				return CardPart{}, false
			}
			part.Share = Share(share)
			continue
		}
		amount, isMemory := strings.CutSuffix(term, "mib")
		if !isMemory {
			return CardPart{}, false
		}
		memory, err := ParseFixed(amount, 0)
		if err != nil || memory > maxMemoryMiB {
			return CardPart{}, false
		}
		part.MemoryMiB = memory
	}
	return part, true
}

// FractionOf returns the fraction that p takes of a card with cardBytes of memory, where 0 means that the size is not
// known. That is its fraction of the cores or of the memory, whichever is larger, since another pod needs both to
// use the rest. For example, "6144mib+25%" is half of a card with 12 GiB.
func (p CardPart) FractionOf(cardBytes int64) (fraction Fraction, known bool) {
	share := p.Share
	memory := p.MemoryMiB * bytesPerMiB
	if memory != 0 {
		switch {
		case cardBytes > 0:
			ofMemory := Fraction{min(memory, cardBytes), cardBytes}
			share = max(share, ofMemory.Of(OneGPU))
		case p.ByDefault:
			share = OneGPU
		default:
			return Fraction{}, false
		}
	}
	return Fraction{int64(share), int64(OneGPU)}, true
}

// ReplicaOf returns the name of one replica of a slice that is itself time-sliced. "1g.5gb/4" is one of four.
// If replicas is 0, the name is "1g.5gb/shared", and Node.Replicas says how many there are.
func ReplicaOf(slice string, replicas int64) string {
	if replicas == 0 {
		return slice + "/" + SliceShared
	}
	return slice + "/" + strconv.FormatInt(replicas, 10)
}

// CutReplica is the reverse of ReplicaOf. It returns any other name unchanged.
func CutReplica(name string) (slice string, replicas int64, isReplica bool) {
	slice, count, _ := strings.Cut(name, "/")
	if count == SliceShared {
		return slice, 0, true
	}
	replicas, err := strconv.ParseInt(count, 10, 32)
	if err != nil || replicas < 1 {
		return name, 0, false
	}
	return slice, replicas, true
}
