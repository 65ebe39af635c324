package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/client"
)

// trial times a running server and its peers.
type trial struct {
	api       *client.Client
	peer      *sql.DB
	serverPID int

	// statement is the server's latest answer, and peerSeconds is SQLite's: the GPU-seconds of each account.
	statement   ledger.Statement
	peerSeconds map[string]string
}

// measure prints all the figures. The time to the first statement is counted from serverStarted.
func (t *trial) measure(ctx context.Context, serverStarted time.Time) error {
	if err := t.fetchStatement(ctx); err != nil {
		return err
	}
	total := t.statement.Total
	fmt.Printf("first statement %.0f s after the start: %d jobs, %s%% covered, %s GPU-seconds idle\n",
		time.Since(serverStarted).Seconds(), total.Jobs, *total.Coverage, total.Split.Idle)

	if err := t.measureBesideSQLite(ctx); err != nil {
		return err
	}
	if err := t.measureFindings(ctx); err != nil {
		return err
	}
	return t.measureBesideDuckDB(ctx)
}

func (t *trial) measureBesideSQLite(ctx context.Context) error {
	if err := t.compare(ctx, "GROUP BY in SQLite", t.groupInSQLite); err != nil {
		return err
	}
	for _, line := range t.statement.Lines {
		account := *line.Key[ledger.Account]
		if t.peerSeconds[account] != line.GPUSeconds {
			return fmt.Errorf("%s has %s GPU-seconds, and %s by the peer",
				account, line.GPUSeconds, t.peerSeconds[account])
		}
	}
	peak, err := peakMiB(t.serverPID)
	if err != nil {
		return err
	}
	fmt.Printf("peak memory %d MiB\n", peak)
	return nil
}

func (t *trial) measureFindings(ctx context.Context) error {
	var found findings.FindingList
	took, err := secondsOf(ctx, func(ctx context.Context) error {
		return t.api.Get(ctx, "/api/v1/findings", url.Values{"month": {monthName}}, &found)
	})
	if err != nil {
		return err
	}
	peak, err := peakMiB(t.serverPID)
	if err != nil {
		return err
	}
	fmt.Printf("%d findings in %.1f s; peak memory %d MiB\n", found.FindingCount, took, peak)
	return nil
}

func (t *trial) measureBesideDuckDB(ctx context.Context) error {
	// The first query makes the server build the table, so it is timed apart from the others.
	took, err := secondsOf(ctx, t.groupInDuckDB)
	if err != nil {
		return err
	}
	fmt.Printf("the table of holds is made in %.0f s\n", took)
	return t.compare(ctx, "GROUP BY in DuckDB", t.groupInDuckDB)
}

// compare times the statement and a peer's query in turns, and prints the medians.
func (t *trial) compare(ctx context.Context, peerName string, peerQuery func(context.Context) error) error {
	const rounds = 9
	var ours, theirs, ratios []float64
	for range rounds {
		ourSeconds, err := secondsOf(ctx, t.fetchStatement)
		if err != nil {
			return err
		}
		theirSeconds, err := secondsOf(ctx, peerQuery)
		if err != nil {
			return err
		}
		ours = append(ours, ourSeconds)
		theirs = append(theirs, theirSeconds)
		ratios = append(ratios, ourSeconds/theirSeconds)
	}
	fmt.Printf("statement %.2f s, %s %.2f s: ratio %.2f\n", median(ours), peerName, median(theirs), median(ratios))
	return nil
}

func (t *trial) fetchStatement(ctx context.Context) error {
	return t.api.Get(ctx, "/api/v1/statement", url.Values{"month": {monthName}}, &t.statement)
}

func (t *trial) groupInSQLite(ctx context.Context) error {
	const query = "SELECT account, sum(gpus * (ended - started)) / 1000 FROM holds GROUP BY account"
	rows, err := t.peer.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	t.peerSeconds = map[string]string{}
	for rows.Next() {
		var account, seconds string
		if err := rows.Scan(&account, &seconds); err != nil {
			return err
		}
		t.peerSeconds[account] = seconds
	}
	return rows.Err()
}

// groupInDuckDB uses the DuckDB that is built into the server.
func (t *trial) groupInDuckDB(ctx context.Context) error {
	request := map[string]string{"sql": "SELECT account, sum(gpu_seconds) FROM holds GROUP BY account"}
	var answer any // It is decoded although nothing reads it, because the statement's time includes decoding too.
	return t.api.Post(ctx, "/api/v1/sql", nil, request, &answer)
}

// secondsOf returns how long some work takes.
func secondsOf(ctx context.Context, work func(context.Context) error) (float64, error) {
	began := time.Now()
	err := work(ctx)
	return time.Since(began).Seconds(), err
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// peakMiB returns the most memory that a process has had resident.
func peakMiB(pid int) (int, error) {
	path := fmt.Sprintf("/proc/%d/status", pid)
	status, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0, fmt.Errorf("%s has no VmHWM", path)
	}
	kib, err := strconv.Atoi(string(match[1]))
	return kib / 1024, err
}
