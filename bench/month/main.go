// Command month measures a server's full statement for a simulated month of a large cluster, beside
// a bare GROUP BY over the same holds.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
)

func main() {
	program := flag.String("gputally", "bin/gputally", "the program")
	nodes := flag.Int("nodes", 2048, "of eight GPUs")
	jobs := flag.Int("jobs", 1_000_000, "in the month")
	keep := flag.String("keep", "", "a `folder` for the data, which is used again if it is there")
	flag.Parse()
	if err := run(context.Background(), *program, *keep, *nodes, *jobs); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, program, dir string, nodes, jobs int) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "month"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	if _, err := os.Stat(filepath.Join(dir, peerFile)); err != nil {
		if err := fill(ctx, dir, nodes, jobs); err != nil {
			return err
		}
	}
	began, server := time.Now(), exec.CommandContext(ctx, program, "serve", "--no-agent", "--tz", "UTC", "--listen", "127.0.0.1:0", "--data", dir)
	said, err := server.StderrPipe()
	if err = errors.Join(err, server.Start()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Process.Signal(syscall.SIGTERM), server.Wait()) }()
	line, _ := bufio.NewReader(said).ReadString('\n')
	url := regexp.MustCompile(`http://\S+`).FindString(line)
	if url == "" {
		return errors.New(line)
	}
	peer, err := sql.Open("sqlite", filepath.Join(dir, peerFile))
	if err != nil {
		return err
	}
	defer peer.Close()
	return (&trial{ctx: ctx, url: url, peer: peer, pid: server.Process.Pid}).measure(began)
}

// trial keeps its first error.
type trial struct {
	ctx  context.Context
	url  string
	peer *sql.DB
	pid  int
	err  error

	statement ledger.Statement
	sums      map[string]string
}

func (t *trial) ask(method, route, body string, answer any) {
	request, err := http.NewRequestWithContext(t.ctx, method, t.url+route, strings.NewReader(body))
	var response *http.Response
	if err == nil {
		request.Header.Set("Content-Type", "application/json")
		response, err = http.DefaultClient.Do(request)
	}
	if err == nil {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // then it is no JSON
		if err = json.Unmarshal(text, answer); response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", route, text)
		}
	}
	t.err = errors.Join(t.err, err)
}

func (t *trial) drawStatement() {
	t.ask(http.MethodGet, "/api/v1/statement?month=2026-09", "", &t.statement)
}

func (t *trial) groupInSQLite() {
	rows, err := t.peer.QueryContext(t.ctx, "SELECT account, sum(gpus * (ended - started)) / 1000 FROM holds GROUP BY account")
	if t.sums, t.err = map[string]string{}, errors.Join(t.err, err); err != nil {
		return
	}
	defer rows.Close()
	for rows.Next() {
		var account, seconds string
		t.err = errors.Join(t.err, rows.Scan(&account, &seconds))
		t.sums[account] = seconds
	}
	t.err = errors.Join(t.err, rows.Err())
}

func (t *trial) groupInDuckDB() {
	t.ask(http.MethodPost, "/api/v1/sql", `{"sql": "SELECT account, sum(gpu_seconds) FROM holds GROUP BY account"}`, new(any))
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

func (t *trial) compare(name string, peer func()) {
	const pairs = 9
	var own, theirs, ratios []float64
	for i := range pairs {
		own, theirs = append(own, seconds(t.drawStatement)), append(theirs, seconds(peer))
		ratios = append(ratios, own[i]/theirs[i])
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[pairs/2] }
	fmt.Printf("statement %.2f s, %s %.2f s: ratio %.2f\n", median(own), name, median(theirs), median(ratios))
}

func (t *trial) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprint("/proc/", t.pid, "/status"))
	kib, _ := strconv.Atoi(strings.Trim(regexp.MustCompile(`VmHWM:\s*\d+`).FindString(string(status)), "VmHWM: \t"))
	t.err = errors.Join(t.err, err)
	return kib >> 10
}

func (t *trial) measure(began time.Time) error {
	if t.drawStatement(); t.err != nil {
		return t.err
	}
	total := t.statement.Total
	fmt.Printf("first statement %.0f s after the start: %d jobs, %s%% covered, %s GPU-seconds idle\n", time.Since(began).Seconds(), total.Jobs, *total.Coverage, total.Split.Idle)
	t.compare("GROUP BY in SQLite", t.groupInSQLite)
	for _, line := range t.statement.Lines {
		if account := *line.Key[ledger.Account]; t.sums[account] != line.GPUSeconds {
			return fmt.Errorf("%s has %s GPU-seconds, and %s by the peer", account, line.GPUSeconds, t.sums[account])
		}
	}
	fmt.Printf("peak memory %d MiB\n", t.peakMiB())
	var findings findings.FindingList
	took := seconds(func() { t.ask(http.MethodGet, "/api/v1/findings?month=2026-09", "", &findings) })
	fmt.Printf("%d findings in %.1f s; peak memory %d MiB\n", findings.FindingCount, took, t.peakMiB())
	fmt.Printf("the table of holds is made in %.0f s\n", seconds(t.groupInDuckDB))
	t.compare("GROUP BY in DuckDB", t.groupInDuckDB)
	return t.err
}
