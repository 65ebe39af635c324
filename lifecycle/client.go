package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Report says that a job reached a point. Job, Point and Time are required. The other fields may
// come with any point of the job. If reports disagree, that of the higher point wins.
type Report struct {
	Job   string
	Point Point
	Time  time.Time
	// Attempt must rise each time the job starts over.
	Attempt int

	Name, Account, User, Queue, Pool, QoS string
	// State is the scheduler's own word, such as Succeeded.
	State string
	// Labels are for statements to group by. QueueID among them goes to pf_metric_job_time.
	Labels Labels

	Nodes []string
	// GPUs is what the job holds on all its nodes together, to a millionth.
	GPUs       float64
	Model      string
	GPUIndexes []int
}

// Client reports to a gputally server. Every field is optional. A Client is safe for
// concurrent use.
type Client struct {
	Server  string // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token   string // default: $GPUTALLY_TOKEN
	Cluster string // needed if the server has more than one
	HTTP    *http.Client
}

const (
	defaultServer  = "127.0.0.1:8231"
	batchSize      = 1000
	requestTimeout = 10 * time.Second
	maxRetryTime   = time.Minute
	// maxAnswerBytes bounds the part of an answer that is quoted in an error.
	maxAnswerBytes = 1024
)

// Send returns once the server has the reports on disk. While the server is away or
// busy it tries again, for up to a minute or until ctx ends. Reports may come in any
// order and any number of times, so after an error send them again.
func (c *Client) Send(ctx context.Context, reports ...Report) error {
	events := make([]fleet.Event, len(reports))
	for i, report := range reports {
		events[i] = report.event(c.Cluster)
		// This is the check that the server makes, so a bad report fails before any is sent.
		if err := new(fleet.Records).Add(events[i], nil); err != nil {
			return fmt.Errorf("lifecycle: the report of job %q at %s: %w", report.Job, report.Point, err)
		}
	}
	for batch := range slices.Chunk(events, batchSize) {
		if err := c.sendBatch(ctx, batch); err != nil {
			return fmt.Errorf("lifecycle: %w", err)
		}
	}
	return nil
}

func (r Report) event(cluster string) fleet.Event {
	point := &fleet.PointEvent{
		Point:   r.Point.String(),
		Time:    r.Time.UTC().Format(time.RFC3339Nano),
		Attempt: r.Attempt,
		Name:    r.Name,
		Account: r.Account,
		User:    r.User,
		Queue:   r.Queue,
		Pool:    r.Pool,
		QoS:     r.QoS,
		State:   r.State,
		Labels:  r.Labels,
		Nodes:   strings.Join(r.Nodes, ","),
		Indexes: r.GPUIndexes,
	}
	if r.GPUs != 0 {
		point.GPUs = []fleet.DeviceEvent{{Model: r.Model, Count: strconv.FormatFloat(r.GPUs, 'f', -1, 64)}}
	}
	return fleet.Event{
		Kind:    fleet.KindPoint,
		Cluster: cluster,
		ID:      r.Job,
		Point:   point,
	}
}

func (c *Client) sendBatch(ctx context.Context, events []fleet.Event) error {
	body, err := json.Marshal(map[string]any{"events": events})
	if err != nil {
		return err
	}
	try := func() (struct{}, error) { return struct{}{}, c.post(ctx, body) }
	_, err = backoff.Retry(ctx, try, backoff.WithMaxElapsedTime(maxRetryTime))
	return err
}

// post makes one request. It marks as permanent the errors that another try would not cure.
func (c *Client) post(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := c.newRequest(ctx, body)
	if err != nil {
		return backoff.Permanent(err)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // If this fails, the status says enough.
	status := response.StatusCode
	if status == http.StatusOK {
		return nil
	}
	err = fmt.Errorf("the server answered %s: %s", response.Status, bytes.TrimSpace(answer))
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		return err
	}
	return backoff.Permanent(err)
}

func (c *Client) newRequest(ctx context.Context, body []byte) (*http.Request, error) {
	server := cmp.Or(c.Server, os.Getenv("GPUTALLY_SERVER"), defaultServer)
	address, err := url.JoinPath(withScheme(server), "api/v1/events")
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if token := cmp.Or(c.Token, strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN"))); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request, nil
}

// withScheme assumes HTTP for an address that names no scheme.
func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "http://" + address
}
