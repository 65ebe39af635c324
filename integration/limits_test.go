//go:build integration

package integration

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// memoryCap is for each process. It counts what is mapped to be written, which is more than is resident.
const memoryCap = "--data=1610612736"

// cappedBinary returns a program that runs ours under the cap.
func cappedBinary(t *testing.T) string {
	capped := writeFile(t, t.TempDir(), "capped", fmt.Sprintf("#!/bin/sh\nexec prlimit %s %s \"$@\"\n", memoryCap, binary))
	check(t, os.Chmod(capped, 0o700))
	return capped
}

func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// limitTrials returns how to go just past each limit, and what must then be said.
func limitTrials(t *testing.T, url string) map[string]func() (got, want string) {
	type trial = func() (string, string)
	const header, job = "id,start,duration,gpus,node\n", "1,2026-11-01,60,1,n\n"
	file := func(want string, content func() string, args ...string) trial {
		return func() (string, string) {
			path := writeFile(t, t.TempDir(), "file_0", content())
			defer os.Remove(path)
			said, err := exec.CommandContext(t.Context(), "prlimit", append(append([]string{memoryCap, binary}, args...), path)...).CombinedOutput()
			return fmt.Sprint(err, ": ", string(said)), "(?s)^exit status 1: .*" + want
		}
	}
	text := func(parts ...string) func() string { return func() string { return strings.Join(parts, "") } }
	long := func(before, piece string, count int, after string) func() string {
		return func() string { return before + strings.Repeat(piece, count) + after }
	}
	post := func(route, want string, body func() string) trial {
		return func() (string, string) {
			status, answer := request(t, url+route, body())
			return fmt.Sprint(status, " ", answer), "(?s)^" + want
		}
	}
	sql := func(want, query string) trial {
		return post("/api/v1/sql", "400.*"+want, text(`{"sql": "`, query, `"}`))
	}
	steps := func(want, lines string) trial { return post("/api/v1/steps", "400.*"+want, text(lines)) }
	// raw sends the head of a request, and no more.
	raw := func(head string) net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "http://"))
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprint(conn, strings.Replace(head, "\n", " HTTP/1.1\r\nHost: localhost\r\n", 1), "\r\n\r\n")
		check(t, err)
		return conn
	}
	// crowd returns the first answer that any of some requests gets, all of which would wait.
	crowd := func(count int, head string) string {
		answers := make(chan string, count)
		for range count {
			conn := raw(head)
			defer conn.Close()
			go func() {
				status, _ := io.ReadAll(io.LimitReader(conn, 12))
				answers <- string(status)
			}()
		}
		return <-answers
	}
	return map[string]trial{
		"An Excel workbook":             file("larger than 64 MiB", long("PK\x03\x04", "x", 64<<20, ""), "inspect"),
		"A line, row or YAML item":      file("4 MiB", long(header+job+"2,2026-11-01,60,1,", "n", 4<<20, "\n"), "statement"),
		"A JSON item":                   file("64 MiB", long(`{"kind": "List", "items": [{"kind": "Pod", "metadata": {"name": "`, "n", 64<<20, `"}}]}`), "statement"),
		"Lines above the header":        file("first 100 lines", long("", "title\n", 100, header+job), "statement"),
		"Columns of a file":             file("2,?000", func() string { return "id,start,duration,gpus" + repeated(1997, ",c%d") + "\n" + job }, "statement"),
		"Lines in one row":              file("file_0:4: the row has 1 cell", long(header+job+`2,2026-11-01,60,1,"`, "n\n", 500, "\"\n"), "statement"),
		"Times of jobs":                 file("2200", text(header, job, "2,2200-01-02,60,1,n\n"), "statement"),
		"A duration":                    file("100 years", text(header, job, "2,1990-01-01,36700d,1,n\n"), "statement"),
		"GPUs in one record":            file("1,?000,?000|million", text(header, job, "2,2026-11-01,60,1000001,n\n"), "statement"),
		"Hosts in one host list":        file("100,?000", text("NodeName=n[0-100000] Gres=gpu:1 State=IDLE\n"), "statement"),
		"Nodes in one Slurm node list":  file("500,?000", text(repeated(5, "NodeName=n%d-[1-100000] Gres=gpu:1 State=IDLE\n"), "NodeName=one Gres=gpu:1 State=IDLE\n"), "statement"),
		"A config file or a price book": file("256 KiB", long("#", " ", 256<<10, ""), "config", "check"),
		"A flight recorder's dump":      file("256 MiB", long(`{"version": "2.4", "pg_config": {}, "entries": ["`, "x", 256<<20, `"]}`), "diagnose"),
		"Lines of a statement":          file("2,?000,?000", text(header, "1,2026-11-01,20d1h,100000,n[1-100000]\n"), "statement", "--by", "node,day", "--tz", "UTC"),
		"Ranks of a run":                steps("1,?048,?57", `{"run": "r", "rank": 1048576, "step": 1, "step_ms": 1}`),
		"Attempts of a run":             steps("1,?000", repeated(1001, `{"run": "r", "attempt": %d, "rank": 0, "step": 1, "step_ms": 1}`+"\n")),
		"Custom numbers of a step": func() (string, string) {
			mustAnswer(t, url+"/api/v1/steps", `{"run": "c", "rank": 0, "step": 1, "step_ms": 1, "custom": {`+repeated(32, `"n%d": 1, `)+`"last": 1}}`)
			return rowsOf(t, url, "SELECT count(*) FROM information_schema.columns WHERE table_name = 'training_steps' AND column_name LIKE 'custom%'"), `^\[\[32]]`
		},
		"A write as it is sent":        func() (string, string) { return crowd(1, "POST /write\nContent-Length: 33554433"), "413" },
		"A write once it is unpacked":  post("/write", "413.*64 MiB", func() string { return gzipped(t, strings.Repeat("\n", 64<<20+1)) }),
		"An OTLP request once decoded": func() (string, string) { return postOTLP(t, url, 400_000), "^413" },
		"A line of samples":            post("/write", "400.*1 MiB", long(`m text="`, "x", 1<<20, `"`)),
		"The tags of a row":            post("/write", "400.*64 KiB", long("m,tag=", "x", 64<<10+1, " v=1")),
		"A name":                       post("/write", "400.*256", long("", "m", 257, " v=1")),
		"Times of samples":             post("/write?precision=s", "400.*(2199|2200)", text("m v=1 7258118400")),
		"Columns of a table":           post("/write", "400.*500", func() string { return "wide " + repeated(500, "f%d=1,") + "last=1" }),
		"Series in one hour":           post("/write", "400.*1,?000,?000", func() string { return repeated(1_000_001, "s,n=%d v=1\n") }),
		"Tables":                       post("/write", "400.*10,?000", func() string { return repeated(10_001, "t%d v=1\n") }),
		"Days in one write":            post("/write?precision=s", "400.*1,?100", func() string { return dailyRows(0, 1101) }),
		"Days of backfill in one hour": func() (string, string) {
			mustAnswer(t, url+"/write?precision=s", dailyRows(0, 1000))
			return post("/write?precision=s", "400.*days", text(dailyRows(1000, 1100)))()
		},
		"Hosts that the ranges of one request stand for": post("/api/v1/import", "422.*250,000", text(header, repeated(3, "%d,2026-11-01,60,1,h%[1]d-[1-100000]\n"))),
		"Nodes in one import":                            post("/api/v1/import", "422.*100,000", text("NodeName=n[1-100000] Gres=gpu:1 State=IDLE\nNodeName=one Gres=gpu:1 State=IDLE\n")),
		"Different wrong tokens from one user or address": func() (string, string) {
			output(t, "", binary, "token", "create", "root", "--role", "admin", "--server", url)
			var statuses string
			for i := range 11 {
				statuses += crowd(1, fmt.Sprint("GET /metrics\nAuthorization: Bearer guess", i))
			}
			return statuses, "^(HTTP/1.1 401){10}HTTP/1.1 429$"
		},
		"A batch of events":               post("/api/v1/events", "413", long("", " ", 16<<20+1, "")),
		"An import as it is sent":         func() (string, string) { return crowd(1, "POST /api/v1/import\nContent-Length: 17179869185"), "413" },
		"Imports at a time":               func() (string, string) { return crowd(33, "POST /api/v1/import\nContent-Length: 1000000"), "429" },
		"A query's text":                  sql("256 KiB", "SELECT 1"+strings.Repeat(" ", 256<<10-7)),
		"A query's time":                  sql("time limit of 2s", "SELECT count(*) FROM range(10000000000000) WHERE hash(range) = 1"),
		"A query's memory":                sql("memory limit of 512 MiB", "SELECT length(repeat(range::VARCHAR, 540000000)) FROM range(1)"),
		"A query's rows":                  sql("100,000 rows", "FROM range(100001)"),
		"A query's answer":                sql("32 MiB", "SELECT repeat('x', 1024) FROM range(32768)"),
		"Topics of a WebSocket":           post("/ws?topics="+repeated(101, "t%d,"), "400.*100 topics", text()),
		"Checks of a replayed alert rule": post("/api/v1/alerts/test?since=2001s", "422.*2,000", text(`{"rule": {"name": "hang"}, "every": "1s"}`)),
		"Accounts of a token":             post("/api/v1/tokens", "422.*1000", text(`{"name": "t", "role": "viewer", "accounts": [`, repeated(1000, `"a%d", `), `"last"]}`)),
		"Queries at a time": func() (string, string) {
			return crowd(17, "POST /api/v1/sql\nContent-Type: application/json\r\nContent-Length: 1000000"), "429"
		},
		"WebSockets": func() (string, string) {
			for i := 1; ; i++ {
				conn, _, err := websocket.Dial(t.Context(), url+"/ws", nil) //nolint:bodyclose // the library does
				if err != nil {
					return fmt.Sprint(i, err), "^1001 .*429"
				}
				defer func() { _ = conn.CloseNow() }()
			}
		},
		"Jobs whose logs a limited viewer searches": func() (string, string) {
			output(t, "id,account,start,duration,gpus\n"+repeated(1001, "%d,a,2026-11-01,60,1\n"), binary, "import", "-", "--server", url)
			admin := writeFile(t, t.TempDir(), "token", output(t, "", binary, "token", "create", "root", "--role", "admin", "--server", url))
			viewer := writeFile(t, t.TempDir(), "token", output(t, "", binary, "token", "create", "a", "--account", "a", "--server", url, "--token-file", admin))
			said, _ := exec.CommandContext(t.Context(), binary, "logs", "--server", url, "--token-file", viewer).CombinedOutput() // it says how it ended
			return string(said), "over 1,000"
		},
	}
}

