// Command agent measures what a node agent costs, beside node_exporter, on a stand-in
// for NVML that has eight simulated GPUs. Run it from the root of the module.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

const (
	simulatedGPUs = 8
	warmUpSeconds = 10
)

func main() {
	gputally := flag.String("gputally", "bin/gputally", "the gputally binary, which has gputally-agent beside it")
	peer := flag.String("node-exporter", "prometheus-node-exporter", "the peer's binary")
	length := flag.Duration("time", 5*time.Minute, "how long to measure")
	flag.Parse()
	if err := run(context.Background(), *gputally, *peer, *length); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, gputally, peer string, length time.Duration) error {
	dir, err := os.MkdirTemp("", "agent")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := buildFakeDriver(ctx, dir); err != nil {
		return err
	}

	server := &process{
		name:    "server",
		program: gputally,
		args:    []string{"serve", "--no-agent", "--data", dir + "/server", "--listen"},
	}
	if err := server.start(ctx, dir); err != nil {
		return err
	}
	defer server.kill()

	// The peer comes first, since the report compares the others with it.
	subjects := []*process{
		{
			name:    "node_exporter, scraped every second",
			program: peer,
			args:    []string{"--web.listen-address"},
			scraped: true,
		},
		{
			name:    "agent, sending to a server",
			program: gputally + "-agent",
			args:    []string{"--period", "1s", "--server", server.address, "--data", dir + "/spool", "--listen"},
		},
		{
			name:    "agent, scraped every second",
			program: gputally + "-agent",
			args:    []string{"--period", "1s", "--listen"},
			scraped: true,
		},
	}
	for _, subject := range subjects {
		if err := subject.start(ctx, dir); err != nil {
			return err
		}
		defer subject.kill()
	}

	seconds := int(length.Seconds())
	if err := measure(ctx, subjects, seconds); err != nil {
		return err
	}
	report(subjects, length)
	return checkReadingsArrived(ctx, gputally, server.address, simulatedGPUs*seconds)
}

// buildFakeDriver compiles the stand-in for NVML into a folder.
func buildFakeDriver(ctx context.Context, dir string) error {
	module, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output()
	if err != nil {
		return err
	}
	headers := strings.TrimSpace(string(module)) + "/pkg/nvml"
	return exec.CommandContext(ctx, "gcc", "-shared", "-fPIC", "-I", headers,
		"-o", dir+"/libnvidia-ml.so.1", "internal/source/nvml/testdata/fake.c").Run()
}

// measure scrapes the subjects and notes their memory once a second. The warm-up, whose seconds are numbered below
// zero, does not count, and a subject may fail to answer in it.
func measure(ctx context.Context, subjects []*process, seconds int) error {
	tick := time.Tick(time.Second)
	for second := -warmUpSeconds; second < seconds; second++ {
		<-tick
		for _, subject := range subjects {
			if second == 0 {
				subject.cpuInWarmUp = subject.cpuTime()
				subject.maxResidentMiB = 0
			}
			if subject.scraped {
				if err := subject.scrape(ctx); err != nil && second >= 0 {
					return fmt.Errorf("%s: %w", subject.name, err)
				}
			}
			subject.maxResidentMiB = max(subject.maxResidentMiB, subject.memoryMiB("VmRSS"))
		}
	}
	return nil
}

func report(subjects []*process, length time.Duration) {
	percentOfCore := func(p *process) float64 {
		return 100 * float64(p.cpuTime()-p.cpuInWarmUp) / float64(length)
	}
	peer := subjects[0]
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\t% of a core\tratio\tmost MiB\tratio\tof which its own\tpeak with the start")
	for _, subject := range subjects {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.1f\t%.2f\t%.1f\t%.1f\n",
			subject.name,
			percentOfCore(subject),
			percentOfCore(subject)/percentOfCore(peer),
			subject.maxResidentMiB,
			subject.maxResidentMiB/peer.maxResidentMiB,
			subject.memoryMiB("RssAnon"),
			subject.memoryMiB("VmHWM"),
		)
	}
	_ = table.Flush() // There is nowhere else to report a failure to print.
}

// checkReadingsArrived makes sure that the agent did its work, because one that does nothing would be cheap too.
func checkReadingsArrived(ctx context.Context, gputally, server string, wantRows int) error {
	answer, err := exec.CommandContext(ctx, gputally,
		"query", "--server", server, "--format", "csv", "SELECT count(*) FROM gpu_readings").Output()
	if err != nil {
		return err
	}
	_, afterHeader, _ := strings.Cut(string(answer), "\n")
	rows, err := strconv.Atoi(strings.TrimSpace(afterHeader))
	if err != nil {
		return err
	}
	if rows < wantRows {
		return fmt.Errorf("the server got only %d rows", rows)
	}
	return nil
}
