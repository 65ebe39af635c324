package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/klauspost/compress/gzip"
)

// client follows no redirect, which could turn a write into a GET that succeeds.
var client = &http.Client{Timeout: time.Minute, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

var compressors = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return writer
}}

// endpoint is a target that is reached over HTTP.
type endpoint struct {
	Target
	address *url.URL
	scheme  string // that a token is sent under
}

func (endpoint) prepare(context.Context) error { return nil }
func (endpoint) close() error                  { return nil }

// statusError is an answer other than success.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string {
	return fmt.Sprintf("the target answered %d %s: %.300q", e.status, http.StatusText(e.status), e.text)
}

// post returns the body of a successful answer.
func (e endpoint) post(ctx context.Context, address *url.URL, contentType string, body []byte, compress bool) ([]byte, error) {
	if compress {
		var packed bytes.Buffer
		writer := compressors.Get().(*gzip.Writer)
		defer compressors.Put(writer)
		writer.Reset(&packed)
		_, err := writer.Write(body)
		if err := errors.Join(err, writer.Close()); err != nil {
			return nil, err
		}
		body = packed.Bytes()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", contentType); compress {
		request.Header.Set("Content-Encoding", "gzip")
	}
	if e.Token != "" {
		request.Header.Set("Authorization", e.scheme+" "+e.Token)
	} else if e.User != "" {
		request.SetBasicAuth(e.User, e.Password)
	}
	began := time.Now()
	response, err := client.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) {
		return nil, failed.Err // without the URL, which may hold a password
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if skew := SkewOf(response, began); skew != nil {
		e.skew.Store(skew)
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if response.StatusCode/100 == 2 {
		return answer, err
	}
	err = statusError{response.StatusCode, string(bytes.TrimSpace(answer))}
	if seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")); seconds > 0 {
		const longest = 300
		err = fmt.Errorf("%w; %w", err, backoff.RetryAfter(min(seconds, longest)))
	}
	return nil, err
}

// MaxSkew is more than the error of SkewOf, and less than a sampling period.
const MaxSkew = 3 * time.Second

// SkewOf returns how far our clock is ahead of the one that dated an answer, or
// nil if it has no date or took too long to tell.
func SkewOf(response *http.Response, sent time.Time) *time.Duration {
	dated, err := http.ParseTime(response.Header.Get("Date"))
	if took := time.Since(sent); err == nil && took < 2*time.Second {
		return new(sent.Add(took / 2).Sub(dated.Add(time.Second / 2))) // the date is rounded down
	}
	return nil
}

// refusalOf turns the answers that blame the rows into a refusal. A wrong address
// or password is not one: someone will put it right, and the rows should wait.
func refusalOf(err error, rows int, others ...int) error {
	var answer statusError
	errors.As(err, &answer)
	if answer.status == http.StatusRequestEntityTooLarge {
		return refusal{answer, rows, halves}
	}
	for _, status := range append(others, http.StatusBadRequest, http.StatusUnprocessableEntity) {
		if answer.status == status {
			return refusal{answer, rows, nil}
		}
	}
	return err
}