// dailyRows has one for each of some days, counted from 1970.
func dailyRows(first, count int) string {
	var lines strings.Builder
	for day := first; day < first+count; day++ {
		fmt.Fprintln(&lines, "m v=1", day*86400)
	}
	return lines.String()
}

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	_, err := io.WriteString(packer, text)
	check(t, errors.Join(err, packer.Close()))
	return out.String()
}

func postOTLP(t *testing.T, url string, points int) string {
	body := `{"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "m", "gauge": {"dataPoints": [` + strings.Repeat(`{"attributes": [{"key": "k", "value": {}}]},`, points) + `{}]}}]}]}]}`
	response, err := http.Post(url+"/v1/metrics", "application/json", strings.NewReader(body)) //nolint:noctx // the server is the test's own
	check(t, errors.Join(err, response.Body.Close()))
	return response.Status
}

// The manual's first table of limits says what is tried. Run it with -v for the time that each refusal takes.
func TestEveryLimitIsTriedJustPastIt(t *testing.T) {
	t.Parallel()
	manual, _, _ := strings.Cut(output(t, "", "cat", "../docs/reference/limits.md"), "## Reached by volume")
	capped := cappedBinary(t)
	rows := regexp.MustCompile(`(?m)^\| ([^|]+) \| \d`).FindAllStringSubmatch(manual, -1)
	if len(rows) != len(limitTrials(t, "")) {
		t.Errorf("the manual has %d limits, and %d are tried", len(rows), len(limitTrials(t, "")))
	}
	for _, row := range rows {
		t.Run(row[1], func(t *testing.T) {
			dir, config := t.TempDir(), map[bool]string{true: "limits: {query_time: 2s}", false: "{}"}[row[1] == "A query's time"]
			_, url := serveWith(t, capped, "--no-agent", "--data", dir, "--config", writeFile(t, dir, "config", config))
			try, began := limitTrials(t, url)[row[1]], time.Now()
			if try == nil {
				t.Fatal("it is not tried")
			}
			got, want := try()
			if t.Logf("%.1f s: %.200s", time.Since(began).Seconds(), got); !regexp.MustCompile(want).MatchString(got) {
				t.Errorf("%.1000s\nwant %s", got, want)
			}
			waitForAnswer(t, url+"/healthz", "ok")
		})
	}
}
