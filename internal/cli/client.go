package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/delivery/outbox"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

const defaultAddress = "127.0.0.1:8231"

// serverFlags say which server to ask.
type serverFlags struct{ address, tokenFile string }

func (f *serverFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.address, "server", "", "`URL` of the server (default: $GPUTALLY_SERVER, or http://"+defaultAddress+")")
	cmd.Flags().StringVar(&f.tokenFile, "token-file", "", "`FILE` that holds the server's token (default: $GPUTALLY_TOKEN)")
}

func (f *serverFlags) named() bool { return f.address+os.Getenv("GPUTALLY_SERVER") != "" }

// readToken reads a token from a file or the environment. No flag takes one
// itself, since other users can see a process's arguments.
func readToken(path string) (string, error) {
	if path = cmp.Or(path, os.Getenv("GPUTALLY_TOKEN_FILE")); path != "" {
		return config.ReadSecret(path)
	}
	return strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN")), nil
}

// client calls a server's API.
type client struct {
	base  *url.URL
	token string
	skew  atomic.Pointer[time.Duration] // of our clock, by the last answer

	toldOfDemo sync.Once
}

func (f *serverFlags) client() (*client, error) {
	address := cmp.Or(f.address, os.Getenv("GPUTALLY_SERVER"), defaultAddress)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, usage(errors.New("server: that is not a URL such as http://" + defaultAddress)) // it may have a password
	}
	token, err := readToken(f.tokenFile)
	return &client{base: base, token: token}, err
}

// call sends a GET, or a POST if there is a body, and decodes the answer.
// Parameters that are empty are left out.
func (c *client) call(ctx context.Context, path string, query url.Values, body *input, answer any) error {
	return c.send(ctx, path, query, body, "application/octet-stream", answer)
}

// post is call with a body of JSON.
func (c *client) post(ctx context.Context, path string, query url.Values, body, answer any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.send(ctx, path, query, &input{Reader: bytes.NewReader(text), size: int64(len(text))}, "application/json", answer)
}

// sendEvents fails until the server has them. Events that are dated a little ahead of the server's
// clock are taken once that has caught up. One that is dated over a day ahead would hold up all
// those behind it, and so is left out.
func (c *client) sendEvents(log *slog.Logger) outbox.Send {
	post := func(ctx context.Context, events []fleet.Event) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return c.post(ctx, "/api/v1/events", nil, server.EventBatch{Events: events}, new(store.Appended))
	}
	return func(ctx context.Context, events []fleet.Event) error {
		err := post(ctx, events)
		skew := c.skew.Load()
		if err == nil || errors.As(err, new(passingError)) || skew == nil {
			return err
		}
		possible := follow.WithoutImpossible(events, fleet.At(time.Now().Add(-*skew)), log)
		if len(possible) == len(events) {
			return err
		}
		return post(ctx, possible)
	}
}

// passingError is a failure that may be over in a moment.
type passingError struct{ error }

// send copies the answer as it is, if that is to an io.Writer.
func (c *client) send(ctx context.Context, path string, query url.Values, body *input, contentType string, answer any) error {
	for name, values := range query {
		if strings.Join(values, "") == "" {
			delete(query, name)
		}
	}
	address := c.base.JoinPath(path)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return err
	}
	if body != nil {
		request.Method, request.Body, request.ContentLength = http.MethodPost, io.NopCloser(body), body.size
		request.Header.Set("Content-Type", contentType)
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	sent := time.Now()
	response, err := http.DefaultClient.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) {
		return passingError{fmt.Errorf("no answer from the server at %s (%w). Start one with `gputally serve`, or name another with --server", c.base.Redacted(), failed.Err)}
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.Header.Get(server.SimulatedHeader) != "" {
		c.toldOfDemo.Do(func() { fmt.Fprintln(os.Stderr, "warning:", server.SimulatedNotice) })
	}
	c.skew.Store(forward.SkewOf(response, sent))
	if status := response.StatusCode; status == http.StatusTooManyRequests || status > http.StatusNotImplemented {
		return passingError{refusal(response)}
	} else if status != http.StatusOK && status != http.StatusNoContent {
		return refusal(response)
	}
	if out, ok := answer.(io.Writer); ok {
		_, err := io.Copy(out, response.Body)
		return err
	}
	if err := json.NewDecoder(response.Body).Decode(answer); err != nil {
		return fmt.Errorf("the answer from %s is not gputally's: %w", c.base.Redacted(), err)
	}
	return nil
}

func refusal(response *http.Response) error {
	var problem struct {
		Detail, Message string
		Errors          []struct{ Location, Message string }
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&problem) != nil || problem.Detail+problem.Message == "" {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	if response.StatusCode == http.StatusUnauthorized && problem.Detail != server.OwnerOnly {
		return errors.New("the server needs a valid token: set GPUTALLY_TOKEN, or use --token-file")
	}
	parts := []string{problem.Detail + problem.Message}
	for _, e := range problem.Errors {
		parts = append(parts, e.Location+": "+e.Message)
	}
	return errors.New(strings.Join(parts, "; "))
}

// zoneForServer names zone so that a server elsewhere understands it.
func zoneForServer(zone *time.Location) (string, error) {
	if zone == time.Local {
		return "", usage(errors.New("the local zone has no name that a server would know; give one with --tz"))
	}
	return zone.String(), nil
}
