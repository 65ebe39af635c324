package ledger

// numbering gives each distinct key a small number, counting from 0, so that the inner loops can
// index a slice instead of hashing strings. The zero value is ready to use.
type numbering[K comparable] struct {
	numbers map[K]int32
	keys    []K // by number
}

// numberOf returns the number of key, and gives it the next one if it is new.
func (n *numbering[K]) numberOf(key K) int32 {
	if number, ok := n.numbers[key]; ok {
		return number
	}
	if n.numbers == nil {
		n.numbers = map[K]int32{}
	}
	number := int32(len(n.keys))
	n.numbers[key] = number
	n.keys = append(n.keys, key)
	return number
}

// byNumber holds a value for each number of a numbering, and grows as needed.
type byNumber[V any] []V

// at returns the value of a number. The pointer is valid until the next call.
func (values *byNumber[V]) at(number int32) *V {
	for int(number) >= len(*values) {
		var zero V
		*values = append(*values, zero)
	}
	return &(*values)[number]
}
