// Package strictyaml reads short, hand-written YAML files. Every error names
// its line, and an unknown key is an error that suggests the right one.
package strictyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// MaxSize is the largest file that Parse takes, in bytes.
const MaxSize = 256 << 10

// File collects the first error met while its values are read, so that callers
// check once, at the end.
type File struct {
	name string
	err  error
}

// Value is one value of a File. The zero Value is a key that is not there.
type Value struct {
	Key  string
	file *File
	node *yaml.Node
}

var (
	codeFence  = regexp.MustCompile("(?m)^```.*$")
	syntaxLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent  = regexp.MustCompile(`(?m)^ *\t`)
)

// Parse reads one YAML document and returns its top value.
func Parse(name string, data []byte) (*File, Value) {
	file := &File{name: name}
	if len(data) > MaxSize {
		file.fail(0, "the file is larger than 256 KiB")
		return file, Value{}
	}
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	data = bytes.ReplaceAll(codeFence.ReplaceAll(literal.UTF8(data), nil), []byte("\u00a0"), []byte(" "))

	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	switch err := decoder.Decode(&document); {
	case errors.Is(err, io.EOF):
		file.fail(0, "the file is empty")
	case err != nil:
		file.fail(SyntaxError(err, data))
	case decoder.Decode(&second) == nil && second.Content[0].Tag != "!!null":
		file.fail(second.Line, "a second YAML document starts here; keep everything in one")
	default:
		return file, Value{Key: "the file", file: file, node: document.Content[0]}
	}
	return file, Value{}
}

// SyntaxError splits an error of the YAML parser into its line and its cause.
func SyntaxError(err error, data []byte) (line int, message string) {
	if tab := tabIndent.FindIndex(data); tab != nil {
		return 1 + bytes.Count(data[:tab[0]], []byte("\n")), "YAML cannot be indented with a tab; use spaces"
	}
	message = err.Error()
	if match := syntaxLine.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1])
		message = message[len(match[0]):]
	}
	return max(line, 1), "not valid YAML: " + message
}

// Err returns the first error, as a fleet.Problem.
func (f *File) Err() error { return f.err }

func (f *File) fail(line int, message string) {
	if f.err == nil {
		f.err = fleet.Problem{File: f.name, Line: line, Message: message}
	}
}

// Node returns the value as the YAML library has it, for writing the file out again with changes.
func (v Value) Node() *yaml.Node { return v.node }

// Present reports whether the key was there.
func (v Value) Present() bool { return v.node != nil }

// Line is the line that v starts on.
func (v Value) Line() int { return v.node.Line }

// Fail records an error about v.
func (v Value) Fail(format string, args ...any) {
	if v.Present() {
		v.file.fail(v.node.Line, v.Key+": "+fmt.Sprintf(format, args...))
	}
}

// Check records err, if there is one, as an error about v.
func (v Value) Check(err error) {
	if err != nil {
		v.Fail("%v", err)
	}
}

// Text returns a single value as it was written, or "" if it is not there.
func (v Value) Text() string {
	if !v.is(yaml.ScalarNode, "a single value") {
		return ""
	}
	text := literal.Text([]byte(v.node.Value))
	if text == "" || v.node.Tag == "!!null" {
		v.Fail("the value is missing")
		return ""
	}
	return text
}

// List returns the items of a list.
func (v Value) List() []Value {
	if !v.is(yaml.SequenceNode, `a list, with "- " before each item`) {
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(v.Key, node)
	}
	return items
}

// Pairs returns the values of a mapping whose keys are the user's own.
func (v Value) Pairs() []Value {
	if !v.is(yaml.MappingNode, `"key: value" pairs`) {
		return nil
	}
	var pairs []Value
	seen := map[string]bool{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := literal.Text([]byte(pair[0].Value))
		if seen[fleet.Fold(key)] {
			v.file.fail(pair[0].Line, fmt.Sprintf("%q is given twice", key))
		}
		seen[fleet.Fold(key)] = true
		pairs = append(pairs, v.child(key, pair[1]))
	}
	return pairs
}

// Fields returns the values of a mapping under the known keys, which match in
// any letter case. hints names the right key for likely mistakes.
func (v Value) Fields(known []string, hints map[string]string) map[string]Value {
	fields := map[string]Value{}
	for i, value := range v.Pairs() {
		key, line := literal.Key(value.Key), v.node.Content[2*i].Line
		at := slices.IndexFunc(known, func(name string) bool { return literal.Key(name) == key })
		switch {
		case at >= 0 && fields[known[at]].Present():
			v.file.fail(line, fmt.Sprintf("%q is given twice", known[at]))
		case at >= 0:
			fields[known[at]] = value
		case hints[key] != "":
			v.file.fail(line, fmt.Sprintf("unknown key %.40q; did you mean %q?", value.Key, hints[key]))
		default:
			v.file.fail(line, fmt.Sprintf("unknown key %.40q; %s", value.Key, words.Suggest(value.Key, known)))
		}
	}
	return fields
}

func (v Value) child(key string, node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{Key: key, file: v.file, node: node}
}

func (v Value) is(kind yaml.Kind, wanted string) bool {
	if v.Present() && v.node.Kind != kind {
		v.Fail("expected %s", wanted)
	}
	return v.Present() && v.node.Kind == kind
}

// ReadFile reads just enough of a file for Parse to tell that it is too long.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}
