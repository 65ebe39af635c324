package stream

import (
	"errors"
	"strings"

	"github.com/gabriel-vasile/mimetype"
)

// sniffSize is how many bytes are used to tell a file's type. A tar archive needs this many.
const sniffSize = 512

// unsupported lists the types of file that people try by mistake, with what to do instead.
var unsupported = []struct{ mimeType, advice string }{
	{
		"application/x-ole-storage",
		"an Excel workbook in the old format, or one with a password; save it as .xlsx or CSV",
	},
	{"application/zstd", "compressed with zstd; pipe it in: zstdcat FILE | gputally ... -"},
	{"application/x-xz", "compressed with xz; pipe it in: xzcat FILE | gputally ... -"},
	{"application/x-bzip2", "compressed with bzip2; pipe it in: bzcat FILE | gputally ... -"},
	{"application/vnd.apache.parquet", "a Parquet file; export it as CSV"},
	{"application/pdf", "a PDF; gputally reads the scheduler's own output"},
	{"application/x-tar", "a tar archive; unpack it"},
}

var errNotText = errors.New("this is not a text file in UTF-8, UTF-16 or Windows-1252")

// fileType is the type of a file, as told from its first bytes.
type fileType struct{ mime *mimetype.MIME }

func typeOf(start []byte) fileType { return fileType{mimetype.Detect(start)} }

// is reports whether the file has the given type or a subtype of it. For example, a workbook is a zip archive.
func (t fileType) is(mimeType string) bool {
	for mime := t.mime; mime != nil; mime = mime.Parent() {
		if mime.Is(mimeType) {
			return true
		}
	}
	return false
}

func (t fileType) hasUTF16Mark() bool { return strings.Contains(t.mime.String(), "charset=utf-16") }

// checkSupported returns an error that names the type, if it is one that gputally knows and cannot read.
func (t fileType) checkSupported() error {
	for _, other := range unsupported {
		if t.is(other.mimeType) {
			return errors.New("this is " + other.advice)
		}
	}
	return nil
}

// isPickle recognises Python's pickle protocols 2 to 5, which mimetype does not know.
func isPickle(start []byte) bool {
	const protocolOpcode = 0x80
	return len(start) > 2 && start[0] == protocolOpcode && start[1] >= 2 && start[1] <= 5
}

// isBinary reports whether decoded text has too many control characters to be text at all. The test in mimetype is too
// strict for this: it refuses a single one, but sacct's --delimiter may be \x01 or \x1f, a terminal capture has a few
// bells and backspaces, and a log may be padded with zeros.
func isBinary(start []byte) bool {
	const maxStrays = 8
	strays := 0
	for i, c := range start {
		isPadding := c == 0 && i > 0 && start[i-1] == 0 // a run of zeros counts once
		isSeparator := c == 0x01 || c >= 0x1c
		isSpace := c >= '\t' && c <= '\r'
		startsColourCode := c == 0x1b
		if c < ' ' && !isPadding && !isSeparator && !isSpace && !startsColourCode {
			strays++
		}
	}
	return strays > maxStrays
}
