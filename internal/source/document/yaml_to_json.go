package document

import (
	"encoding/json"
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/source/stream"
)

const (
	maxYAMLDepth = 100
	// maxExpandedBytes stops aliases that refer to each other from filling the memory.
	maxExpandedBytes = 2 * stream.MaxRecord
)

// toJSON converts a YAML document. It keeps each scalar's own spelling, so that a time with no zone or a long number is
// not changed on the way.
func toJSON(document *yaml.Node) ([]byte, error) {
	if len(document.Content) == 0 {
		return []byte("{}"), nil
	}
	return appendNode(nil, document.Content[0], 0)
}

func appendNode(out []byte, node *yaml.Node, depth int) ([]byte, error) {
	if depth > maxYAMLDepth || len(out) > maxExpandedBytes {
		return nil, errors.New("the YAML is nested too deeply, or its aliases expand too far")
	}
	switch node.Kind {
	case yaml.AliasNode:
		return appendNode(out, node.Alias, depth+1)
	case yaml.ScalarNode:
		return appendScalar(out, node), nil
	case yaml.MappingNode:
		return appendMapping(out, node, depth)
	}
	return appendSequence(out, node, depth)
}

func appendMapping(out []byte, node *yaml.Node, depth int) ([]byte, error) {
	out = append(out, '{')
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if i > 0 {
			out = append(out, ',')
		}
		out = appendString(out, key.Value)
		out = append(out, ':')
		var err error
		out, err = appendNode(out, value, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}

func appendSequence(out []byte, node *yaml.Node, depth int) ([]byte, error) {
	out = append(out, '[')
	for i, item := range node.Content {
		if i > 0 {
			out = append(out, ',')
		}
		var err error
		out, err = appendNode(out, item, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return append(out, ']'), nil
}

func appendScalar(out []byte, node *yaml.Node) []byte {
	switch node.Tag {
	case "!!null":
		return append(out, "null"...)
	case "!!bool":
		return append(out, strings.ToLower(node.Value)...)
	case "!!int", "!!float":
		// YAML also has numbers such as 0x1F and .inf, which become strings.
		if json.Valid([]byte(node.Value)) {
			return append(out, node.Value...)
		}
	}
	return appendString(out, node.Value)
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always marshals
	return append(out, quoted...)
}
