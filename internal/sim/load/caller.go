package load

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/source/follow"
)

const (
	// maxSenderLag is how far a sender may fall behind before there is no point in going on.
	maxSenderLag   = 5 * fleet.Minute
	retryPause     = time.Second
	requestTimeout = 30 * time.Minute
	// spareConnections are for all but the agents.
	spareConnections = 16
)

// caller calls the server, and keeps statistics for each kind of request.
type caller struct {
	Target
	http *http.Client

	mutex sync.Mutex
	stats map[string]*requestStats
}

type requestStats struct {
	// latencies are from when a request was due to when it was answered.
	latencies []fleet.Millis
	refused   int
	lastError string
}

// newCaller keeps a connection open for each node, as agents do.
func newCaller(target Target, nodes int) *caller {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns = 0 // no limit
	transport.MaxIdleConnsPerHost = nodes + spareConnections
	return &caller{
		Target: target,
		http:   &http.Client{Transport: transport, Timeout: requestTimeout},
		stats:  map[string]*requestStats{},
	}
}

func (c *caller) close() { c.http.CloseIdleConnections() }

func (c *caller) resetStats() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	clear(c.stats)
}

// statsOf returns the statistics of a kind of request. The caller holds the mutex.
func (c *caller) statsOf(kind string) *requestStats {
	if c.stats[kind] == nil {
		c.stats[kind] = new(requestStats)
	}
	return c.stats[kind]
}

func (c *caller) noteAnswer(kind string, due fleet.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	stats := c.statsOf(kind)
	stats.latencies = append(stats.latencies, now().Sub(due))
}

func (c *caller) noteRefusal(kind string, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	stats := c.statsOf(kind)
	stats.refused++
	stats.lastError = err.Error()
}

// call sends a GET, or a POST if the body is not nil. The status is 0 if nothing answered.
func (c *caller) call(ctx context.Context, route string, body []byte) (status int, answer []byte, _ error) {
	api, err := client.FromEnvironment(c.URL, c.Token, c.http)
	if err != nil {
		return 0, nil, err
	}
	api.Token = c.Token // The environment's token is for the server that is in real use.
	path, rawQuery, _ := strings.Cut(route, "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return 0, nil, err
	}
	request := client.Request{
		Path:        path,
		Query:       query,
		ContentType: "application/json",
		Close:       route == sim.StepsRoute, // The real hook keeps no connection open.
	}
	if body != nil {
		request.Body = bytes.NewReader(body)
	}

	var received bytes.Buffer
	if err := api.Do(ctx, request, &received); err != nil {
		return client.StatusOf(err), nil, fmt.Errorf("%s: %w", route, err)
	}
	return http.StatusOK, received.Bytes(), nil
}

// callJSON is call with an answer that is decoded.
func (c *caller) callJSON(ctx context.Context, route string, body []byte, into any) error {
	_, answer, err := c.call(ctx, route, body)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// send repeats a write until the server takes it. It sends nothing if the body is empty.
func (c *caller) send(ctx context.Context, kind, route string, body []byte, due fleet.Time) error {
	if len(body) == 0 {
		return nil
	}
	for {
		status, _, err := c.call(ctx, route, body)
		if err == nil {
			c.noteAnswer(kind, due)
			return nil
		}
		if !isRetryable(status) {
			return err
		}
		if slept := follow.Sleep(ctx, retryPause); !slept {
			return err
		}
		if now().Sub(due) > maxSenderLag {
			return fmt.Errorf("the server has fallen five minutes behind: %w", err)
		}
		c.noteRefusal(kind, err)
	}
}

func isRetryable(status int) bool {
	return status == 0 || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

// read asks once and only notes a failure, since a dashboard just shows such a page as stale.
func (c *caller) read(ctx context.Context, kind, route string) error {
	asked := now()
	_, _, err := c.call(ctx, route, nil)
	c.noteAnswer(kind, asked)
	if err != nil {
		c.noteRefusal(kind, err)
	}
	return ctx.Err()
}
