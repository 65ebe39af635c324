package train

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/step"
)

// SenderOptions say whose steps a Sender has, and where they go. Only Run is needed.
type SenderOptions struct {
	Server string // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token  string // default: $GPUTALLY_TOKEN
	HTTP   *http.Client

	Run string
	// Attempt is to rise each time the run starts over.
	Attempt int64
	// Rank takes the place of each sample's.
	Rank, World int
	// Stage is the rank's in a pipeline.
	Stage int
	Host  string // default: this one's name
	// GPU is a UUID. With Cluster and Job, it ties the steps to a price and to faults.
	GPU, Model, Cluster, Job string

	// Period is the time between posts, each of which has a heartbeat. Default: two seconds.
	Period time.Duration
	// MaxBytes of steps are kept while the server is away; later ones are dropped. Default: 16 MiB.
	MaxBytes int
}

// Sender passes one rank's steps to a server, in the background. It is safe for concurrent use.
type Sender struct {
	options SenderOptions
	stop    context.CancelFunc
	stopped chan struct{}

	mutex   sync.Mutex
	beat    step.Line
	waiting []byte
	dropped int64
	err     error

	sending []byte // the goroutine's own
}

// NewSender starts one, which must be closed.
func NewSender(options SenderOptions) *Sender {
	host, _ := os.Hostname() // it is optional
	options.Server = cmp.Or(options.Server, os.Getenv("GPUTALLY_SERVER"), "127.0.0.1:8231")
	if !strings.Contains(options.Server, "://") {
		options.Server = "http://" + options.Server
	}
	options.Token, options.HTTP = cmp.Or(options.Token, strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN"))), cmp.Or(options.HTTP, http.DefaultClient)
	options.Period, options.MaxBytes = cmp.Or(max(options.Period, 0), 2*time.Second), cmp.Or(max(options.MaxBytes, 0), 16<<20)
	ctx, stop := context.WithCancel(context.Background())
	s := &Sender{options: options, stop: stop, stopped: make(chan struct{}), beat: step.Line{Kind: step.Beat, Rank: options.Rank, Step: -1, Identity: step.Identity{
		Run: options.Run, Attempt: options.Attempt, World: options.World, Stage: options.Stage, Host: cmp.Or(options.Host, host),
		GPU: options.GPU, Model: options.Model, Cluster: options.Cluster, Job: options.Job,
	}}}
	go func() {
		defer close(s.stopped)
		for tick := time.Tick(options.Period); ctx.Err() == nil; {
			_ = s.flush(ctx, step.Beat) // Stats has the error
			select {
			case <-ctx.Done():
			case <-tick:
			}
		}
	}()
	return s
}

// Send queues a step that has just ended, and returns at once. It needs StepMS.
func (s *Sender) Send(sample *Sample) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	l := &sample.line
	l.Identity, l.Rank, l.Step, l.Time = s.beat.Identity, s.beat.Rank, sample.Step, time.Now().UnixMilli()
	if err := l.Check(); err != nil || len(s.waiting) >= s.options.MaxBytes {
		s.dropped, s.err = s.dropped+1, cmp.Or(err, s.err)
	} else {
		s.waiting = l.Append(s.waiting)
	}
	s.beat.Step, s.beat.Phase, l.Identity = sample.Step+1, "", step.Identity{}
}

// Enter says what the rank does now, until the next call or step. A long "checkpoint", "eval" or
// "compile" is not taken for a hang.
func (s *Sender) Enter(phase string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.beat.Phase = phase
}

// EnterCollective says that the rank is about to wait in one. In a hang, those that have
// entered the fewest are named.
func (s *Sender) EnterCollective(c Collective) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.beat.Phase, s.beat.Waiting = "wait", c.kind().String()
	s.beat.Add(step.Entered, 1)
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

var errRefused = errors.New("train: the server refused the steps")

func (s *Sender) flush(ctx context.Context, last step.Kind) (err error) {
	const batchBytes = 1 << 20
	s.mutex.Lock()
	if room := s.options.MaxBytes - len(s.sending); len(s.waiting) <= room || len(s.sending) == 0 || last == step.Exit {
		s.beat.Kind, s.beat.Time = last, time.Now().UnixMilli()
		s.sending, s.waiting = s.beat.Append(append(s.sending, s.waiting...)), s.waiting[:0]
	}
	s.mutex.Unlock()
	rest, refused := s.sending, 0
	for len(rest) > 0 {
		end := min(len(rest)-1, batchBytes)
		batch := rest[:end+bytes.IndexByte(rest[end:], '\n')+1]
		failure := s.post(ctx, batch)
		if err = cmp.Or(failure, err); errors.Is(failure, errRefused) {
			refused += bytes.Count(batch, []byte(`,"step_ms":`))
		} else if failure != nil {
			break
		}
		rest = rest[len(batch):]
	}
	s.sending = s.sending[:copy(s.sending, rest)]
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.dropped, s.err = s.dropped+int64(refused), err
	return err
}

func (s *Sender) post(ctx context.Context, lines []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// The transport may read a body after it has answered.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(s.options.Server, "/")+"/api/v1/steps", bytes.NewReader(bytes.Clone(lines)))
	if err != nil {
		return err
	}
	if request.Header.Set("Content-Type", "application/x-ndjson"); s.options.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.options.Token)
	}
	response, err := s.options.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough
	switch status := response.StatusCode; {
	case status/100 == 2:
		return nil
	case status/100 == 4 && status != http.StatusTooManyRequests:
		return fmt.Errorf("%w: %s: %s", errRefused, response.Status, bytes.TrimSpace(answer))
	}
	return fmt.Errorf("train: the server answered %s", response.Status)
}
