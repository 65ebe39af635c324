//go:build integration

package integration

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs; it needs 12m or more")

// rudeClient sends the beginning of a request, and then behaves badly.
type rudeClient struct {
	opening   string
	misbehave func(context.Context, *net.TCPConn)
}

// stallForever does nothing more. To the server, this is a client whose network is gone: it never closes.
func stallForever(ctx context.Context, _ *net.TCPConn) { <-ctx.Done() }

// resetSoon gives the server a moment to begin its work, and then makes the connection end with a TCP reset.
func resetSoon(_ context.Context, conn *net.TCPConn) {
	time.Sleep(100 * time.Millisecond)
	_ = conn.SetLinger(0)
}

func writeSlowly(ctx context.Context, conn *net.TCPConn) {
	onceASecond(ctx, conn, func() error {
		_, err := conn.Write([]byte(" "))
		return err
	})
}

func readSlowly(ctx context.Context, conn *net.TCPConn) {
	onceASecond(ctx, conn, func() error {
		_, err := io.CopyN(io.Discard, conn, 1024)
		return err
	})
}

// onceASecond repeats a step on a connection for 90 seconds, or until the step fails.
func onceASecond(ctx context.Context, conn *net.TCPConn, step func() error) {
	end := time.Now().Add(90 * time.Second)
	if err := conn.SetDeadline(end); err != nil {
		return
	}
	for ctx.Err() == nil && time.Now().Before(end) {
		if err := step(); err != nil {
			return
		}
		time.Sleep(time.Second)
	}
}

// requestHead returns a request line such as "GET /metrics" with its headers and the blank line after them.
func requestHead(line string, headers ...string) string {
	head := line + " HTTP/1.1\r\nHost: localhost\r\n"
	for _, header := range headers {
		head += header + "\r\n"
	}
	return head + "\r\n"
}

func rudeClients() []rudeClient {
	unfinishedRequests := []string{"", "GET /healthz HTTP/1.1\r\nHost: local"}
	for _, route := range []string{
		"/write", "/api/v1/events", "/api/v1/steps", "/api/v1/import", "/api/v1/sql", "/api/v1/tokens", "/nothing",
	} {
		head := requestHead("POST "+route, "Content-Type: application/json", "Content-Length: 100000")
		unfinishedRequests = append(unfinishedRequests, head+" ")
	}
	requestsForLongAnswers := []string{
		requestHead("GET /api/v1/jobs?limit=0"),
		requestHead("GET /metrics"),
		requestHead("GET /api/v1/backup"),
		requestHead("GET /ws", "Upgrade: websocket", "Connection: Upgrade",
			"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="),
	}

	var clients []rudeClient
	for _, opening := range unfinishedRequests {
		clients = append(clients,
			rudeClient{opening, stallForever}, rudeClient{opening, resetSoon}, rudeClient{opening, writeSlowly})
	}
	for _, opening := range requestsForLongAnswers {
		clients = append(clients,
			rudeClient{opening, stallForever}, rudeClient{opening, resetSoon}, rudeClient{opening, readSlowly})
	}
	return clients
}

// run uses a connection and closes it.
func (c rudeClient) run(ctx context.Context, conn *net.TCPConn) {
	defer conn.Close()
	_ = conn.SetReadBuffer(4096) // With a small buffer, a long answer soon blocks the server's writes.
	_, _ = io.WriteString(conn, c.opening)
	c.misbehave(ctx, conn)
}

const (
	soakGPUs             = 64
	soakScrapesPerMinute = 30
)

// sendPoliteRequests sends a sample for each GPU and one training step, and asks for a statement.
func sendPoliteRequests(t *testing.T, url string, step int) {
	samples := repeated(soakGPUs, "gpu_readings,node=n,uuid=GPU-%d utilization_percent=90,period_seconds=1\n")
	steps := repeated(8, `{"run": "r", "rank": %d, "step_ms": 1000, "step": `+strconv.Itoa(step)+"}\n")
	samplesStatus, _ := request(t, url+"/write", samples)
	stepsStatus, _ := request(t, url+"/api/v1/steps", steps)
	statementStatus, _ := request(t, url+"/api/v1/statement?month=this", "")
	if samplesStatus != http.StatusNoContent || stepsStatus != http.StatusOK || statementStatus != http.StatusOK {
		t.Error("a polite client got", samplesStatus, stepsStatus, statementStatus)
	}
}

// While a new rude client connects every second, polite clients are served and the server's resources do not grow.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak")
	}
	_, url := serve(t, "--no-agent", "--rate", "2", "--data", t.TempDir())
	jobs := "id,account,start,duration,gpus\n" + repeated(20_000, "%d,a,2026-11-01,60,1\n")
	output(t, jobs, binary, "import", "-", "--server", url)

	ctx, cancel := context.WithTimeout(t.Context(), *soak)
	defer cancel()
	var running sync.WaitGroup
	every := func(period time.Duration, work func(round int)) {
		running.Go(func() {
			ticks := time.Tick(period)
			for round := 0; ctx.Err() == nil; round++ {
				work(round)
				<-ticks
			}
		})
	}

	var rudeConnections, rowsWritten atomic.Int64
	clients := rudeClients()
	every(time.Second, func(round int) {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "http://"))
		if err != nil {
			t.Error(err)
			return
		}
		rudeConnections.Add(1)
		client := clients[round%len(clients)]
		running.Go(func() { client.run(ctx, conn.(*net.TCPConn)) })
	})
	every(time.Second, func(round int) {
		sendPoliteRequests(t, url, round)
		rowsWritten.Add(soakGPUs)
	})
	gauges := []string{
		"go_goroutines", "go_memstats_heap_alloc_bytes", "process_resident_memory_bytes", "process_open_fds",
	}
	readings := map[string][]float64{}
	every(time.Minute/soakScrapesPerMinute, func(int) {
		page := mustAnswer(t, url+"/metrics", "")
		for _, gauge := range gauges {
			match := regexp.MustCompile(`(?m)^` + gauge + ` (.*)`).FindStringSubmatch(page)
			readings[gauge] = append(readings[gauge], number(t, match[1]))
		}
	})
	running.Wait()

	wantRows(t, url, "SELECT count(*) FROM gpu_readings", fmt.Sprintf("[[%d]]", rowsWritten.Load()))
	for _, gauge := range gauges {
		checkNoGrowth(t, gauge, readings[gauge], rudeConnections.Load())
	}
}

// checkNoGrowth compares the last four minutes with the second four. In the first four, the server is still filling
// up with clients that it has yet to drop.
func checkNoGrowth(t *testing.T, gauge string, readings []float64, rudeConnections int64) {
	// Each whole minute counts with its lowest reading, which for memory is the nearest to what is live.
	var minutes []float64
	for minute := range slices.Chunk(readings, soakScrapesPerMinute) {
		if len(minute) == soakScrapesPerMinute {
			minutes = append(minutes, slices.Min(minute))
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	early := median(minutes[4:8])
	late := median(minutes[len(minutes)-4:])
	t.Logf("%s with %d rude clients, by minute: %.0f; late over early is %.2f",
		gauge, rudeConnections, minutes, late/early)
	if late > 1.25*early {
		t.Error(gauge, "grows")
	}
}
