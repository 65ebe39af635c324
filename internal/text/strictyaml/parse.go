package strictyaml

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

const nullTag = "!!null"

var (
	codeFence    = regexp.MustCompile("(?m)^```.*$")
	syntaxPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent    = regexp.MustCompile(`(?m)^ *\t`)
)

// Parse returns the top node of a file that holds one YAML document. It is for callers that edit the
// file; those that only read it use Load. The error is a fleet.Problem.
func Parse(name string, data []byte) (*yaml.Node, error) {
	if len(data) > MaxSize {
		return nil, fleet.Problem{File: name, Message: "the file is larger than 256 KiB"}
	}
	// Text that was pasted from a web page or a chat may have Markdown fences and no-break spaces.
	text := codeFence.ReplaceAll(literal.UTF8(data), nil)
	text = bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))

	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document yaml.Node
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil, fleet.Problem{File: name, Message: "the file is empty"}
	}
	if err != nil {
		line, message := SyntaxError(err, text)
		return nil, fleet.Problem{File: name, Line: line, Message: message}
	}

	var second yaml.Node
	if err := decoder.Decode(&second); err == nil && second.Content[0].Tag != nullTag {
		const message = "a second YAML document starts here; keep everything in one"
		return nil, fleet.Problem{File: name, Line: second.Line, Message: message}
	}
	return document.Content[0], nil
}

// SyntaxError splits an error of the YAML parser into its line and its cause. If the text is indented
// with a tab, it reports that instead, because the parser's own message does not mention the tab.
func SyntaxError(err error, data []byte) (line int, message string) {
	if tab := tabIndent.FindIndex(data); tab != nil {
		line = 1 + bytes.Count(data[:tab[0]], []byte("\n"))
		return line, "YAML cannot be indented with a tab; use spaces"
	}
	message = err.Error()
	if match := syntaxPrefix.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1]) // the parser names no line for the first
		message = message[len(match[0]):]
	}
	return max(line, 1), "not valid YAML: " + message
}
