package fleet

import (
	"cmp"
	"hash/maphash"
	"math/bits"
)

var idSeed = maphash.MakeSeed()

func hashID(id string) uint64 { return maphash.String(idSeed, id) }

// idChains links the versions that share an id into lists, by their indexes.
type idChains struct {
	// next has the index of another version with the same id, or 0 at the end of a chain. Index 0 is free for
	// that because the first version is always the head of its chain.
	next []int32
	// hasPredecessor is false for the head of each chain.
	hasPredecessor []bool
}

// chainByID finds the versions that share an id. It uses a hash table of its own, with linear probing, because
// a map of a million ids takes four times the memory.
func chainByID(versions []*Attempt, scan versionScan) idChains {
	type slot struct {
		hashTop     uint32 // the upper half of the id's hash, which saves most comparisons of ids
		headPlusOne int32  // 0 in an empty slot
	}
	// The size is a power of two, and the table is at most two thirds full.
	table := make([]slot, 1<<bits.Len(uint(len(versions)*3/2)))
	mask := uint64(len(table) - 1)
	chains := idChains{
		next:           make([]int32, len(versions)),
		hasPredecessor: make([]bool, len(versions)),
	}
	for i, hash := range scan.idHashes {
		hashTop := uint32(hash >> 32)
		for at := hash & mask; ; at = (at + 1) & mask {
			entry := table[at]
			if entry.headPlusOne == 0 {
				table[at] = slot{hashTop, int32(i + 1)}
				break
			}
			head := entry.headPlusOne - 1
			if entry.hashTop == hashTop && scan.idOf(versions[head]) == scan.idOf(versions[i]) {
				chains.next[i] = chains.next[head]
				chains.next[head] = int32(i)
				chains.hasPredecessor[i] = true
				break
			}
		}
	}
	return chains
}

// lacksRawID reports whether a comes from a Slurm dump without the column JobIDRaw. Such a dump knows an array
// task only as "7_3", and a part of a heterogeneous job only as "7+1".
func lacksRawID(a *Attempt) bool {
	// This runs for every version, and on ids this short a plain loop is cheaper than strings.ContainsAny.
	for i := range len(a.ID) {
		if a.ID[i] == '_' || a.ID[i] == '+' {
			return a.Source == SourceSlurm
		}
	}
	return false
}

// aliasAt identifies a Slurm attempt by its alias, with either its submit time or its start.
type aliasAt struct {
	alias string
	time  Time
}

// rawIDIndex has the raw ids that Slurm dumps give for aliases. It lets the "7_3" of one dump be matched with
// the job that another dump calls 10.
type rawIDIndex map[aliasAt]string

func newRawIDIndex(versions []*Attempt) rawIDIndex {
	index := rawIDIndex{}
	for _, a := range versions {
		if a.Source != SourceSlurm || a.Alias == "" {
			continue
		}
		for _, t := range [...]Time{a.Submit, a.Start} {
			if t.Known() {
				key := aliasAt{a.Alias, t}
				index[key] = max(index[key], a.ID) // so that the order of the versions cannot matter
			}
		}
	}
	return index
}

// idOf returns the raw id of a if any dump gives it, and otherwise the id that it has.
func (index rawIDIndex) idOf(a *Attempt) string {
	if !lacksRawID(a) {
		return a.ID
	}
	return cmp.Or(index[aliasAt{a.ID, a.Start}], index[aliasAt{a.ID, a.Submit}], a.ID)
}
