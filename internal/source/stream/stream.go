// Package stream opens a user's file as UTF-8 text with LF line ends, whatever
// its compression, encoding and line ends.
package stream

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// headSize is how much of a file is at hand to tell what it is and how it
// spells dates and numbers.
const headSize = 16 << 20

// Text is an opened file. Reading it starts at the beginning of Head.
type Text struct {
	// Head is the start of the text. It may end in mid-line unless Whole is set.
	Head  []byte
	Whole bool
	// Pickle is set for one of Python's. It has no Head, and is read as it is.
	Pickle bool
	// Zip is the same for a zip archive, which an Excel workbook is.
	Zip bool
	// Layout names the compression and encoding, if they are not plain.
	Layout []string

	unread []byte
	rest   io.Reader
	err    error
}

// ErrTooLarge is returned by Read past the limit given to Open.
var ErrTooLarge = errors.New("the file is too large once it is unpacked")

var foreign = []struct{ magic, advice string }{
	{"\xd0\xcf\x11\xe0", "an Excel workbook in the old format, or one with a password; save it as .xlsx or CSV"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it in: zstdcat FILE | gputally ... -"},
	{"\xfd7zXZ", "compressed with xz; pipe it in: xzcat FILE | gputally ... -"},
	{"BZh9", "compressed with bzip2; pipe it in: bzcat FILE | gputally ... -"},
	{"PAR1", "a Parquet file; export it as CSV"},
	{"%PDF", "a PDF; gputally reads the scheduler's own output"},
}

// Open starts reading r. Text beyond maxBytes is refused; 0 is no limit.
func Open(r io.Reader, maxBytes int64) (*Text, error) {
	t := &Text{}
	in := bufio.NewReader(r)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(in)
		if err != nil {
			return nil, fmt.Errorf("the gzip header is damaged: %w", err)
		}
		in, t.Layout = bufio.NewReader(unpacked), append(t.Layout, "gzip")
	}
	start, _ := in.Peek(512)
	for _, kind := range foreign {
		if bytes.HasPrefix(start, []byte(kind.magic)) {
			return nil, errors.New("this is " + kind.advice)
		}
	}
	if len(start) > 262 && string(start[257:262]) == "ustar" {
		return nil, errors.New("this is a tar archive; unpack it")
	}

	t.rest = in
	if bytes.HasPrefix(start, []byte("PK\x03\x04")) {
		t.Zip = true
		return t, nil
	}
	if len(start) > 2 && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 {
		t.Pickle = true
		return t, nil
	}
	if order, ok := utf16Order(start); ok {
		t.rest = transform.NewReader(in, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
		t.Layout = append(t.Layout, "UTF-16")
	} else if isBinary(start) {
		return nil, errors.New("this is not a text file")
	}
	if maxBytes > 0 {
		t.rest = &limited{t.rest, maxBytes}
	}
	return t, t.readHead()
}

// isBinary counts the control bytes that no text has: not white space, padding,
// a colour code or a likely separator.
func isBinary(start []byte) bool {
	odd := 0
	for _, c := range start {
		if c > 0x01 && c < '\t' || c > '\r' && c < 0x1b {
			odd++
		}
	}
	return odd > 8
}

// utf16Order recognises UTF-16 by its mark, or by ASCII with every other byte zero.
func utf16Order(start []byte) (unicode.Endianness, bool) {
	switch {
	case len(start) < 4:
		return false, false
	case start[0] == 0xff && start[1] == 0xfe, start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0:
		return unicode.LittleEndian, true
	case start[0] == 0xfe && start[1] == 0xff, start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0:
		return unicode.BigEndian, true
	}
	return false, false
}

func (t *Text) readHead() error {
	head := make([]byte, 0, 64<<10)
	for t.err == nil && len(head) < headSize {
		if len(head) == cap(head) {
			head = append(make([]byte, 0, 16*cap(head)), head...)
		}
		var n int
		n, t.err = t.rest.Read(head[len(head):cap(head)])
		head = head[:len(head)+n]
	}
	t.Whole = errors.Is(t.err, io.EOF)
	if t.err != nil && !t.Whole && (len(head) == 0 || !IsDamage(t.err)) {
		return t.err
	}
	head = bytes.TrimPrefix(head, []byte("\xef\xbb\xbf"))
	// Readers take CR LF in their stride, but not the bare CR of old Macs.
	if bytes.Count(head, []byte("\r")) > 2*bytes.Count(head, []byte("\n")) {
		replaceCR(head)
		t.rest, t.Layout = crReader{t.rest}, append(t.Layout, "CR line ends")
	}
	t.Head, t.unread = head, head
	return nil
}

func (t *Text) Read(p []byte) (int, error) {
	if len(t.unread) > 0 {
		n := copy(p, t.unread)
		t.unread = t.unread[n:]
		return n, nil
	}
	if t.err != nil {
		return 0, t.err
	}
	return t.rest.Read(p)
}

// Skip drops the first n bytes of Head from what Read returns.
func (t *Text) Skip(n int) { t.unread = t.Head[n:] }

// IsDamage reports whether err means that the rest of a file is missing or
// corrupt, so that what came before it is still worth reporting.
func IsDamage(err error) bool {
	var corrupt flate.CorruptInputError
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) || errors.As(err, &corrupt)
}

// DamageMessage words an error for which IsDamage holds.
func DamageMessage(err error) string {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "the file is cut off here, and the rest is missing"
	}
	return fmt.Sprintf("the file is damaged, here or earlier (%v)", err)
}

type crReader struct{ io.Reader }

func (r crReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	replaceCR(p[:n])
	return n, err
}

func replaceCR(text []byte) {
	for i, c := range text {
		if c == '\r' {
			text[i] = '\n'
		}
	}
}

type limited struct {
	io.Reader
	left int64
}

func (l *limited) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	if l.left -= int64(n); l.left < 0 {
		return 0, ErrTooLarge
	}
	return n, err
}
