package fleet

import (
	"strconv"
	"strings"
)

// Part is the piece of a card that a scheduler such as HAMi or KAI gives to a pod. It is written as
// a Device's Slice: "25%", "6144mib" or "6144mib+25%".
type Part struct {
	// Share is the larger of the parts of the card's cores and memory that are stated as fractions.
	Share Share
	// MemoryMiB is memory that is stated as an amount. Only the card's own memory says what part that is.
	MemoryMiB int64
	// ByDefault is set if the pod asked for no amount of memory, and so got the scheduler's
	// default. That is the whole card unless the site has changed it.
	ByDefault bool
}

const (
	byDefaultPrefix = "default:"
	maxMemoryMiB    = 1 << 30
)

// Slice returns the name of p, which is "" for a whole card.
func (p Part) Slice() string {
	if p.Share >= OneGPU {
		return ""
	}
	var terms []string
	if p.MemoryMiB > 0 {
		terms = append(terms, strconv.FormatInt(min(p.MemoryMiB, maxMemoryMiB), 10)+"mib")
	}
	if p.Share > 0 {
		terms = append(terms, formatFixed(int64(p.Share), 4)+"%")
	}
	name := strings.Join(terms, "+")
	if p.ByDefault && name != "" {
		return byDefaultPrefix + name
	}
	return name
}

// ParsePart reads what Part.Slice returns. It reports false for any other slice.
func ParsePart(slice string) (Part, bool) {
	var part Part
	slice, part.ByDefault = strings.CutPrefix(slice, byDefaultPrefix)
	for term := range strings.SplitSeq(slice, "+") {
		if percent, isShare := strings.CutSuffix(term, "%"); isShare {
			share, err := ParseFixed(percent, 4)
			if err != nil || Share(share) > OneGPU {
				return Part{}, false
			}
			part.Share = Share(share)
			continue
		}
		amount, isMemory := strings.CutSuffix(term, "mib")
		memory, err := ParseFixed(amount, 0)
		if !isMemory || err != nil || memory > maxMemoryMiB {
			return Part{}, false
		}
		part.MemoryMiB = memory
	}
	return part, true
}

// Of returns the fraction of a card that p takes: that of its cores or of its memory, whichever
// is larger, since nobody else can use the rest without both. A cardBytes of 0 is not known.
func (p Part) Of(cardBytes int64) (_ Fraction, known bool) {
	share := p.Share
	switch memory := p.MemoryMiB << 20; {
	case memory == 0:
	case cardBytes > 0:
		share = max(share, Fraction{min(memory, cardBytes), cardBytes}.Of(OneGPU))
	case p.ByDefault:
		share = OneGPU
	default:
		return Fraction{}, false
	}
	return Fraction{int64(share), int64(OneGPU)}, true
}

// ReplicaOf names one of some replicas of a slice that is itself time-sliced, such as "1g.5gb/4".
// With a count of 0, it is "1g.5gb/shared", and the node says how many replicas there are.
func ReplicaOf(slice string, replicas int64) string {
	if replicas == 0 {
		return slice + "/" + SliceShared
	}
	return slice + "/" + strconv.FormatInt(replicas, 10)
}

// CutReplica undoes ReplicaOf. It returns any other slice as it is.
func CutReplica(name string) (slice string, replicas int64, isReplica bool) {
	slice, count, found := strings.Cut(name, "/")
	if found && count == SliceShared {
		return slice, 0, true
	}
	replicas, err := strconv.ParseInt(count, 10, 32)
	if err != nil || replicas < 1 {
		return name, 0, false
	}
	return slice, replicas, true
}
