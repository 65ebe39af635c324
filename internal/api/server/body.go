package server

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/store"
)

// Limits of one write. Its body is whole in memory before any row is stored, so
// that one which is cut off or too large stores nothing.
const (
	maxWriteBytes    = 32 << 20
	maxUnpackedBytes = 64 << 20
	writeReadTime    = time.Minute
)

// untilRead lifts the deadline at the end of the body, or it would end the
// request while its rows are being stored.
type untilRead struct {
	io.ReadCloser
	control *http.ResponseController
}

func (u untilRead) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		_ = u.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

// limitBodyTime is for every request with a body, since net/http waits even for one that is refused.
func limitBodyTime(w http.ResponseWriter, r *http.Request) *http.Request {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(writeReadTime)) // not every transport has deadlines
	// net/http tells by the type of the first request's body how much of it is left.
	r = r.WithContext(r.Context())
	r.Body = untilRead{r.Body, control}
	return r
}

// limitBody bounds the size of a write's body.
func limitBody(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxWriteBytes)
}

var (
	errTooLarge         = badRequestf(http.StatusRequestEntityTooLarge, "the body is larger than 32 MiB; send smaller batches")
	errTooLargeUnpacked = badRequestf(http.StatusRequestEntityTooLarge, "the body is larger than 64 MiB once it is unpacked; send smaller batches")
)

// readBody returns a write's body, unpacked. Without a Content-Encoding it is
// taken to have the usual one, or gzip if it starts like that.
func readBody(r *http.Request, write *ingest.Write, usual string) ([]byte, error) {
	if r.ContentLength > maxWriteBytes {
		return nil, errTooLarge
	}
	in := bufio.NewReader(r.Body)
	encoding := strings.ToLower(strings.TrimSpace(r.Header.Get("Content-Encoding")))
	if magic, _ := in.Peek(2); encoding == "" && usual == "identity" && string(magic) == "\x1f\x8b" {
		encoding = "gzip"
	} else if encoding == "" {
		encoding = usual
	}
	switch encoding {
	case "identity":
		return readAll(in, r.ContentLength, write)
	case "gzip", "x-gzip":
		const decoderBytes = 128 << 10
		if err := write.Reserve(decoderBytes); err != nil {
			return nil, err
		}
		unpacked, err := gzip.NewReader(in)
		if err != nil {
			return nil, badRequestf(http.StatusBadRequest, "the body is not gzip: %v", err)
		}
		return readAll(unpacked, -1, write)
	case "snappy":
		packed, err := readAll(in, r.ContentLength, write)
		if err != nil {
			return nil, err
		}
		return unsnap(packed, write)
	}
	return nil, badRequestf(http.StatusUnsupportedMediaType, "the Content-Encoding %.40q is not supported; use gzip, snappy or none", encoding)
}

func unsnap(packed []byte, write *ingest.Write) ([]byte, error) {
	size, err := s2.DecodedLen(packed)
	if size > maxUnpackedBytes {
		return nil, errTooLargeUnpacked
	}
	if err := write.Reserve(size); err != nil {
		return nil, err
	}
	var body []byte
	if err == nil {
		body, err = s2.Decode(nil, packed)
	}
	if err != nil {
		return nil, badRequestf(http.StatusBadRequest, "the body is not a snappy block: %v", err)
	}
	return body, nil
}

// readAll reserves memory as the bytes come, since a length is cheap to claim.
func readAll(in io.Reader, length int64, write *ingest.Write) ([]byte, error) {
	first, most := 64<<10, maxUnpackedBytes+1
	if length >= 0 {
		first, most = 1<<20, int(length)+1
	}
	var body []byte
	for {
		if len(body) == cap(body) {
			size := min(most, max(first, 4*len(body)))
			if err := write.Reserve(size - len(body)); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := in.Read(body[len(body):cap(body)])
		switch body = body[:len(body)+n]; {
		case len(body) > maxUnpackedBytes:
			return nil, errTooLargeUnpacked
		case errors.Is(err, io.EOF):
			return body, nil
		case errors.As(err, new(*http.MaxBytesError)):
			return nil, errTooLarge
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, fmt.Errorf("%w: the body took over a minute to come", store.ErrBusy)
		case err != nil:
			return nil, badRequestf(http.StatusBadRequest, "the body is cut off or damaged, so nothing was stored: %v", err)
		}
	}
}
