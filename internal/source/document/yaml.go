package document

import (
	"bytes"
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
	// topLevelKey captures a key that is not indented, and any value on its line.
	topLevelKey = regexp.MustCompile(`^"?([A-Za-z_][\w.-]*)"?:(?:\s+(.*))?$`)
	// listDash captures the indentation of the dash that starts an item of a list.
	listDash = regexp.MustCompile(`^( *)-(?: |$)`)
)

// splitter cuts a YAML document into the items of its top-level list, and parses each alone. It goes by indentation, as
// kubectl and sacct lay it out.
type splitter struct {
	out   *source.Result
	visit Visitor

	// item holds the lines of the current item, and is nil between items. Its dash is in the column itemIndent.
	item       []byte
	itemLine   int
	itemIndent int
	// envelope holds the lines of the document that are outside the list.
	envelope     []byte
	envelopeLine int

	// listKey is the key of the document's list, or "" if it has had none.
	listKey string
	inList  bool
}

// ReadYAML visits the items of one or more YAML documents, as JSON.
func ReadYAML(in io.Reader, out *source.Result, visit Visitor) error {
	s := &splitter{out: out, visit: visit}
	if err := stream.Lines(in, out, s.readLine); err != nil {
		return err
	}
	return s.endDocument()
}

func (s *splitter) readLine(number int, line []byte) error {
	if bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("```")) || string(line) == "..." {
		return s.endDocument()
	}
	// Text that was copied from a web page is indented with no-break spaces.
	line = bytes.ReplaceAll(literal.UTF8(line), []byte("\u00a0"), []byte(" "))

	if key, value, ok := splitTopLevelKey(line); ok {
		if err := s.endItem(); err != nil {
			return err
		}
		s.inList = opensList(key, value)
		if s.inList {
			s.listKey = key
			return nil
		}
		return s.keep(number, line)
	}
	if indent, ok := s.startsItem(line); ok {
		if err := s.endItem(); err != nil {
			return err
		}
		s.inList = true
		s.itemIndent = indent
		s.itemLine = number
		return s.keep(number, line)
	}
	if s.item == nil && !s.inEnvelope() {
		return nil // the line is a title, a comment or blank
	}
	return s.keep(number, line)
}

// inEnvelope reports whether the lines being read belong to a top-level key that is not the list's.
func (s *splitter) inEnvelope() bool { return !s.inList && s.envelope != nil }

// splitTopLevelKey returns the key in lower case.
func splitTopLevelKey(line []byte) (key string, value []byte, ok bool) {
	if len(line) == 0 || line[0] == ' ' {
		return "", nil, false // most lines are indented, and need no pattern
	}
	match := topLevelKey.FindSubmatch(line)
	if match == nil {
		return "", nil, false
	}
	return strings.ToLower(string(match[1])), bytes.TrimSpace(match[2]), true
}

// opensList reports whether a key is that of a streamed list whose items, if it has any, are on the following lines.
func opensList(key string, value []byte) bool {
	return slices.Contains(listKeys, key) && (len(value) == 0 || value[0] == '#' || string(value) == "[]")
}

// startsItem reports whether line starts an item of the top-level list, and not of a list inside an item.
func (s *splitter) startsItem(line []byte) (indent int, ok bool) {
	hasDashInPlace := len(line) > s.itemIndent && line[s.itemIndent] == '-'
	if s.inEnvelope() || (s.item != nil && !hasDashInPlace) {
		return 0, false
	}
	match := listDash.FindSubmatch(line)
	if match == nil {
		return 0, false
	}
	indent = len(match[1])
	return indent, s.item == nil || indent == s.itemIndent
}

// keep adds a line to the current item or to the envelope.
func (s *splitter) keep(number int, line []byte) error {
	if s.inList {
		s.item = appendLine(s.item, line)
	} else {
		s.envelope = appendLine(s.envelope, line)
		if s.envelopeLine == 0 {
			s.envelopeLine = number
		}
	}
	if len(s.item)+len(s.envelope) > stream.MaxRecord {
		return s.out.Errorf(number, stream.TooLong)
	}
	return nil
}

func appendLine(text, line []byte) []byte {
	text = append(text, line...)
	return append(text, '\n')
}

func (s *splitter) endItem() error {
	if s.item == nil {
		return nil
	}
	text := s.item
	s.item = nil
	text[s.itemIndent] = ' ' // without its dash, the item is a document of its own
	return s.emit(Item{Line: s.itemLine, List: s.listKey}, text)
}

func (s *splitter) endDocument() error {
	if err := s.endItem(); err != nil {
		return err
	}
	hadList := s.listKey != ""
	if s.envelope != nil || hadList {
		item := Item{Line: max(s.envelopeLine, 1), List: s.listKey, Envelope: hadList}
		if err := s.emit(item, s.envelope); err != nil {
			return err
		}
	}
	*s = splitter{out: s.out, visit: s.visit}
	return nil
}

// emit converts text to JSON, and visits it. Text that cannot be converted becomes a problem.
func (s *splitter) emit(item Item, text []byte) error {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		line, message := strictyaml.SyntaxError(err, text)
		s.out.Problem(item.Line+line-1, message)
		return nil
	}
	converted, err := toJSON(&document)
	if err != nil {
		s.out.Problem(item.Line, err.Error())
		return nil
	}
	item.JSON = converted
	return s.visit(item)
}
