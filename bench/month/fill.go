package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlite"
)

const (
	// peerFile is the peer's SQLite database, which lies in the server's data directory.
	peerFile   = "holds.db"
	peerSchema = `CREATE TABLE holds
		(job INTEGER, account TEXT, node TEXT, gpus INTEGER, started INTEGER, ended INTEGER)`

	priceBook = "prices: [{rate: 3.20, cost: 2.30}, {from: 2026-09-16T00:00:00Z, rate: 2.90}]"
)

func openPeer(dir string) (*sql.DB, error) {
	return sql.Open("sqlite", filepath.Join(dir, peerFile))
}

// fill writes the simulated month to a server's data directory, and the same holds to the peer's table.
func fill(ctx context.Context, dir string, nodes, jobs int) (err error) {
	books, err := sqlite.Open(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, books.Close()) }()
	peer, err := openPeer(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, peer.Close()) }()
	if _, err := peer.ExecContext(ctx, peerSchema); err != nil {
		return err
	}

	nextID := 1
	for node := range nodes {
		name := fmt.Sprintf("sim%05d", node)
		jobsOnNode := simulateJobs(node, (jobs+node)/nodes, nextID)
		nextID += len(jobsOnNode)
		if err := saveToPeer(ctx, peer, name, jobsOnNode); err != nil {
			return err
		}
		if err := saveToBooks(ctx, books, name, jobsOnNode); err != nil {
			return err
		}
	}
	return books.SetPrices(ctx, []byte(priceBook))
}

func saveToPeer(ctx context.Context, peer *sql.DB, node string, jobs []job) error {
	rows := make([]string, len(jobs))
	for i, j := range jobs {
		rows[i] = fmt.Sprintf("(%d,'%s','%s',%d,%d,%d)", j.id, j.account(), node, j.gpus, j.From, j.To)
	}
	_, err := peer.ExecContext(ctx, "INSERT INTO holds VALUES "+strings.Join(rows, ","))
	return err
}

func saveToBooks(ctx context.Context, books store.Books, node string, jobs []job) error {
	source := store.Source{Sender: "bench", Received: fleet.At(time.Now())}
	if _, err := books.Append(ctx, slices.Values(eventsOf(node, jobs)), source, nil); err != nil {
		return err
	}
	return books.SaveActivity(ctx, activityOf(node, jobs), nil)
}
