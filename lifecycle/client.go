package lifecycle

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gputally/gputally/internal/api/client"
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
	batchSize      = 1000
	requestTimeout = 10 * time.Second
	maxRetryTime   = time.Minute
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
	api, err := client.FromEnvironment(c.Server, c.Token, c.HTTP)
	if err != nil {
		return err
	}
	try := func() (struct{}, error) { return struct{}{}, post(ctx, api, events) }
	_, err = backoff.Retry(ctx, try, backoff.WithMaxElapsedTime(maxRetryTime))
	return err
}

// post makes one request. It marks as permanent the errors that another try would not cure.
func post(ctx context.Context, api *client.Client, events []fleet.Event) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := api.Post(ctx, "/api/v1/events", nil, map[string]any{"events": events}, nil)
	if client.IsRejected(err) {
		return backoff.Permanent(err)
	}
	return err
}

// withScheme assumes HTTP for an address that names no scheme.
func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "http://" + address
}
