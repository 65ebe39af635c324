// Command agent measures what a node agent costs, beside node_exporter, on a stand-in
// for NVML that has eight simulated GPUs. Run it from the root of the module.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

func main() {
	gputally := flag.String("gputally", "bin/gputally", "the program")
	peer := flag.String("node-exporter", "prometheus-node-exporter", "the peer")
	length := flag.Duration("time", 5*time.Minute, "how long to measure")
	flag.Parse()
	if err := run(*gputally, *peer, *length); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// subject is a process under test.
type subject struct {
	name, address string
	scrapeEvery   int // seconds
	process       *exec.Cmd
	cpuAtStart    time.Duration
	mostMiB       float64
}

const warmUp = 10

func run(gputally, peer string, length time.Duration) (err error) {
	dir, err := os.MkdirTemp("", "agent")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := buildDriver(ctx, dir); err != nil {
		return err
	}
	var all []*subject
	defer func() {
		stop()
		for _, s := range all {
			_ = s.process.Wait() // it was killed
		}
	}()
	start := func(name string, scrapeEvery int, command ...string) *subject {
		s := &subject{name: name, scrapeEvery: scrapeEvery}
		program, errCopy := install(command[0], filepath.Join(dir, strconv.Itoa(len(all))))
		var errPort error
		s.address, errPort = freeAddress(ctx)
		s.process = exec.CommandContext(ctx, program, append(command[1:], s.address)...)
		s.process.Env = append(os.Environ(), "LD_LIBRARY_PATH="+dir, "GPUTALLY_SERVER=")
		err, all = errors.Join(err, errCopy, errPort, s.process.Start()), append(all, s)
		return s
	}
	server := start("server", 0, gputally, "serve", "--no-agent", "--data", dir+"/server", "--listen")
	subjects := []*subject{
		start("node_exporter, scraped every second", 1, peer, "--web.listen-address"),
		start("agent, sending to a server", 0, gputally+"-agent", "--period", "1s", "--server", server.address, "--data", dir+"/spool", "--listen"),
		start("agent, scraped every second", 1, gputally+"-agent", "--period", "1s", "--listen"),
	}
	if err == nil {
		err = measure(ctx, subjects, int(length.Seconds()))
	}
	if err != nil {
		return err
	}
	report(subjects, length)
	// An agent that does nothing would be cheap too.
	rows, err := exec.CommandContext(ctx, gputally, "query", "--server", server.address, "--format", "csv", "SELECT count(*) FROM gpu_readings").Output()
	if count, _ := strconv.Atoi(strings.TrimSpace(string(rows[strings.IndexByte(string(rows), '\n')+1:]))); err == nil && count < 8*int(length.Seconds()) {
		err = fmt.Errorf("the server got only %d rows", count)
	}
	return err
}

func buildDriver(ctx context.Context, dir string) error {
	binding, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output()
	if err != nil {
		return err
	}
	return exec.CommandContext(ctx, "gcc", "-shared", "-fPIC", "-I", strings.TrimSpace(string(binding))+"/pkg/nvml",
		"-o", dir+"/libnvidia-ml.so.1", "internal/source/nvml/testdata/fake.c").Run()
}

// install gives a process a file of its own, as on a node of its own: pages that others
// keep in memory would count as resident.
func install(program, path string) (string, error) {
	program, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o700)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return path, errors.Join(err, file.Close())
}

func freeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func measure(ctx context.Context, subjects []*subject, seconds int) error {
	tick := time.Tick(time.Second)
	for second := -warmUp; second < seconds; second++ {
		<-tick
		for _, s := range subjects {
			if second == 0 {
				s.cpuAtStart, s.mostMiB = s.cpu(), 0
			}
			if s.scrapeEvery > 0 && second%s.scrapeEvery == 0 {
				if err := s.scrape(ctx); err != nil && second >= 0 {
					return fmt.Errorf("%s: %w", s.name, err)
				}
			}
			s.mostMiB = max(s.mostMiB, s.memory("VmRSS"))
		}
	}
	return nil
}

func (s *subject) scrape(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.address+"/metrics", http.NoBody)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// cpu has the scheduler's nanoseconds, since clock ticks are too coarse.
func (s *subject) cpu() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.process.Process.Pid))
	for _, thread := range threads {
		text, _ := os.ReadFile(thread)
		first, _, _ := strings.Cut(string(text), " ")
		nanoseconds, _ := strconv.ParseInt(first, 10, 64)
		total += time.Duration(nanoseconds)
	}
	return total
}

func (s *subject) memory(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	var kib float64
	if match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status); match != nil {
		kib, _ = strconv.ParseFloat(string(match[1]), 64)
	}
	return kib / 1024
}

func report(subjects []*subject, length time.Duration) {
	out, peer := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), subjects[0]
	fmt.Fprintln(out, "\t% of a core\tratio\tmost MiB\tratio\tof which its own\tpeak with the start")
	share := func(s *subject) float64 { return 100 * float64(s.cpu()-s.cpuAtStart) / float64(length) }
	for _, s := range subjects {
		fmt.Fprintf(out, "%s\t%.2f\t%.2f\t%.1f\t%.2f\t%.1f\t%.1f\n", s.name, share(s), share(s)/share(peer), s.mostMiB, s.mostMiB/peer.mostMiB, s.memory("RssAnon"), s.memory("VmHWM"))
	}
	_ = out.Flush() // there is nowhere else to say it
}
