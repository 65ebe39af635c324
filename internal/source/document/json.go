// Package document streams the items of JSON and YAML lists one at a time, each
// with its line, so that a large file needs little memory and a bad item spoils
// only itself.
package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Item is one entry of a list, or a whole document.
type Item struct {
	Line int
	// List is the key of the list that the item is in, or that it had if it is
	// an Envelope; "" for a bare item.
	List string
	// Envelope marks what is left of a document once its list is taken out.
	Envelope bool
	// JSON is valid only until the visitor returns.
	JSON []byte
}

// Visitor reads an item. Its error stops the file.
type Visitor func(Item) error

// listKeys are the top-level keys whose lists are streamed.
var listKeys = []string{"items", "jobs", "nodes", "sinfo", "traceevents"}

// MaxItem is the largest item, without its white space. One Slurm job can have
// thousands of steps.
const MaxItem = 64 << 20

var errItemTooLarge = errors.New("this item is larger than 64 MiB; for sacct, add -X")

// Decode unmarshals an item, with an error that names the field.
func (i Item) Decode(into any) error {
	text := literal.UTF8(i.JSON)
	err := json.Unmarshal(text, into)
	var mismatch *json.UnmarshalTypeError
	var syntax *json.SyntaxError
	switch {
	case errors.As(err, &mismatch) && mismatch.Field == "":
		return fmt.Errorf("expected an object, not a JSON %s", mismatch.Value)
	case errors.As(err, &mismatch):
		return fmt.Errorf("%s: a JSON %s does not belong there", mismatch.Field, mismatch.Value)
	case errors.As(err, &syntax):
		return fmt.Errorf("not valid JSON: %w, after %q", err, text[max(0, syntax.Offset-40):syntax.Offset])
	}
	return err
}

// scanner finds where values end, and leaves their checking to encoding/json.
// It forgives comments and trailing commas.
type scanner struct {
	in    *bufio.Reader
	line  int
	visit Visitor
	value []byte
}

type syntaxError string

func (e syntaxError) Error() string { return "not valid JSON: " + string(e) }

type stopped struct{ error }

// ReadJSON visits the items of one JSON document or of several in a row. The
// first is at firstLine.
func ReadJSON(in io.Reader, firstLine int, out *source.Result, visit Visitor) error {
	s := &scanner{in: bufio.NewReaderSize(in, 64<<10), line: firstLine, visit: visit}
	for {
		c, err := s.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case c == '{':
			err = s.document()
		case c == '[':
			err = s.list("")
		case c == '`' || c == ',' || c == '\xef' || c == '\xbb' || c == '\xbf':
			// A closing code fence, or what joins two saved files.
		default:
			err = syntaxError(fmt.Sprintf("unexpected %q after the end of the document", c))
		}
		if err != nil {
			return s.failed(out, err)
		}
	}
}

func (s *scanner) failed(out *source.Result, err error) error {
	var stop stopped
	var syntax syntaxError
	switch {
	case errors.As(err, &stop):
		return stop.error
	case errors.As(err, &syntax):
		out.Problem(s.line, syntax.Error()+"; the rest of the file was not read")
		return nil
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return stream.Failed(out, s.line, err)
}

func (s *scanner) emit(item Item) error {
	if err := s.visit(item); err != nil {
		return stopped{err}
	}
	return nil
}

// next returns the next byte that is not white space or in a comment.
func (s *scanner) next() (byte, error) {
	for inComment := false; ; {
		c, err := s.in.ReadByte()
		switch {
		case err != nil:
			return 0, err
		case c == '\n':
			s.line, inComment = s.line+1, false
		case c == '/' || c == '#':
			inComment = true
		case c > ' ' && !inComment:
			return c, nil
		}
	}
}

// document reads the members of a top-level object.
func (s *scanner) document() error {
	rest := Item{Line: s.line, JSON: []byte("{")}
	for {
		c, err := s.next()
		switch {
		case err != nil:
			return err
		case c == ',':
			continue
		case c == '}':
			rest.JSON = append(bytes.TrimSuffix(rest.JSON, []byte(",")), '}')
			return s.emit(rest)
		case c != '"':
			return syntaxError(fmt.Sprintf("expected a key in double quotes, not %q", c))
		}
		if err := s.member(&rest); err != nil {
			return err
		}
	}
}

func (s *scanner) member(rest *Item) error {
	if err := s.readValue('"'); err != nil {
		return err
	}
	key := string(s.value)
	if c, err := s.next(); err != nil {
		return err
	} else if c != ':' {
		return syntaxError(fmt.Sprintf("expected a colon after %.40s", key))
	}
	c, err := s.next()
	if err != nil {
		return err
	}
	if name := strings.ToLower(strings.Trim(key, `"`)); c == '[' && slices.Contains(listKeys, name) {
		rest.List, rest.Envelope = name, true
		return s.list(name)
	}
	if err := s.readValue(c); err != nil {
		return err
	}
	if rest.JSON = append(append(append(append(rest.JSON, key...), ':'), s.value...), ','); len(rest.JSON) > MaxItem {
		return errItemTooLarge
	}
	return nil
}

func (s *scanner) list(name string) error {
	for {
		c, err := s.next()
		switch {
		case err != nil || c == ']':
			return err
		case c == ',':
			continue
		case c == '}':
			return syntaxError("a list is closed by }")
		}
		line := s.line
		if err := s.readValue(c); err != nil {
			return err
		}
		if err := s.emit(Item{Line: line, List: name, JSON: s.value}); err != nil {
			return err
		}
	}
}

// readValue copies the value that starts with c into s.value.
func (s *scanner) readValue(c byte) error {
	s.value = s.value[:0]
	var err error
	for depth := 0; ; {
		switch c {
		case '{', '[':
			depth++
		case '}', ']', ',':
			if depth == 0 {
				return s.in.UnreadByte()
			}
			if c != ',' {
				depth--
				s.value = bytes.TrimSuffix(s.value, []byte(","))
			}
		}
		if s.value = append(s.value, c); c == '"' {
			err = s.readString()
		}
		switch {
		case len(s.value) > MaxItem:
			return errItemTooLarge
		case err != nil || depth == 0 && (c == '"' || c == '}' || c == ']'):
			return err
		}
		if c, err = s.next(); err != nil {
			return err
		}
	}
}

func (s *scanner) readString() error {
	for len(s.value) <= MaxItem {
		part, err := s.in.ReadSlice('"')
		s.value = append(s.value, part...)
		if bytes.IndexByte(part, '\n') >= 0 {
			return syntaxError("a string is not closed on its line")
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		body := s.value[:len(s.value)-1]
		if backslashes := len(body) - len(bytes.TrimRight(body, `\`)); err != nil || backslashes%2 == 0 {
			return err
		}
	}
	return nil
}
