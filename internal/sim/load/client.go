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

// client calls the server, and keeps a tally for each kind of request.
type client struct {
	Target
	http *http.Client

	mutex   sync.Mutex
	tallies map[string]*tally
}

type tally struct {
	// waits are from when a request was due to when it was answered.
	waits     []fleet.Millis
	refused   int
	lastError string
}

// newClient keeps a connection for each node, as agents do.
func newClient(target Target, nodes int) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, nodes+16
	return &client{Target: target, http: &http.Client{Transport: transport, Timeout: 30 * time.Minute}, tallies: map[string]*tally{}}
}

func (c *client) close() { c.http.CloseIdleConnections() }

func (c *client) startCounting() { c.tallies = map[string]*tally{} }

func (c *client) note(kind string, change func(*tally)) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.tallies[kind] == nil {
		c.tallies[kind] = new(tally)
	}
	change(c.tallies[kind])
}

// call sends a GET, or a POST if there is a body. The status is 0 if nothing answered.
func (c *client) call(ctx context.Context, route string, body []byte) (status int, answer []byte, _ error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+route, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if request.Close = route == sim.StepsRoute; c.Token != "" { // the hook keeps no connection
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if answer, err = io.ReadAll(response.Body); err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s: %.300s", route, response.Status, answer)
	}
	return response.StatusCode, answer, err
}

func (c *client) decode(ctx context.Context, route string, body []byte, into any) error {
	_, answer, err := c.call(ctx, route, body)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// giveUpAfter is how far a sender may fall behind before there is no point in going on.
const giveUpAfter = 5 * fleet.Minute

// send tries until a write is taken.
func (c *client) send(ctx context.Context, kind, route string, body []byte, due fleet.Time) error {
	for len(body) > 0 {
		status, _, err := c.call(ctx, route, body)
		if err == nil {
			c.note(kind, func(t *tally) { t.waits = append(t.waits, now().Sub(due)) })
			break
		}
		if !isPassing(status) || !follow.Sleep(ctx, time.Second) {
			return err
		}
		if now().Sub(due) > giveUpAfter {
			return fmt.Errorf("the server has fallen five minutes behind: %w", err)
		}
		c.note(kind, func(t *tally) { t.refused, t.lastError = t.refused+1, err.Error() })
	}
	return nil
}

// look asks once, since a page that fails is only shown as stale.
func (c *client) look(ctx context.Context, kind, route string) error {
	asked := now()
	_, _, err := c.call(ctx, route, nil)
	c.note(kind, func(t *tally) {
		if t.waits = append(t.waits, now().Sub(asked)); err != nil {
			t.refused, t.lastError = t.refused+1, err.Error()
		}
	})
	return ctx.Err()
}
