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

// Report says that a job reached a point. Job, Point and Time are needed. The rest may
// come with any point of the job, and what a higher point says wins.
type Report struct {
	Job   string
	Point Point
	Time  time.Time
	// Attempt is to be counted up when the job starts over.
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

// Client reports to a gputally server. All of it is optional, and it is safe for
// concurrent use.
type Client struct {
	Server  string // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token   string // default: $GPUTALLY_TOKEN
	Cluster string // needed if the server has more than one
	HTTP    *http.Client
}

const (
	batchSize = 1000
	tryTime   = 10 * time.Second
	patience  = time.Minute
)

// Send returns once the server has the reports on disk. While the server is away or
// busy it tries again, for up to a minute or until ctx ends. Reports may come in any
// order and any number of times, so after an error send them again.
func (c *Client) Send(ctx context.Context, reports ...Report) error {
	events := make([]fleet.Event, len(reports))
	for i, report := range reports {
		events[i] = report.event(c.Cluster)
		if err := new(fleet.Records).Add(events[i], nil); err != nil {
			return fmt.Errorf("lifecycle: the report of job %q at %s: %w", report.Job, report.Point, err)
		}
	}
	for batch := range slices.Chunk(events, batchSize) {
		body, err := json.Marshal(map[string]any{"events": batch})
		if err == nil {
			_, err = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, c.post(ctx, body) }, backoff.WithMaxElapsedTime(patience))
		}
		if err != nil {
			return fmt.Errorf("lifecycle: %w", err)
		}
	}
	return nil
}

func (r Report) event(cluster string) fleet.Event {
	point := &fleet.PointEvent{
		Point: r.Point.String(), Time: r.Time.UTC().Format(time.RFC3339Nano), Attempt: r.Attempt,
		Name: r.Name, Account: r.Account, User: r.User, Queue: r.Queue, Pool: r.Pool, QoS: r.QoS, State: r.State,
		Labels: r.Labels, Nodes: strings.Join(r.Nodes, ","), Indexes: r.GPUIndexes,
	}
	if r.GPUs != 0 {
		point.GPUs = []fleet.DeviceEvent{{Model: r.Model, Count: strconv.FormatFloat(r.GPUs, 'f', -1, 64)}}
	}
	return fleet.Event{Kind: fleet.KindPoint, Cluster: cluster, ID: r.Job, Point: point}
}

func (c *Client) post(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, tryTime)
	defer cancel()
	address, err := url.JoinPath(withScheme(cmp.Or(c.Server, os.Getenv("GPUTALLY_SERVER"), "127.0.0.1:8231")), "api/v1/events")
	if err != nil {
		return backoff.Permanent(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if token := cmp.Or(c.Token, strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN"))); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough
	if response.StatusCode == http.StatusOK {
		return nil
	}
	err = fmt.Errorf("the server answered %s: %s", response.Status, bytes.TrimSpace(answer))
	if response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusTooManyRequests {
		return backoff.Permanent(err)
	}
	return err
}
