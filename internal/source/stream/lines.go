package stream

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"

	"github.com/gputally/gputally/internal/source"
)

// MaxRecord is the longest line, row or list item that a reader takes.
const MaxRecord = 4 << 20

// TooLong is the message for a record that is longer than MaxRecord.
const TooLong = "this record is longer than 4 MiB"

// Lines calls visit with each line, without its line end. The bytes are valid only during the call. Damage to the file
// becomes a problem in out.
func Lines(in io.Reader, out *source.Result, visit func(number int, line []byte) error) error {
	size := MaxRecord
	// A server reads thousands of request bodies a second, and most are far too small to need the full buffer.
	if body, ok := in.(*bytes.Reader); ok {
		size = min(size, body.Len()+1)
	}
	reader := bufio.NewReaderSize(in, size)
	for number := 1; ; number++ {
		line, err := reader.ReadSlice('\n')
		isLast := errors.Is(err, io.EOF)
		if err != nil && !isLast {
			return Failed(out, number, err)
		}
		if len(line) > 0 {
			if err := visit(number, bytes.TrimRight(line, "\r\n")); err != nil {
				return err
			}
		}
		if isLast {
			return nil
		}
	}
}

// Failed handles a read that failed at the given line. If the file is cut off or corrupt, that becomes a problem in
// out, so that the records before it still count. Any other failure is returned, and refuses the file.
func Failed(out *source.Result, line int, err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		out.Problem(line, "the file is cut off here, and the rest is missing")
		return nil
	case isDamage(err):
		out.Problem(line, fmt.Sprintf("the file is damaged, here or earlier (%v)", err))
		return nil
	case errors.Is(err, bufio.ErrBufferFull):
		return out.Errorf(line, TooLong)
	}
	return out.Errorf(line, "%v", err)
}

// isDamage reports whether err means that the rest of a file is missing or corrupt.
func isDamage(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, gzip.ErrChecksum) ||
		errors.Is(err, gzip.ErrHeader) ||
		errors.As(err, new(flate.CorruptInputError))
}

// Fill reads into the spare capacity of buffer until it is full or a read fails. Unlike io.ReadFull, it returns the
// reader's error unchanged, so that the end of a file can be told from a file that is cut off.
func Fill(in io.Reader, buffer []byte) ([]byte, error) {
	for len(buffer) < cap(buffer) {
		n, err := in.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		if err != nil {
			return buffer, err
		}
	}
	return buffer, nil
}
