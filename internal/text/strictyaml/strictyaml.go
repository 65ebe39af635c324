// Package strictyaml decodes short, hand-written YAML files, such as price books and the config file,
// into tagged structs.
//
//	type entry struct {
//		Model string `yaml:"model"`
//		Rate  amount `yaml:"rate" suggestFor:"price,hourly"`
//	}
//
// The YAML library parses the file and fills the structs. Between those two steps, this package checks
// the document against the structs' types (see normalize.go) to add what the library lacks:
//
//   - A key matches in any spelling: "vram_gib", "VRAM GiB" and "vramGib" are the same key.
//   - An unknown key is an error that suggests the right one. The suggestFor tag lists likely mistakes
//     that do not look like the key.
//   - A key with no value is an error, so the zero value of a field always means that it was left out.
//   - Every error is a fleet.Problem that names the file, the line and the key.
//
// A field may be a string, a type that implements encoding.TextUnmarshaler, a struct, a slice, Pairs or
// Located. Single values are always read as text, so that "2.50" never passes through a float.
package strictyaml

import (
	"errors"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/model/fleet"
)

// MaxSize is the size in bytes of the largest file that is accepted.
const MaxSize = 256 << 10

// ReadFile reads a file, but no more of it than Parse needs to tell that it is too large.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}

// Load decodes a file into a T, and returns what convert makes of that. The checks that concern more
// than one value belong in convert, which reports a mistake with the Errorf method of a Position.
func Load[T, R any](name string, data []byte, convert func(Located[T]) (R, error)) (R, error) {
	var none R
	root, err := Parse(name, data)
	if err != nil {
		return none, err
	}
	n := normalizer{keys: map[*yaml.Node]string{}, fields: map[reflect.Type]map[string]reflect.StructField{}}
	root, err = n.normalize("the file", root, reflect.TypeFor[T]())
	if err != nil {
		return none, n.problem(name, err)
	}
	var decoded Located[T]
	if err := root.Decode(&decoded); err != nil {
		return none, n.problem(name, err)
	}
	result, err := convert(decoded)
	if err != nil {
		return none, n.problem(name, err)
	}
	return result, nil
}

// problem adds to err the file's name and, if err is about one node, that node's line and key.
func (n *normalizer) problem(file string, err error) fleet.Problem {
	problem := fleet.Problem{File: file, Message: err.Error()}
	if located, ok := errors.AsType[*nodeError](err); ok && located.node != nil {
		problem.Line = located.node.Line
		if key, ok := n.keys[located.node]; ok {
			problem.Message = key + ": " + problem.Message
		}
	}
	return problem
}
