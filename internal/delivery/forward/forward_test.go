package forward_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/source/otlp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a forwarder with one target.
type rig struct {
	*forward.Forwarder
	t         *testing.T
	dir       string
	target    forward.Target
	retention atomic.Int64
}

func start(t *testing.T, target forward.Target) *rig {
	r := &rig{t: t, dir: t.TempDir(), target: target}
	r.target.Name = "test"
	r.retention.Store(int64(sample.DefaultRetention))
	r.restart()
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func (r *rig) restart() {
	if r.Forwarder != nil {
		must(r.t, r.Close())
	}
	var err error
	targets := []forward.Target{r.target}
	r.Forwarder, err = forward.Start(r.t.Context(), r.dir, targets, r.retentions, slog.New(slog.DiscardHandler))
	must(r.t, err)
}

func (r *rig) retentions(context.Context) (map[string]sample.Retention, error) {
	retentions := map[string]sample.Retention{}
	for _, table := range sample.StandardTables {
		retentions[table.Name] = sample.Retention(r.retention.Load())
	}
	return retentions, nil
}

func (r *rig) put(lines string) {
	var sink sampletest.Sink
	must(r.t, (&influx.Parser{Unit: 1e9, DefaultTime: 1767225600e9}).Parse(lines, &sink))
	must(r.t, r.Enqueue(r.t.Context(), sink.Rows))
}

func (r *rig) until(done func(forward.Status) bool) forward.Status {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(r.Statuses()[0]); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up at %+v", r.Statuses()[0])
		}
	}
	return r.Statuses()[0]
}

func (r *rig) drain() forward.Status {
	r.t.Helper()
	return r.until(func(s forward.Status) bool { return s.QueuedRows == 0 })
}

// receiver records the requests that it accepts.
type receiver struct {
	url      string
	mutex    sync.Mutex
	accepted []string
}

func receive(t *testing.T, answer func(r *http.Request, body string) (int, string)) *receiver {
	target := new(receiver)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := r.PostFormValue("sql")
		if unpacked, err := gzip.NewReader(r.Body); err == nil {
			text, _ := io.ReadAll(unpacked)
			body = string(text)
		}
		target.mutex.Lock()
		defer target.mutex.Unlock()
		status, text := answer(r, body)
		if status/100 == 2 {
			target.accepted = append(target.accepted, body)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}))
	t.Cleanup(server.Close)
	target.url = server.URL
	return target
}

func (r *receiver) take() []string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	taken := r.accepted
	r.accepted = nil
	return taken
}

func TestRowsWaitOutOutagesAndRestarts(t *testing.T) {
	var status atomic.Int64
	status.Store(503)
	target := receive(t, func(r *http.Request, _ string) (int, string) {
		isAsConfigured := r.Header.Get("Authorization") == "Token secret" && r.URL.RawQuery == "db=gpus"
		if r.URL.Path != "/elsewhere" && !isAsConfigured {
			t.Error(r.URL, r.Header)
		}
		return int(status.Load()), ""
	})
	r := start(t, forward.Target{
		Type:   "influx",
		URL:    target.url + "/write?db=gpus&precision=s",
		Token:  "secret",
		Tables: []string{"tf_*", "m"},
	})
	r.put("m v=1u\nunwanted v=1\ntf_gpu_usage rx=2")
	for _, failure := range []int64{429, 401, 404, 301} {
		status.Store(failure)
		r.restart()
		r.until(func(s forward.Status) bool { return s.Failures > 0 })
	}
	status.Store(204)
	s := r.drain()
	got := target.take()
	want := []string{"m v=1i 1767225600000000000\ntf_gpu_usage rx=2 1767225600000000000\n"}
	if s.Sent != 2 || !slices.Equal(got, want) {
		t.Errorf("%+v %q", s, got)
	}
}

