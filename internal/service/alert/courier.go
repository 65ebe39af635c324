package alert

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
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// The types of Receiver.
const (
	Alertmanager = "alertmanager"
	Slack        = "slack"
	Webhook      = "webhook"
)

// Types lists them.
var Types = []string{Alertmanager, Slack, Webhook}

// Receiver is somewhere that alerts go.
type Receiver struct {
	Name, Type string
	URL        *url.URL
	Token      string
	// Accounts and Rules, if there are any, are the only ones that it is told of.
	Accounts, Rules []string
}

func (r *Receiver) wants(a *Alert) bool {
	return (len(r.Accounts) == 0 || a.Account != nil && fleet.Accounts(r.Accounts...).Allows(*a.Account)) && (len(r.Rules) == 0 || slices.Contains(r.Rules, a.Rule))
}

// courier tells one receiver, so that one which is down holds up no other.
type courier struct {
	Receiver
	link    string
	engine  *Engine
	wake    chan struct{}
	failure string // guarded by the engine's mutex
	renewed time.Time
}

// notice is an alert in the state that a receiver is to be told of.
type notice struct {
	Alert
	of *tracked
}

// claim needs the engine's mutex. It notes which alerts are for the receiver while they fire, so
// that one which is added later hears nothing of what is over, and one that is down misses nothing.
func (c *courier) claim() {
	for _, a := range c.engine.alerts {
		if _, meant := a.Told[c.Name]; !meant && a.State == Firing && c.wants(&a.Alert) {
			if a.Told == nil {
				a.Told = map[string]string{}
			}
			a.Told[c.Name], c.engine.unsaved = "", true
		}
	}
}

// staleAfter is when an alert that is over, and that a receiver never heard of, is no news.
const staleAfter = 24 * time.Hour

// news needs the engine's mutex. Of two alerts with the same key, the later waits for the earlier.
func (c *courier) news() (news []notice) {
	waiting := map[[2]string]bool{}
	for _, a := range c.engine.alerts {
		told, meant := a.Told[c.Name]
		n, missed := notice{a.Alert, a}, told == "" && a.State == Resolved
		if !meant || told == a.State || waiting[[2]string{a.Rule, a.Key}] || missed && c.engine.now().Sub(*a.ResolvedAt) > staleAfter {
			continue
		} else if missed {
			n.State, n.ResolvedAt = Firing, nil
		}
		news, waiting[[2]string{a.Rule, a.Key}] = append(news, n), true
	}
	return news
}

const (
	maxBatch = 500
	// Alertmanager keeps an alert only for as long as it is told to, and forgets all when it restarts.
	renewEvery, leasedFor = time.Minute, time.Hour
)

func (c *courier) run(ctx context.Context) {
	retry := &backoff.ExponentialBackOff{InitialInterval: time.Second, MaxInterval: 5 * time.Minute, Multiplier: 2, RandomizationFactor: 0.2}
	for retry.Reset(); ctx.Err() == nil; {
		wake, pause := c.wake, renewEvery
		switch sent, err := c.deliver(ctx); {
		case err != nil:
			var asked answerError
			errors.As(err, &asked)
			wake, pause = nil, max(retry.NextBackOff(), asked.retryAfter)
		case sent:
			retry.Reset()
			if wake, pause = nil, 0; c.Type == Slack { // which takes a message a second
				pause = time.Second
			}
		}
		select {
		case <-wake:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// deliver sends one message, if there is anything to say.
func (c *courier) deliver(ctx context.Context) (sent bool, _ error) {
	e, now := c.engine, c.engine.now()
	// Another server may take over. It must know each alert by the id that was sent.
	if err := e.books.Ping(ctx); errors.Is(err, store.ErrUnavailable) {
		return false, err
	}
	e.mutex.Lock()
	if e.away != nil {
		if e.save(ctx); e.away != nil {
			defer e.mutex.Unlock()
			return false, e.away
		}
	}
	news := c.news()
	news = news[:min(len(news), maxBatch)]
	renews := c.Type == Alertmanager && len(news) == 0 && now.Sub(c.renewed) >= renewEvery
	for _, a := range e.alerts {
		if renews && a.State == Firing && a.Told[c.Name] == Firing {
			news = append(news, notice{a.Alert, a})
		}
	}
	e.mutex.Unlock()
	if len(news) == 0 {
		return false, nil
	}
	// One that is cut short would be sent again after the restart.
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := c.post(patient, c.message(news, now))

	e.mutex.Lock()
	defer e.mutex.Unlock()
	if err != nil && c.failure == "" {
		e.log.Warn("a receiver of alerts fails", "receiver", c.Name, "error", err)
	}
	if c.failure = ""; err != nil {
		// What is refused for its content would be refused again, and hold up all that follows.
		var answer answerError
		if c.failure = err.Error(); !errors.As(err, &answer) || !slices.Contains([]int{400, 413, 422}, answer.status) {
			return false, err
		}
	}
	if renews {
		c.renewed = now
	}
	for _, n := range news {
		e.unsaved = e.unsaved || n.of.Told[c.Name] != n.State
		n.of.Told[c.Name] = n.State
	}
	e.save(ctx)
	return true, nil
}

// client follows no redirect, which could turn a message into a GET that succeeds.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// answerError is an answer other than success.
type answerError struct {
	status     int
	text       []byte
	retryAfter time.Duration
}

func (e answerError) Error() string {
	return fmt.Sprintf("it answered %d %s: %q", e.status, http.StatusText(e.status), bytes.TrimSpace(e.text))
}

func (c *courier) post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.address(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	if request.Header.Set("Content-Type", "application/json"); c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which is a secret
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // the status says enough
	if response.StatusCode/100 == 2 {
		return nil
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return answerError{response.StatusCode, text, time.Duration(min(seconds, 600)) * time.Second}
}
