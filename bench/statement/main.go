// Command statement times `gputally statement` beside DuckDB's read_csv and
// GROUP BY on the same simulated sacct dump, as whole processes taking turns.
package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	gputally = flag.String("gputally", "bin/gputally", "the binary to measure")
	duckdb   = flag.String("duckdb", "duckdb", "DuckDB's command line")
	rows     = flag.Int("rows", 1_000_000, "rows in the dump")
	runs     = flag.Int("runs", 9, "counted runs of each command, after one that warms the cache")
	keep     = flag.String("keep", "", "a folder to write the dumps to and leave them in")
)

// The peer does the least that gives the same GPU-seconds: it does not drop
// repeats, cut at the window, price, count jobs or rank waits.
const peerQuery = `SELECT Account,
	sum(ElapsedRaw * regexp_extract(AllocTRES, 'gres/gpu=(\d+)', 1)::BIGINT) AS gpu_seconds
	FROM read_csv('%s', delim = '|', header = true, quote = '') GROUP BY Account`

// plainQuery does not even count GPUs, so it is a floor rather than an answer.
const plainQuery = `SELECT Account, sum(ElapsedRaw) FROM read_csv('%s', delim = '|', header = true, quote = '') GROUP BY Account`

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir := *keep
	if dir == "" {
		var err error
		if dir, err = os.MkdirTemp("", "gputally-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	version, err := measure(*duckdb, "--version")
	if err != nil {
		return err
	}
	fmt.Printf("%d simulated rows, %d cores, medians of %d runs, DuckDB %s\n", *rows, runtime.NumCPU(), *runs, bytes.TrimSpace(version.output))
	for _, shape := range []string{"all", "narrow"} {
		whole, tenth := filepath.Join(dir, shape+".txt"), filepath.Join(dir, shape+"-tenth.txt")
		if err := errors.Join(writeDump(whole, shapes[shape], *rows), writeDump(tenth, shapes[shape], *rows/10)); err != nil {
			return err
		}
		if err := compare(shape, whole, tenth); err != nil {
			return err
		}
	}
	return nil
}

func compare(shape, whole, tenth string) error {
	statement := func(path string) []string {
		return []string{*gputally, "statement", path, "--by", "account", "--rate", "2.50", "--tz", "UTC", "--format", "csv"}
	}
	query := func(sql string) []string { return []string{*duckdb, "-csv", "-c", fmt.Sprintf(sql, whole)} }
	names := []string{"gputally", "DuckDB, GPU-seconds", "DuckDB, elapsed only", "gputally, a tenth of the rows"}
	commands := [][]string{statement(whole), query(peerQuery), query(plainQuery), statement(tenth)}
	results := make([][]usage, len(commands))
	for round := range *runs + 1 {
		for i, command := range commands {
			used, err := measure(command[0], command[1:]...)
			if err != nil {
				return err
			}
			if round > 0 {
				results[i] = append(results[i], used)
			}
		}
	}
	if err := sameAnswer(results[0][0].output, results[1][0].output); err != nil {
		return err
	}

	fmt.Printf("\n%s: %d columns; both give the same GPU-seconds for every account\n", shape, len(shapes[shape]))
	fmt.Printf("  %-30s %8s %8s %9s\n", "", "wall s", "CPU s", "peak MiB")
	for i, name := range names {
		of := func(figure func(usage) float64) float64 {
			return median(func(run int) float64 { return figure(results[i][run]) })
		}
		fmt.Printf("  %-30s %8.3f %8.3f %9.0f\n", name,
			of(func(u usage) float64 { return u.wall }), of(func(u usage) float64 { return u.cpu }), of(func(u usage) float64 { return u.peakMiB }))
	}
	for peer := 1; peer <= 2; peer++ {
		fmt.Printf("  wall time over %s: %.2f\n", names[peer], median(func(run int) float64 { return results[0][run].wall / results[peer][run].wall }))
	}
	fmt.Printf("  CPU time for ten times the rows: %.1f\n", median(func(run int) float64 { return results[0][run].cpu / results[3][run].cpu }))
	return nil
}

type usage struct {
	wall, cpu, peakMiB float64
	output             []byte
}

func measure(program string, args ...string) (usage, error) {
	command := exec.Command(program, args...) //nolint:noctx // an interrupt reaches the child too
	begun := time.Now()
	output, err := command.Output()
	wall := time.Since(begun)
	if failed := new(exec.ExitError); errors.As(err, &failed) {
		return usage{}, fmt.Errorf("%s: %w: %s", program, err, failed.Stderr)
	} else if err != nil {
		return usage{}, err
	}
	state := command.ProcessState
	used := usage{wall: wall.Seconds(), cpu: (state.UserTime() + state.SystemTime()).Seconds(), output: output}
	if resources, ok := state.SysUsage().(*syscall.Rusage); ok {
		if used.peakMiB = float64(resources.Maxrss) / 1024; runtime.GOOS == "darwin" {
			used.peakMiB /= 1024
		}
	}
	return used, nil
}

func median(figure func(run int) float64) float64 {
	figures := make([]float64, *runs)
	for run := range figures {
		figures[run] = figure(run)
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func sameAnswer(ours, theirs []byte) error {
	a, errOurs := secondsByAccount(ours)
	b, errTheirs := secondsByAccount(theirs)
	if len(a) == 0 || !maps.Equal(a, b) {
		return cmp.Or(errOurs, errTheirs, errors.New("gputally and DuckDB give different GPU-seconds"))
	}
	return nil
}

func secondsByAccount(output []byte) (map[string]string, error) {
	table, err := csv.NewReader(bytes.NewReader(output)).ReadAll()
	if err != nil || len(table) == 0 || !slices.Contains(table[0], "gpu_seconds") {
		return nil, cmp.Or(err, fmt.Errorf("unexpected output: %.100s", strings.TrimSpace(string(output))))
	}
	seconds := map[string]string{}
	for _, row := range table[1:] {
		seconds[row[0]] = row[slices.Index(table[0], "gpu_seconds")]
	}
	return seconds, nil
}
