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
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/klauspost/compress/gzip"
)

// client follows no redirect, which could turn a write into a GET that succeeds.
var client = &http.Client{Timeout: time.Minute, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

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
		writer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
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
	response, err := client.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) {
		return nil, failed.Err // without the URL, which may hold a password
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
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