func TestRefusedRowsDoNotBlockTheQueue(t *testing.T) {
	target := receive(t, func(_ *http.Request, body string) (int, string) {
		switch {
		case strings.Count(body, "\n") > 2:
			return 413, ""
		case strings.Contains(body, "conflict"):
			return 400, `{"error":"partial write: field type conflict dropped=1"}`
		}
		return 204, ""
	})
	r := start(t, forward.Target{Type: "influx", URL: target.url + "/api/v2/write"})
	r.put("a v=1\nb v=1\nconflict v=1\nc v=1\nd v=1\ne,path=C:\\\\, v=1")
	if s := r.drain(); s.Sent != 4 || s.Refused != 2 || s.Failures != 0 {
		t.Errorf("%+v %q", s, target.take())
	}
}

func TestFullQueueDropsTheOldest(t *testing.T) {
	var up atomic.Bool
	target := receive(t, func(*http.Request, string) (int, string) {
		if up.Load() {
			return 204, ""
		}
		return 503, ""
	})
	r := start(t, forward.Target{Type: "influx", URL: target.url + "/write", QueueBytes: 100_000})
	random := rand.New(rand.NewPCG(1, 1))
	for batch := range 50 {
		var lines strings.Builder
		for range 1000 {
			fmt.Fprintf(&lines, "m,batch=%d v=%v\n", batch, random.Float64())
		}
		r.put(lines.String())
	}
	s := r.Statuses()[0]
	if s.QueuedBytes > 100_000 || s.QueuedRows < 5000 || s.Dropped+s.QueuedRows != 50_000 {
		t.Errorf("%+v", s)
	}
	r.restart()
	up.Store(true)
	r.drain()
	got := strings.Join(target.take(), "")
	if int64(strings.Count(got, "\n")) != s.QueuedRows || !strings.Contains(got, "batch=49") {
		t.Errorf("%d rows came, of %d", strings.Count(got, "\n"), s.QueuedRows)
	}
}

func TestFilesRotateAndHoldWholeLines(t *testing.T) {
	for _, format := range []string{"influx", "json", "otel"} {
		dir := t.TempDir()
		path := filepath.Join(dir, "metrics.log")
		must(t, os.WriteFile(path, []byte("a line that a crash tore"), 0o600))
		r := start(t, forward.Target{Type: "file", Path: path, Format: format, FileBytes: 1 << 20, Keep: 100})
		longRow := "\nm,k=" + strings.Repeat("x", 200) + " v=1"
		r.put(`tf_system_log,pod=p message="two\nlines"` + strings.Repeat(longRow, 10_000))
		r.drain()
		files, err := filepath.Glob(filepath.Join(dir, "*"))
		must(t, err)
		samples := 0
		for _, name := range files {
			text, err := os.ReadFile(name)
			must(t, err)
			file, err := detect.Read(name, strings.NewReader(string(text)), 0, source.Options{Zone: time.UTC})
			samples += file.Samples
			if err != nil || file.ProblemCount > 0 || len(text) > 1<<20 {
				t.Errorf("%s: %d bytes, %v %v", format, len(text), err, file.Problems)
			}
		}
		if samples != 10_001 || len(files) < 3 {
			t.Errorf("%s: %d samples in %d files", format, samples, len(files))
		}
	}
}

func TestOTLPTarget(t *testing.T) {
	var sink sampletest.Sink
	target := receive(t, func(r *http.Request, body string) (int, string) {
		request := otlp.Request{Body: []byte(body)}
		if r.URL.Path == "/base/v1/logs" {
			request.Signal = otlp.Logs
		}
		must(t, request.Read(&sink))
		return 200, string(request.Response(int(request.Signal), "too old"))
	})
	r := start(t, forward.Target{Type: "otlp", URL: target.url + "/base"})
	r.put(`tf_system_log,pod=p message="hi",stream="stderr"` + "\n" +
		`tf_worker_resources,worker=w qos="low",gpu_count=2i` + "\n" +
		`m,k=v value=0.5,ok=true,note="x"`)
	const at = " 1767225600000000000"
	want := strings.Join([]string{
		"tf_worker_resources,qos=low,worker=w gpu_count=2i" + at,
		"m,k=v,otel.scope.name=gputally value=0.5" + at,
		"m_ok,k=v,otel.scope.name=gputally value=1" + at,
		`tf_system_log,pod=p message="hi",stream="stderr",timestamp="2026-01-01T00:00:00Z"` + at,
	}, "\n")
	s := r.drain()
	if s.Sent != 2 || s.Refused != 1 || len(target.take()) != 2 || sink.String() != want {
		t.Errorf("%+v\n%s", s, &sink)
	}
}

