package clickhouse

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// cluster holds the connections to every host.
type cluster struct {
	*address
	all []*host
	// shards has the replicas of each shard.
	shards [][]*host
	// isModern is set if all hosts are new enough to have DateTime64, Bool and data-skipping indexes.
	isModern bool
	// disabledSettings are those of harmfulSettings that all hosts have.
	disabledSettings []string
	// coordinatorTurn picks the replica of the first shard that runs queries of all shards. It moves on when
	// that replica is unavailable.
	coordinatorTurn atomic.Uint32
}

type host struct {
	address string
	// shard counts from 0, where ClickHouse counts from 1.
	shard int
	// reader is nil unless the URL names a user for users' SQL.
	owner, reader driver.Conn
	// canSync is set if its tables can be made to sync what they write.
	canSync bool
}

const (
	firstModernVersion = 24
	maxConnections     = 32
)

// connect checks that the address names the whole cluster, and creates the database.
func connect(ctx context.Context, a *address) (*cluster, error) {
	c := &cluster{address: a}
	if err := c.setUp(ctx); err != nil {
		c.disconnect()
		return nil, err
	}
	return c, nil
}

func (c *cluster) setUp(ctx context.Context) error {
	for _, address := range c.hosts {
		owner, err := c.dial(address, c.owner, "")
		if err != nil {
			return err
		}
		c.all = append(c.all, &host{address: address, owner: owner})
	}
	if err := c.findShards(ctx); err != nil {
		return err
	}
	if err := c.findHarmfulSettings(ctx); err != nil {
		return err
	}
	if err := c.findSyncing(ctx); err != nil {
		return err
	}
	for _, h := range c.all {
		if err := c.useDatabase(ctx, h); err != nil {
			return err
		}
		if err := c.connectReader(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// membership is what a host says about itself and its cluster.
type membership struct {
	majorVersion uint64
	// shard counts from 1. It is 0 if the host is not in the cluster.
	shard uint32
	// hosts counts those of the whole cluster, and replicas those of the host's shard.
	hosts, replicas uint64
}

func (c *cluster) membershipOf(ctx context.Context, h *host) (membership, error) {
	m := membership{shard: 1, hosts: 1, replicas: 1}
	err := c.queryRow(ctx, h, "SELECT toUInt64(splitByChar('.', version())[1])", &m.majorVersion)
	if err != nil || c.clusterName == "" {
		return m, err
	}
	fromCluster := " FROM system.clusters WHERE cluster = " + literal(c.clusterName)
	err = c.queryRow(ctx, h, "SELECT count(), maxIf(shard_num, is_local)"+fromCluster, &m.hosts, &m.shard)
	if err != nil {
		return m, err
	}
	m.replicas, err = c.count(ctx, h, fmt.Sprint(fromCluster, " AND shard_num = ", m.shard))
	return m, err
}

// findShards asks each host for its shard. ClickHouse 18.16 cannot say which replica of it the host is, so
// replicas keep the order of the URL.
func (c *cluster) findShards(ctx context.Context) error {
	c.isModern = true
	for _, h := range c.all {
		m, err := c.membershipOf(ctx, h)
		if err != nil {
			return err
		}
		if err := c.addToShard(h, m); err != nil {
			return err
		}
		if m.majorVersion < firstModernVersion {
			c.isModern = false
		}
	}
	return nil
}

func (c *cluster) addToShard(h *host, m membership) error {
	if m.shard == 0 {
		return fmt.Errorf("%s is not in a cluster named %q; see remote_servers in its configuration",
			h.address, c.clusterName)
	}
	h.shard = int(m.shard) - 1
	for len(c.shards) <= h.shard {
		c.shards = append(c.shards, nil)
	}
	isRepeated := slices.ContainsFunc(c.shards[h.shard], func(other *host) bool { return other.address == h.address })
	c.shards[h.shard] = append(c.shards[h.shard], h)

	if isRepeated || uint64(len(c.all)) != m.hosts || uint64(len(c.shards[h.shard])) > m.replicas {
		return fmt.Errorf("the URL must name each of the %d hosts of the cluster %q once", m.hosts, c.clusterName)
	}
	if m.replicas > 1 && !c.replicated {
		return fmt.Errorf("the cluster %q has replicas, so the URL needs replicated=true", c.clusterName)
	}
	return nil
}

// harmfulSettings are turned off in every statement. Older releases lack them, and refuse to hear of them.
var harmfulSettings = []string{
	"async_insert",    // This acknowledges rows before they are stored.
	"use_query_cache", // This can answer from before a write.
	"query_plan_optimize_lazy_materialization", // In 26.7, this loses columns of a union.
}

func (c *cluster) findHarmfulSettings(ctx context.Context) error {
	var onAllHosts []string
	for _, name := range harmfulSettings {
		var hosts uint64
		for _, h := range c.all {
			found, err := c.count(ctx, h, " FROM system.settings WHERE name = "+literal(name))
			if err != nil {
				return err
			}
			hosts += found
		}
		if hosts == uint64(len(c.all)) {
			onAllHosts = append(onAllHosts, name)
		}
	}
	c.disabledSettings = onAllHosts
	return nil
}

// useDatabase creates our database on a host, and reconnects with that as the default. A table name without
// a database can then never mean somebody else's table.
func (c *cluster) useDatabase(ctx context.Context, h *host) error {
	found, err := c.count(ctx, h, " FROM system.databases WHERE name = "+literal(c.database))
	if err != nil {
		return err
	}
	if found == 0 {
		if err := c.exec(ctx, h, "CREATE DATABASE IF NOT EXISTS "+identifier(c.database)); err != nil {
			return err
		}
	}
	inDatabase, err := c.dial(h.address, c.owner, c.database)
	if err != nil {
		return err
	}
	_ = h.owner.Close() // It has no statement running.
	h.owner = inDatabase
	return nil
}

// connectReader connects as the user for users' SQL, if the URL names one.
func (c *cluster) connectReader(ctx context.Context, h *host) error {
	if c.reader.user == "" {
		return nil
	}
	reader, err := c.dial(h.address, c.reader, c.database)
	if err != nil {
		return err
	}
	h.reader = reader
	var readonly string
	err = c.withTimeLimit(ctx, h, c.timeout, func(ctx context.Context) error {
		return reader.QueryRow(ctx, "SELECT value FROM system.settings WHERE name = 'readonly'").Scan(&readonly)
	})
	if err != nil {
		return err
	}
	if readonly != "2" {
		return errors.New("the profile of sql_user needs readonly=2, which lets gputally set a query's limits")
	}
	return nil
}

// dial returns a pool of connections to one host.
func (c *cluster) dial(address string, as account, database string) (driver.Conn, error) {
	return ch.Open(&ch.Options{
		Addr:         []string{address},
		Auth:         ch.Auth{Database: database, Username: as.user, Password: as.password},
		DialContext:  c.dialSocket,
		DialTimeout:  c.timeout,
		ReadTimeout:  longTimeLimit,
		MaxOpenConns: maxConnections,
		MaxIdleConns: maxConnections / 4,
		Compression:  &ch.Compression{Method: ch.CompressionLZ4},
	})
}

func (c *cluster) dialSocket(ctx context.Context, address string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := writeTimeoutConn{TCPConn: socket.(*net.TCPConn), timeout: c.timeout}
	if !c.tls {
		return conn, nil
	}
	name, _, _ := net.SplitHostPort(address)
	return tls.Client(conn, &tls.Config{ServerName: name}), nil
}

// writeTimeoutConn gives up on a peer that takes no more bytes. The driver does not watch its context while
// it sends a query.
type writeTimeoutConn struct {
	*net.TCPConn
	timeout time.Duration
}

func (c writeTimeoutConn) Write(data []byte) (int, error) {
	const bytesPerDeadline = 1 << 20
	sent := 0
	for chunk := range slices.Chunk(data, bytesPerDeadline) {
		if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
			return sent, err
		}
		n, err := c.TCPConn.Write(chunk)
		sent += n
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

func (c *cluster) disconnect() {
	for _, h := range c.all {
		for _, pool := range []driver.Conn{h.owner, h.reader} {
			if pool != nil {
				_ = pool.Close() // All that was acknowledged is stored already.
			}
		}
	}
}

// onEach runs work for some hosts at the same time, and returns the error of the first that failed.
func onEach(hosts []*host, work func(*host) error) error { return cmp.Or(errorsOnEach(hosts, work)...) }

// errorsOnEach is like onEach, but returns the outcome for each host.
func errorsOnEach(hosts []*host, work func(*host) error) []error {
	errs := make([]error, len(hosts))
	var group sync.WaitGroup
	for i, h := range hosts {
		group.Go(func() { errs[i] = work(h) })
	}
	group.Wait()
	return errs
}

// writers returns the replica of each shard that is written to.
func (c *cluster) writers() []*host {
	var hosts []*host
	for _, replicas := range c.shards {
		hosts = append(hosts, replicas[0])
	}
	return hosts
}

// writerOf returns the host that a series is written to, given its digest.
func (c *cluster) writerOf(series uint64) *host { return c.shards[series%uint64(len(c.shards))][0] }

// coordinator returns the host that runs queries of all shards, for a value of coordinatorTurn.
func (c *cluster) coordinator(turn uint32) *host { return c.shards[0][int(turn)%len(c.shards[0])] }
