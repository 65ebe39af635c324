package literal

import (
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// ByteOrderMark is the mark as it appears in UTF-8. It also turns up in the middle of files that were joined.
const ByteOrderMark = "\ufeff"

// illFormed holds the bytes that are not UTF-8, which package runes presents as RuneError.
var illFormed = runes.Predicate(func(r rune) bool { return r == utf8.RuneError })

// UTF8 decodes a small file, a line or a value. It takes UTF-8, UTF-16 that starts with a byte order mark, and
// Windows-1252, which spreadsheets write. The result has no leading mark, and may share memory with b.
//
// No encoding is guessed from a sample of the text, so it does not matter how late the first accent comes.
func UTF8(b []byte) []byte {
	// Readers call this for each item of large files. The decoder does 65 MB/s, and this check 400 times that.
	if utf8.Valid(b) && !bytes.HasPrefix(b, []byte(ByteOrderMark)) {
		return b
	}
	decoder := transform.Chain(
		unicode.BOMOverride(transform.Nop),
		runes.If(illFormed, charmap.Windows1252.NewDecoder(), nil),
	)
	text, _, _ := transform.Bytes(decoder, b) // these decoders replace what they cannot read, and never fail
	return text
}

// FollowBOM decodes a large file as its byte order mark says, and drops the mark. It leaves Windows-1252 as it is:
// readers pass the few values that they keep to [Text] or [UTF8], which is far cheaper than decoding every byte.
func FollowBOM(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
