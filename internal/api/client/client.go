// Package client calls a gputally server. The command line, the agent, the followers, the load test and
// the public packages all use it. It imports only the standard library, because users of the public
// packages get everything that those import.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// DefaultAddress is where a server listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:8231"

// Client is safe for concurrent use.
type Client struct {
	Base *url.URL
	// Token is sent as a bearer token, unless it is empty.
	Token string
	// HTTP is nil for http.DefaultClient.
	HTTP *http.Client
	// OnAnswer, if it is set, sees each answer's headers, and when its request was sent.
	OnAnswer func(response *http.Response, sent time.Time)
	// Explain, if it is set, may add advice to each error.
	Explain func(error) error
}

// New returns a client of the server at an address, which may leave out "http://".
func New(address, token string) (*Client, error) {
	base, isURL := ParseAddress(address)
	if !isURL {
		// The address is not repeated, because it may have a password.
		return nil, errors.New("server: that is not a URL such as http://" + DefaultAddress)
	}
	return &Client{Base: base, Token: token}, nil
}

// FromEnvironment is New for the public packages. An empty address or token is taken from $GPUTALLY_SERVER
// or $GPUTALLY_TOKEN, and transport may be nil.
func FromEnvironment(address, token string, transport *http.Client) (*Client, error) {
	address = cmp.Or(address, os.Getenv("GPUTALLY_SERVER"), DefaultAddress)
	c, err := New(address, cmp.Or(token, strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN"))))
	if err != nil {
		return nil, err
	}
	c.HTTP = transport
	c.Explain = withStatus
	return c, nil
}

// ParseAddress reads an HTTP or HTTPS URL, which may leave out "http://".
func ParseAddress(address string) (_ *url.URL, isURL bool) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return nil, false
	}
	return parsed, parsed.Scheme == "http" || parsed.Scheme == "https"
}

// Request is a GET, or a POST if it has a body.
type Request struct {
	Path string
	// Query is sent without the parameters whose values are all empty.
	Query       url.Values
	Body        io.Reader
	ContentType string
	// Size is the length of Body. It may be left out if Body is a bytes.Reader or a strings.Reader.
	Size int64
	// Close asks for the connection not to be kept.
	Close bool
}

// Get asks for a path. See Do for answer.
func (c *Client) Get(ctx context.Context, path string, query url.Values, answer any) error {
	return c.Do(ctx, Request{Path: path, Query: query}, answer)
}

// Post sends a body as JSON. See Do for answer.
func (c *Client) Post(ctx context.Context, path string, query url.Values, body, answer any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.Do(ctx, Request{Path: path, Query: query, Body: bytes.NewReader(text), ContentType: "application/json"}, answer)
}

// WriteLines sends samples as Influx line protocol, with timestamps in milliseconds.
func (c *Client) WriteLines(ctx context.Context, lines []byte) error {
	return c.Do(ctx, Request{
		Path:        "/api/v2/write",
		Query:       url.Values{"precision": {"ms"}},
		Body:        bytes.NewReader(lines),
		ContentType: "text/plain",
	}, nil)
}

// Do sends a request. It copies the answer's body if answer is an io.Writer, discards it if answer is
// nil, and otherwise decodes it as JSON. Its error is a *NoAnswer or a *Refusal unless the body is at fault.
func (c *Client) Do(ctx context.Context, request Request, answer any) error {
	err := c.do(ctx, request, answer)
	if err != nil && c.Explain != nil {
		return c.Explain(err)
	}
	return err
}

func (c *Client) do(ctx context.Context, request Request, answer any) error {
	httpRequest, err := c.newRequest(ctx, request)
	if err != nil {
		return err
	}
	sent := time.Now()
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(httpRequest)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return &NoAnswer{Server: c.Base.Redacted(), Cause: failed.Err}
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if c.OnAnswer != nil {
		c.OnAnswer(response, sent)
	}
	if response.StatusCode/100 != 2 {
		return newRefusal(response)
	}

	if answer == nil {
		answer = io.Discard
	}
	if out, isWriter := answer.(io.Writer); isWriter {
		_, err := io.Copy(out, response.Body)
		return err
	}
	if err := json.NewDecoder(response.Body).Decode(answer); err != nil {
		return fmt.Errorf("the answer from %s is not gputally's: %w", c.Base.Redacted(), err)
	}
	return nil
}

func (c *Client) newRequest(ctx context.Context, request Request) (*http.Request, error) {
	query := maps.Clone(request.Query)
	maps.DeleteFunc(query, func(_ string, values []string) bool { return strings.Join(values, "") == "" })
	address := c.Base.JoinPath(request.Path)
	address.RawQuery = query.Encode()

	method := http.MethodGet
	if request.Body != nil {
		method = http.MethodPost
	}
	httpRequest, err := http.NewRequestWithContext(ctx, method, address.String(), request.Body)
	if err != nil {
		return nil, err
	}
	httpRequest.Close = request.Close
	if request.Size != 0 {
		httpRequest.ContentLength = request.Size
	}
	if request.ContentType != "" {
		httpRequest.Header.Set("Content-Type", request.ContentType)
	}
	if c.Token != "" {
		httpRequest.Header.Set("Authorization", "Bearer "+c.Token)
	}
	return httpRequest, nil
}
