package strictyaml

import (
	"fmt"
	"iter"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Position is where a value is in its file. The zero Position is that of a key that was left out.
type Position struct {
	node *yaml.Node
}

// Given reports whether the file has the value.
func (p Position) Given() bool { return p.node != nil }

// Line returns the line on which the value starts. The value must be given.
func (p Position) Line() int { return p.node.Line }

// Errorf returns an error about the value, to which Load adds the file, the line and the key.
func (p Position) Errorf(format string, args ...any) error {
	return &nodeError{node: p.node, cause: fmt.Errorf(format, args...)}
}

// Wrap is Errorf for an error that already says what is wrong. It returns nil if err is nil.
func (p Position) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &nodeError{node: p.node, cause: err}
}

// Keys yields the keys that the file gives for a struct, spelled as in its tags, each with the
// position of its value. The struct must be given.
func (p Position) Keys() iter.Seq2[string, Position] {
	return func(yield func(string, Position) bool) {
		for key, value := range pairsOf(p.node) {
			if !yield(key.Value, Position{value}) {
				return
			}
		}
	}
}

// nodeError is an error about one key or value of a file.
type nodeError struct {
	node  *yaml.Node
	cause error
}

func (e *nodeError) Error() string { return e.cause.Error() }

// Located is a value that remembers its position, so that a later check can name its line.
type Located[T any] struct {
	Position
	Value T
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (l *Located[T]) UnmarshalYAML(node *yaml.Node) error {
	l.node = node
	return node.Decode(&l.Value)
}

func (Located[T]) locatedType() reflect.Type { return reflect.TypeFor[T]() }

// Pairs is a mapping whose keys the user chooses, such as the names of accounts. Unlike a Go map, it
// keeps the order of the file. Two keys must differ by more than their letter case.
type Pairs[T any] []Pair[T]

// Pair is one key of Pairs, with its value.
type Pair[T any] struct {
	Position
	Key   string
	Value T
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Pairs[T]) UnmarshalYAML(node *yaml.Node) error {
	for key, value := range pairsOf(node) {
		pair := Pair[T]{Position: Position{value}, Key: key.Value}
		if err := value.Decode(&pair.Value); err != nil {
			return err
		}
		*p = append(*p, pair)
	}
	return nil
}

func (Pairs[T]) pairType() reflect.Type { return reflect.TypeFor[T]() }

// pairsOf yields the keys and values of a mapping node.
func pairsOf(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}
