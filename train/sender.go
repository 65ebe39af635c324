package train

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/model/step"
)

// SenderOptions say whose steps a Sender has, and where they go. Only Run is required.
type SenderOptions struct {
	Server string // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token  string // default: $GPUTALLY_TOKEN
	HTTP   *http.Client

	Run string
	// Attempt must rise each time the run starts over.
	Attempt int64
	// Rank is used in place of each sample's Rank. World is the number of ranks.
	Rank, World int
	// Stage is the rank's stage in a pipeline.
	Stage int
	Host  string // default: this machine's name
	// GPU is a UUID. With Cluster and Job, it ties the steps to a price and to faults.
	GPU, Model, Cluster, Job string

	// Period is the time between posts, each of which has a heartbeat. Default: two seconds.
	Period time.Duration
	// MaxBytes of steps are kept while the server is away; later ones are dropped. Default: 16 MiB.
	MaxBytes int
}

const (
	defaultPeriod   = 2 * time.Second
	defaultMaxBytes = 16 << 20
	// A post has whole lines, up to the one that takes it over batchBytes.
	batchBytes  = 1 << 20
	postTimeout = 10 * time.Second
)

func (o SenderOptions) withDefaults() SenderOptions {
	if o.Host == "" {
		o.Host, _ = os.Hostname() // The name is optional.
	}
	if o.Period <= 0 {
		o.Period = defaultPeriod
	}
	if o.MaxBytes <= 0 {
		o.MaxBytes = defaultMaxBytes
	}
	return o
}

// Sender passes one rank's steps to a server, in the background. It is safe for concurrent use.
type Sender struct {
	options SenderOptions
	stop    context.CancelFunc
	stopped chan struct{}

	mutex sync.Mutex
	// beat is the next heartbeat. It also has the identity that every line gets.
	beat step.Line
	// queued has the steps since the last flush, as JSON Lines.
	queued  []byte
	dropped int64
	err     error

	// unsent has the lines that a flush has taken and the server has not. Only flush uses it, so it needs no lock.
	unsent []byte
}

// NewSender starts a sender, which must be closed.
func NewSender(options SenderOptions) *Sender {
	options = options.withDefaults()
	identity := step.Identity{
		Run:     options.Run,
		Attempt: options.Attempt,
		World:   options.World,
		Stage:   options.Stage,
		Host:    options.Host,
		GPU:     options.GPU,
		Model:   options.Model,
		Cluster: options.Cluster,
		Job:     options.Job,
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Sender{
		options: options,
		stop:    stop,
		stopped: make(chan struct{}),
		beat:    step.Line{Kind: step.Heartbeat, Identity: identity, Rank: options.Rank, Step: -1},
	}
	go s.flushEachPeriod(ctx)
	return s
}

func (s *Sender) flushEachPeriod(ctx context.Context) {
	defer close(s.stopped)
	ticks := time.Tick(s.options.Period)
	for ctx.Err() == nil {
		_ = s.flush(ctx, step.Heartbeat) // Stats has the error.
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}

// Send queues a step that has just ended, and returns at once. The sample must have StepMS.
func (s *Sender) Send(sample *Sample) {
	s.mutex.Lock()
	defer s.mutex.Unlock()

	// The sample's own line is filled in, which saves copying it for each step.
	line := &sample.line
	line.Identity = s.beat.Identity
	line.Rank = s.beat.Rank
	line.Step = sample.Step
	line.Time = time.Now().UnixMilli()
	s.enqueue(line)
	line.Identity = step.Identity{} // The sample may go to a Monitor next, which must not see the attempt.

	s.beat.Step = sample.Step + 1
	s.beat.Phase = ""
}

// enqueue drops a line that is invalid, or for which there is no room. The caller holds the mutex.
func (s *Sender) enqueue(line *step.Line) {
	if err := line.Check(); err != nil {
		s.dropped++
		s.err = err
		return
	}
	if len(s.queued) >= s.options.MaxBytes {
		s.dropped++
		return
	}
	s.queued = line.Append(s.queued)
}

// Enter says what the rank does now, until the next call or step. A long "checkpoint", "eval" or
// "compile" is not taken for a hang.
func (s *Sender) Enter(phase string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.beat.Phase = phase
}

// EnterCollective says that the rank is about to wait in a collective. In a hang, the ranks that
// have entered the fewest are blamed.
func (s *Sender) EnterCollective(c Collective) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.beat.Phase = "wait"
	s.beat.LastCollective = c.kind().String()
	s.beat.Add(step.CollectivesEntered, 1)
}

// Stats returns how many steps were dropped, and the latest error if it still holds.
func (s *Sender) Stats() (dropped int64, _ error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.dropped, s.err
}

// Close tries once to send what is left, and says that the rank has ended.
func (s *Sender) Close(ctx context.Context) error {
	s.stop()
	<-s.stopped
	return s.flush(ctx, step.Exit)
}

// flush posts the queued steps, followed by a heartbeat or an exit.
func (s *Sender) flush(ctx context.Context, lastLine step.Kind) error {
	s.takeQueued(lastLine)
	refusedSteps, err := s.postUnsent(ctx)

	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.dropped += int64(refusedSteps)
	s.err = err
	return err
}

// takeQueued moves the queued steps to unsent, unless the server has been away for so long that there is no room.
func (s *Sender) takeQueued(lastLine step.Kind) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	isFull := len(s.unsent) > 0 && len(s.unsent)+len(s.queued) > s.options.MaxBytes
	if isFull && lastLine != step.Exit {
		return
	}

	s.unsent = append(s.unsent, s.queued...)
	s.queued = s.queued[:0]
	s.beat.Kind = lastLine
	s.beat.Time = time.Now().UnixMilli()
	s.unsent = s.beat.Append(s.unsent)
}

// postUnsent posts in batches, and returns the last error. It drops a batch that is refused. At any other
// error it stops, and keeps the rest for the next flush.
func (s *Sender) postUnsent(ctx context.Context) (refusedSteps int, lastErr error) {
	rest := s.unsent
	for len(rest) > 0 {
		batch := firstBatch(rest)
		if err := s.post(ctx, batch); err != nil {
			lastErr = err
			if !client.IsRejected(err) {
				break
			}
			refusedSteps += bytes.Count(batch, []byte(`,"step_ms":`))
		}
		rest = rest[len(batch):]
	}
	s.unsent = append(s.unsent[:0], rest...)
	return refusedSteps, lastErr
}

func firstBatch(lines []byte) []byte {
	if len(lines) <= batchBytes {
		return lines
	}
	restOfLine := bytes.IndexByte(lines[batchBytes:], '\n') + 1
	return lines[:batchBytes+restOfLine]
}

func (s *Sender) post(ctx context.Context, lines []byte) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	api, err := client.FromEnvironment(s.options.Server, s.options.Token, s.options.HTTP)
	if err != nil {
		return fmt.Errorf("train: %w", err)
	}
	// The lines are copied because the transport may go on reading a body after it has returned the response.
	body := bytes.NewReader(bytes.Clone(lines))
	err = api.Do(ctx, client.Request{Path: "/api/v1/steps", Body: body, ContentType: "application/x-ndjson"}, nil)
	if client.IsRejected(err) {
		return fmt.Errorf("train: the server refused the steps: %w", err)
	}
	if err != nil {
		return fmt.Errorf("train: %w", err)
	}
	return nil
}
