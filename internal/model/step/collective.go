package step

// Collective is a kind of operation in which ranks exchange data.
type Collective uint8

// The kinds of collective.
const (
	AllReduce Collective = iota
	AllGather
	ReduceScatter
	Broadcast
	AllToAll
	P2P // a send or a receive between two ranks
	Other
	CollectiveCount // the number of kinds
)

var collectiveNames = [...]string{
	AllReduce:     "allreduce",
	AllGather:     "allgather",
	ReduceScatter: "reducescatter",
	Broadcast:     "broadcast",
	AllToAll:      "alltoall",
	P2P:           "p2p",
	Other:         "other",
}

func (c Collective) String() string { return collectiveNames[c] }

// fieldsPerCollective is how many fields each kind of collective has: Count, Bytes and MS.
const fieldsPerCollective = 3

// Count returns the field for the number of collectives of this kind in a step.
func (c Collective) Count() Field { return firstCollectiveField + fieldsPerCollective*Field(c) }

// Bytes returns the field for the sum of their sizes. Each counts with the size of its whole buffer.
func (c Collective) Bytes() Field { return c.Count() + 1 }

// MS returns the field for the time that the rank was blocked in them.
func (c Collective) MS() Field { return c.Count() + 2 }

// BusFactor returns the factor that converts the bytes of a buffer into the bytes that cross the busiest link, as
// nccl-tests defines it. For example, an all-reduce among 8 ranks sends 1.75 times its buffer.
func (c Collective) BusFactor(ranks int) float64 {
	n := float64(max(ranks, 1))
	switch c {
	case AllReduce:
		return 2 * (n - 1) / n
	case AllGather, ReduceScatter, AllToAll:
		return (n - 1) / n
	}
	return 1
}

// Traffic sums a step's collectives of all kinds. It returns their number, the bytes of their buffers, and the bytes
// that crossed the busiest link.
func (v *Values) Traffic(ranks int) (count, bytes, busBytes float64) {
	for c := range CollectiveCount {
		size := v.Get(c.Bytes())
		count += v.Get(c.Count())
		bytes += size
		busBytes += size * c.BusFactor(ranks)
	}
	return count, bytes, busBytes
}
