package load

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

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

// client calls the server, and keeps statistics for each kind of request.
type client struct {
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

// newClient keeps a connection open for each node, as agents do.
func newClient(target Target, nodes int) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns = 0 // no limit
	transport.MaxIdleConnsPerHost = nodes + spareConnections
	return &client{
		Target: target,
		http:   &http.Client{Transport: transport, Timeout: requestTimeout},
		stats:  map[string]*requestStats{},
	}
}

func (c *client) close() { c.http.CloseIdleConnections() }

func (c *client) resetStats() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	clear(c.stats)
}

// statsOf returns the statistics of a kind of request. The caller holds the mutex.
func (c *client) statsOf(kind string) *requestStats {
	if c.stats[kind] == nil {
		c.stats[kind] = new(requestStats)
	}
	return c.stats[kind]
}

func (c *client) noteAnswer(kind string, due fleet.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	stats := c.statsOf(kind)
	stats.latencies = append(stats.latencies, now().Sub(due))
}

func (c *client) noteRefusal(kind string, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	stats := c.statsOf(kind)
	stats.refused++
	stats.lastError = err.Error()
}

// call sends a GET, or a POST if the body is not nil. The status is 0 if nothing answered.
func (c *client) call(ctx context.Context, route string, body []byte) (status int, answer []byte, _ error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+route, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Close = route == sim.StepsRoute // The real hook keeps no connection open.
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}

	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	if err != nil {
		return response.StatusCode, nil, err
	}
	if response.StatusCode < 200 || response.StatusCode >= 300 {
		return response.StatusCode, nil, fmt.Errorf("%s: %s: %.300s", route, response.Status, answer)
	}
	return response.StatusCode, answer, nil
}

// callJSON is call with an answer that is decoded.
func (c *client) callJSON(ctx context.Context, route string, body []byte, into any) error {
	_, answer, err := c.call(ctx, route, body)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// send repeats a write until the server takes it. It sends nothing if the body is empty.
func (c *client) send(ctx context.Context, kind, route string, body []byte, due fleet.Time) error {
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
func (c *client) read(ctx context.Context, kind, route string) error {
	asked := now()
	_, _, err := c.call(ctx, route, nil)
	c.noteAnswer(kind, asked)
	if err != nil {
		c.noteRefusal(kind, err)
	}
	return ctx.Err()
}
