package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

var (
	topKey   = regexp.MustCompile(`^"?([A-Za-z_][\w.-]*)"?:(?:\s+(.*))?$`)
	listDash = regexp.MustCompile(`^( *)-(?: |$)`)
)

// splitter cuts YAML into the items of its top-level list by indentation, as
// kubectl and sacct lay it out, and parses each alone.
type splitter struct {
	out   *source.Result
	visit Visitor

	rest, item         []byte
	restLine, itemLine int
	list               string
	inList, hadList    bool
	indent             int
}

// ReadYAML visits the items of YAML documents, as JSON.
func ReadYAML(in io.Reader, out *source.Result, visit Visitor) error {
	s := &splitter{out: out, visit: visit}
	if err := stream.Lines(in, out, s.add); err != nil {
		return err
	}
	return s.endDocument()
}

func (s *splitter) add(number int, line []byte) error {
	if bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("```")) || string(line) == "..." {
		return s.endDocument()
	}
	line = bytes.ReplaceAll(literal.UTF8(line), []byte("\u00a0"), []byte(" "))
	var key, dash [][]byte
	if len(line) > 0 && line[0] != ' ' {
		key = topKey.FindSubmatch(line)
	}
	if s.item == nil || len(line) > s.indent && line[s.indent] == '-' {
		dash = listDash.FindSubmatch(line)
	}
	switch {
	case key != nil:
		if err := s.endItem(); err != nil {
			return err
		}
		name, value := strings.ToLower(string(key[1])), bytes.TrimSpace(key[2])
		if s.inList = slices.Contains(listKeys, name) && (len(value) == 0 || value[0] == '#' || string(value) == "[]"); s.inList {
			s.list, s.hadList = name, true
			return nil
		}
	case dash != nil && (s.inList || s.rest == nil) && (s.item == nil || len(dash[1]) == s.indent):
		if err := s.endItem(); err != nil {
			return err
		}
		s.inList, s.indent, s.itemLine = true, len(dash[1]), number
	case s.item == nil && (s.inList || s.rest == nil):
		return nil // a title, a comment or a blank line
	}
	if s.inList {
		s.item = append(append(s.item, line...), '\n')
	} else if s.rest = append(append(s.rest, line...), '\n'); s.restLine == 0 {
		s.restLine = number
	}
	if len(s.item)+len(s.rest) > stream.MaxRecord {
		return s.out.Errorf(number, stream.TooLong)
	}
	return nil
}

func (s *splitter) endItem() error {
	if s.item == nil {
		return nil
	}
	s.item[s.indent] = ' '
	text := s.item
	s.item = nil
	return s.emit(Item{Line: s.itemLine, List: s.list}, text)
}

func (s *splitter) endDocument() error {
	err := s.endItem()
	if err == nil && (s.rest != nil || s.hadList) {
		err = s.emit(Item{Line: max(s.restLine, 1), List: s.list, Envelope: s.hadList}, s.rest)
	}
	*s = splitter{out: s.out, visit: s.visit}
	return err
}

func (s *splitter) emit(item Item, text []byte) error {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		line, message := strictyaml.SyntaxError(err, text)
		s.out.Problem(item.Line+line-1, message)
		return nil
	}
	item.JSON = []byte("{}")
	if len(document.Content) > 0 {
		var err error
		if item.JSON, err = appendJSON(nil, document.Content[0], 0); err != nil {
			s.out.Problem(item.Line, err.Error())
			return nil
		}
	}
	return s.visit(item)
}

// appendJSON keeps each scalar's own spelling, so that a time with no zone or
// a long number is not changed on the way.
func appendJSON(out []byte, node *yaml.Node, depth int) ([]byte, error) {
	if depth > 100 || len(out) > 2*stream.MaxRecord {
		return nil, errors.New("the YAML is nested too deeply, or its aliases expand too far")
	}
	switch node.Kind {
	case yaml.AliasNode:
		return appendJSON(out, node.Alias, depth+1)
	case yaml.ScalarNode:
		if node.Tag == "!!null" {
			return append(out, "null"...), nil
		}
		if node.Tag == "!!bool" {
			return append(out, strings.ToLower(node.Value)...), nil
		}
		if (node.Tag == "!!int" || node.Tag == "!!float") && json.Valid([]byte(node.Value)) {
			return append(out, node.Value...), nil
		}
		return appendString(out, node.Value), nil
	}
	brackets := "[]"
	if node.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if i > 0 && (isKey || node.Kind != yaml.MappingNode) {
			out = append(out, ',')
		}
		var err error
		if isKey {
			out = append(appendString(out, child.Value), ':')
		} else if out, err = appendJSON(out, child, depth+1); err != nil {
			return nil, err
		}
	}
	return append(out, brackets[1]), nil
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always marshals
	return append(out, quoted...)
}