// The answers are shaped as GreptimeDB's documentation shows them.
func TestGreptimeTablesAreMadeUpgradedAndRetained(t *testing.T) {
	version := "null"
	target := receive(t, func(r *http.Request, body string) (int, string) {
		if user, password, _ := r.BasicAuth(); user+":"+password != "u:p" || r.URL.RawQuery != "db=gpus" {
			t.Error(r.URL, r.Header)
		}
		switch {
		case r.URL.Path == "/v1/influxdb/api/v2/write" && strings.Contains(body, "conflict"):
			return 400, `{"code":1004,"error":"Invalid request","execution_time_ms":0}`
		case r.URL.Path == "/v1/influxdb/api/v2/write":
			return 204, ""
		case r.URL.Path != "/v1/sql":
			return 404, ""
		case strings.HasPrefix(body, "SELECT"):
			records := `{"schema":{},"rows":[[` + version + `]],"total_rows":1}`
			return 200, `{"output":[{"records":` + records + `}],"execution_time_ms":1}`
		case strings.Contains(body, "VALUES (1"):
			version = "1" // and no further, as if the upgrade had been cut short
		}
		return 200, `{"output":[{"affectedrows":0}],"execution_time_ms":1}`
	})
	r := start(t, forward.Target{Type: "greptime", URL: target.url, Database: "gpus", User: "u", Password: "p"})
	outline := func() (all, counts string) {
		r.put("conflict v=1\ntf_gpu_usage,uuid=a memory_bytes=5u")
		r.drain()
		all = strings.Join(target.take(), "\n")
		created := strings.Count(all, "EXISTS tf_")
		altered := strings.Count(all, "tf_gpu_usage ADD")
		retained := strings.Count(all, "SET 'ttl'")
		return all, fmt.Sprint(created, altered, retained)
	}
	all, counts := outline()
	for _, want := range []string{
		"CREATE TABLE IF NOT EXISTS tf_system_log (`component` STRING NULL INVERTED INDEX, " +
			"`container` STRING NULL INVERTED INDEX, " +
			"`namespace` STRING NULL INVERTED INDEX, `pod` STRING NULL SKIPPING INDEX, " +
			"`message` STRING NULL FULLTEXT INDEX WITH (analyzer = 'English', case_sensitive = 'false'), " +
			"`stream` STRING NULL, `timestamp` STRING NULL, " +
			"`greptime_timestamp` TIMESTAMP(3) TIME INDEX, " +
			"PRIMARY KEY (`component`, `container`, `namespace`, `pod`)) " +
			"ENGINE=mito WITH(ttl='30d', merge_mode='last_non_null')",
		"ADD COLUMN IF NOT EXISTS `memory_bytes` BIGINT UNSIGNED NULL",
		"ALTER TABLE tf_system_log SET 'ttl'='30d'\ntf_gpu_usage,uuid=a memory_bytes=5u 1767225600000000000\n",
	} {
		if !strings.Contains(all, want) || counts != "6 1 6" {
			t.Fatalf("%s; there is no %s in\n%s", counts, want, all)
		}
	}
	r.retention.Store(12)
	all, counts = outline()
	if counts != "0 0 6" || !strings.Contains(all, "tf_gpu_usage SET 'ttl'='12h'") {
		t.Errorf("%s\n%s", counts, all)
	}
	r.restart()
	all, counts = outline()
	if counts != "0 1 6" {
		t.Errorf("%s\n%s", counts, all)
	}
}
