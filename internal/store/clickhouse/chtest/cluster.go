// Package chtest runs ClickHouse for tests, in two ways. Start runs a cluster of the clickhouse-server that
// is installed, which on Debian is the old 18.16. StartCurrent runs a current release, from the chdb library.
package chtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Every cluster has these accounts. The reader's profile has readonly=2.
const (
	User           = "tally"
	Password       = "owner-secret"
	Reader         = "reader"
	ReaderPassword = "reader-secret"
)

// Options configure a cluster.
type Options struct {
	// Shards is 2 unless it is set.
	Shards int
	// Replicas is the number of servers for each shard. If it is more than 1, ZooKeeper must be set.
	Replicas int
	// ZooKeeper is the address of one, such as from StartZooKeeper.
	ZooKeeper string
	// AnyAddress listens beyond loopback, for a test that has a network namespace of its own.
	AnyAddress bool
}

// Cluster is some servers on loopback, which run until the test ends. A server is named by its index.
type Cluster struct {
	// Addresses are those of the native protocol, shard by shard.
	Addresses []string

	t         testing.TB
	options   Options
	dirs      []string
	processes []*exec.Cmd
}

// Start starts two shards.
func Start(t testing.TB) *Cluster { return StartWith(t, Options{}) }

// StartWith starts a cluster. If ClickHouse is not installed it skips the test, except in CI.
func StartWith(t testing.TB, options Options) *Cluster {
	t.Helper()
	if _, err := exec.LookPath("clickhouse-server"); err != nil {
		skipOutsideCI(t, "clickhouse-server is not installed")
	}
	options.Shards = cmp.Or(options.Shards, 2)
	options.Replicas = max(options.Replicas, 1)
	servers := options.Shards * options.Replicas
	addresses := FreeAddresses(t, 2*servers)
	c := &Cluster{
		Addresses: addresses[:servers],
		t:         t,
		options:   options,
		processes: make([]*exec.Cmd, servers),
	}
	for server, replicationAddress := range addresses[servers:] {
		c.dirs = append(c.dirs, t.TempDir())
		writeFile(t, c.path(server, "config.xml"), c.config(server, replicationAddress))
		writeFile(t, c.path(server, "users.xml"), usersConfig)
	}

	t.Cleanup(func() {
		for server := range servers {
			c.Kill(server)
		}
	})
	for server := range servers {
		c.launch(server)
	}
	for server := range servers {
		c.awaitReady(server)
	}
	return c
}

func skipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

// waitUntil polls another process for up to a minute, and reports whether it became ready.
func waitUntil(isReady func() bool) bool {
	deadline := time.Now().Add(time.Minute)
	for !isReady() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(50 * time.Millisecond)
	}
	return true
}

// FreeAddresses returns loopback addresses, each with a different port that nothing listens on.
func FreeAddresses(t testing.TB, count int) []string {
	var addresses []string
	for range count {
		listener := listen(t)
		defer listener.Close() // All stay open until the end, so that no port comes twice.
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

func listen(t testing.TB) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

// URL returns the address of a new, empty database each time.
func (c *Cluster) URL() string { return c.URLThrough(c.Addresses...) }

// URLThrough is like URL, with other addresses that lead to the servers.
func (c *Cluster) URLThrough(addresses ...string) string {
	return fmt.Sprintf("clickhouse://%s:%s@%s/%s?cluster=tally&replicated=%t",
		User, Password, strings.Join(addresses, ","), newDatabaseName(), c.options.ZooKeeper != "")
}

func newDatabaseName() string { return "test_" + strings.ToLower(rand.Text()[:10]) }

// Kill ends a server as a crash would.
func (c *Cluster) Kill(server int) {
	process := c.processes[server]
	if process == nil {
		return
	}
	_ = process.Process.Kill() // It may have ended already.
	_ = process.Wait()
	c.processes[server] = nil
}

// Restart starts a server again with its data, and waits until it listens.
func (c *Cluster) Restart(server int) {
	c.t.Helper()
	c.Kill(server)
	c.launch(server)
	c.awaitReady(server)
}

// Signal sends a signal to a server. SIGSTOP makes it as silent as a cut cable would.
func (c *Cluster) Signal(server int, signal os.Signal) {
	if err := c.processes[server].Process.Signal(signal); err != nil {
		c.t.Error(err)
	}
}

// Data returns the folder in which a server keeps its tables.
func (c *Cluster) Data(server int) string { return c.path(server, "data") }

func (c *Cluster) path(server int, name string) string { return filepath.Join(c.dirs[server], name) }

// Wipe kills a server and deletes its data.
func (c *Cluster) Wipe(server int) {
	c.Kill(server)
	if err := os.RemoveAll(c.Data(server)); err != nil {
		c.t.Error(err)
	}
}

func (c *Cluster) launch(server int) {
	log, err := os.Create(c.path(server, "log"))
	must(c.t, err)
	defer log.Close()
	//nolint:noctx // The server must outlast the test's context, because clean-ups still use it.
	process := exec.Command("clickhouse-server", "--config-file="+c.path(server, "config.xml"))
	process.Dir = c.dirs[server]
	process.Stdout = log
	process.Stderr = log
	must(c.t, process.Start())
	c.processes[server] = process
}

func (c *Cluster) awaitReady(server int) {
	var log []byte
	isReady := func() bool {
		log, _ = os.ReadFile(c.path(server, "log"))
		return strings.Contains(string(log), "Ready for connections")
	}
	if !waitUntil(isReady) {
		c.t.Fatalf("ClickHouse did not start:\n%s", log)
	}
}
