package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/klauspost/compress/gzip"
)

var client = &http.Client{
	Timeout: time.Minute,
	// A redirect could turn a write into a GET that succeeds, so none is followed.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// clockSkew holds how far our clock is ahead of a target's, or nil until that is known.
type clockSkew = atomic.Pointer[time.Duration]

// endpoint is the part that all senders over HTTP share.
type endpoint struct {
	Target
	address *url.URL
	// tokenScheme is the word before the token in the Authorization header.
	tokenScheme string
	skew        *clockSkew
}

func (endpoint) prepare(context.Context) error { return nil }

func (endpoint) close() error { return nil }

// postGzipped compresses a body and posts it. It returns the body of a successful answer.
func (e endpoint) postGzipped(ctx context.Context, address *url.URL, contentType string, body []byte) ([]byte, error) {
	compressed, err := compress(body)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {contentType}, "Content-Encoding": {"gzip"}}
	return e.post(ctx, address, header, compressed)
}

var gzipWriters = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // Only a bad level is an error.
	return writer
}}

func compress(body []byte) ([]byte, error) {
	writer := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	var compressed bytes.Buffer
	writer.Reset(&compressed)
	if _, err := writer.Write(body); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return compressed.Bytes(), nil
}

// post returns the body of a successful answer.
func (e endpoint) post(ctx context.Context, address *url.URL, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	switch {
	case e.Token != "":
		request.Header.Set("Authorization", e.tokenScheme+" "+e.Token)
	case e.User != "":
		request.SetBasicAuth(e.User, e.Password)
	}
	sent := time.Now()
	response, err := client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err // The URL is left out, because it may hold a password.
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if skew := SkewOf(response, sent); skew != nil {
		e.skew.Store(skew)
	}
	return readAnswer(response)
}

// readAnswer returns the body of a successful answer. For any other it returns a statusError, together with the pause
// that the answer asks for.
func readAnswer(response *http.Response) ([]byte, error) {
	const (
		maxAnswerBytes  = 1 << 20
		maxPauseSeconds = 300
	)
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode/100 == 2 {
		return body, err
	}
	failure := statusError{status: response.StatusCode, body: string(bytes.TrimSpace(body))}
	pauseSeconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // It is 0 if it is missing, or a date.
	if pauseSeconds > 0 {
		return nil, fmt.Errorf("%w; %w", failure, backoff.RetryAfter(min(pauseSeconds, maxPauseSeconds)))
	}
	return nil, failure
}

// statusError is an answer other than success.
type statusError struct {
	status int
	body   string
}

func (e statusError) Error() string {
	return fmt.Sprintf("the target answered %d %s: %.300q", e.status, http.StatusText(e.status), e.body)
}

// asRefusal turns an answer that blames the rows into a refusal of that many rows, and returns any other error as it
// is. A wrong address or password is not a refusal: someone will put it right, and the rows should wait for that.
// extraStatuses are those that also blame the rows at this type of target.
func asRefusal(err error, rows int, extraStatuses ...int) error {
	answer, ok := errors.AsType[statusError](err)
	if !ok {
		return err
	}
	switch {
	case answer.status == http.StatusRequestEntityTooLarge:
		return refusal{cause: answer, rows: rows, split: splitInHalves}
	case answer.status == http.StatusBadRequest,
		answer.status == http.StatusUnprocessableEntity,
		slices.Contains(extraStatuses, answer.status):
		return refusal{cause: answer, rows: rows}
	default:
		return err
	}
}

// MaxSkew is the greatest difference between clocks that is not worth a warning. It is more than the error of
// SkewOf, and less than a sampling period.
const MaxSkew = 3 * time.Second

// SkewOf returns how far our clock is ahead of the one that dated an answer, given when the request was sent.
// It returns nil if the answer has no date, or took too long for that to be known.
func SkewOf(response *http.Response, sent time.Time) *time.Duration {
	const maxRoundTrip = 2 * time.Second
	roundTrip := time.Since(sent)
	date, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil || roundTrip >= maxRoundTrip {
		return nil
	}
	ourTime := sent.Add(roundTrip / 2)
	theirTime := date.Add(time.Second / 2) // The date is rounded down to a whole second.
	return new(ourTime.Sub(theirTime))
}
