package document

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var errItemTooLarge = errors.New("this item is larger than 64 MiB; for sacct, add -X")

// scanner finds where JSON values end, and leaves their checking to encoding/json. It drops comments and trailing
// commas, which files that were edited by hand have.
type scanner struct {
	in    *bufio.Reader
	line  int
	visit Visitor
	// value is the last value that was read, without its white space.
	value []byte
}

// syntaxError is a fault after which the scanner cannot tell where the next item starts.
type syntaxError string

func (e syntaxError) Error() string { return "not valid JSON: " + string(e) }

// visitorError wraps the visitor's errors, so that they are not mistaken for the scanner's own.
type visitorError struct{ error }

// betweenDocuments holds the bytes that are skipped outside a document: those of a closing code fence, and those that
// appear where two saved files were joined.
const betweenDocuments = "`," + literal.ByteOrderMark

// ReadJSON visits the items of one JSON document, or of several in a row. The text starts at firstLine of its file.
func ReadJSON(in io.Reader, firstLine int, out *source.Result, visit Visitor) error {
	const bufferSize = 64 << 10
	s := &scanner{in: bufio.NewReaderSize(in, bufferSize), line: firstLine, visit: visit}
	for {
		first, err := s.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return s.report(out, err)
		}
		if err := s.readDocument(first); err != nil {
			return s.report(out, err)
		}
	}
}

func (s *scanner) readDocument(first byte) error {
	switch {
	case first == '{':
		return s.readObject()
	case first == '[':
		return s.readList("")
	case strings.IndexByte(betweenDocuments, first) >= 0:
		return nil
	}
	return syntaxError(fmt.Sprintf("unexpected %q after the end of the document", first))
}

// report handles the error that stopped the scanner. After bad syntax or damage, the items before it still count.
func (s *scanner) report(out *source.Result, err error) error {
	if fromVisitor, ok := errors.AsType[visitorError](err); ok {
		return fromVisitor.error
	}
	if syntax, ok := errors.AsType[syntaxError](err); ok {
		out.Problem(s.line, syntax.Error()+"; the rest of the file was not read")
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return stream.Failed(out, s.line, err)
}

func (s *scanner) emit(item Item) error {
	if err := s.visit(item); err != nil {
		return visitorError{err}
	}
	return nil
}

// next returns the next byte that is not white space or in a comment.
func (s *scanner) next() (byte, error) {
	inComment := false
	for {
		c, err := s.in.ReadByte()
		switch {
		case err != nil:
			return 0, err
		case c == '\n':
			s.line++
			inComment = false
		case c == '/' || c == '#':
			inComment = true
		case c > ' ' && !inComment:
			return c, nil
		}
	}
}

// readObject reads a top-level object, from after its opening brace. It emits the items of the object's list, if it has
// one, and then the object without that list.
func (s *scanner) readObject() error {
	object := Item{Line: s.line, JSON: []byte("{")}
	for {
		c, err := s.next()
		if err != nil {
			return err
		}
		switch c {
		case ',':
		case '}':
			object.JSON = append(bytes.TrimSuffix(object.JSON, []byte(",")), '}')
			return s.emit(object)
		case '"':
			if err := s.readMember(&object); err != nil {
				return err
			}
		default:
			return syntaxError(fmt.Sprintf("expected a key in double quotes, not %q", c))
		}
	}
}

// readMember reads a key and its value, from after the key's opening quote.
func (s *scanner) readMember(object *Item) error {
	if err := s.readValue('"'); err != nil {
		return err
	}
	quotedKey := string(s.value)
	colon, err := s.next()
	if err != nil {
		return err
	}
	if colon != ':' {
		return syntaxError(fmt.Sprintf("expected a colon after %.40s", quotedKey))
	}
	first, err := s.next()
	if err != nil {
		return err
	}

	key := strings.ToLower(strings.Trim(quotedKey, `"`))
	if first == '[' && slices.Contains(listKeys, key) {
		object.List = key
		object.Envelope = true
		return s.readList(key)
	}
	if err := s.readValue(first); err != nil {
		return err
	}
	object.JSON = append(object.JSON, quotedKey...)
	object.JSON = append(object.JSON, ':')
	object.JSON = append(object.JSON, s.value...)
	object.JSON = append(object.JSON, ',')
	if len(object.JSON) > MaxItem {
		return errItemTooLarge
	}
	return nil
}

// readList emits the items of a list, from after its opening bracket.
func (s *scanner) readList(key string) error {
	for {
		c, err := s.next()
		if err != nil {
			return err
		}
		switch c {
		case ']':
			return nil
		case ',':
			continue
		case '}':
			return syntaxError("a list is closed by }")
		}
		line := s.line
		if err := s.readValue(c); err != nil {
			return err
		}
		if err := s.emit(Item{Line: line, List: key, JSON: s.value}); err != nil {
			return err
		}
	}
}

// readValue copies the value that starts with the byte c into s.value.
func (s *scanner) readValue(c byte) error {
	s.value = s.value[:0]
	depth := 0
	for {
		isClosing := c == '}' || c == ']'
		switch {
		case depth == 0 && (isClosing || c == ','):
			return s.in.UnreadByte() // a number or a word has ended, and c belongs to what surrounds it
		case isClosing:
			depth--
			s.value = bytes.TrimSuffix(s.value, []byte(","))
		case c == '{' || c == '[':
			depth++
		}
		s.value = append(s.value, c)
		if c == '"' {
			if err := s.readString(); err != nil {
				return err
			}
		}
		if len(s.value) > MaxItem {
			return errItemTooLarge
		}
		if depth == 0 && (isClosing || c == '"') {
			return nil
		}
		var err error
		c, err = s.next()
		if err != nil {
			return err
		}
	}
}

// readString appends the rest of a string to s.value, with its closing quote.
func (s *scanner) readString() error {
	for {
		part, err := s.in.ReadSlice('"')
		s.value = append(s.value, part...)
		switch {
		case len(s.value) > MaxItem:
			return errItemTooLarge
		case bytes.IndexByte(part, '\n') >= 0:
			return syntaxError("a string is not closed on its line")
		case err == nil && !endsInEscapedQuote(s.value):
			return nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}

// endsInEscapedQuote reports whether an odd number of backslashes comes before the quote that ends text.
func endsInEscapedQuote(text []byte) bool {
	beforeQuote := text[:len(text)-1]
	backslashes := len(beforeQuote) - len(bytes.TrimRight(beforeQuote, `\`))
	return backslashes%2 == 1
}
