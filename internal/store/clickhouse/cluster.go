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

// cluster is the connections to every host.
type cluster struct {
	*address
	all    []*host
	shards [][]*host // the replicas of each
	// current is set if all hosts have DateTime64, Bool and skipping indexes.
	current bool
	// switchedOff are those of unwanted that all hosts have.
	switchedOff []string
	// coordinator counts up to choose the host that gathers the shards' answers.
	coordinator atomic.Uint32
}

type host struct {
	address       string
	shard         int
	owner, reader driver.Conn
	// syncs is set if its tables can sync what they write.
	syncs bool
}

const (
	firstCurrentVersion = 24
	maxConnections      = 32
)

// connect checks that the hosts are the whole cluster, and creates the database.
func connect(ctx context.Context, a *address) (_ *cluster, err error) {
	c := &cluster{address: a}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	for _, address := range a.hosts {
		h := &host{address: address}
		if h.owner, err = c.dial(h, a.owner, ""); err != nil {
			return nil, err
		}
		c.all = append(c.all, h)
	}
	if err := c.arrange(ctx); err != nil {
		return nil, err
	}
	if err := c.findUnwanted(ctx); err != nil {
		return nil, err
	}
	if err := c.findSyncing(ctx); err != nil {
		return nil, err
	}
	for _, h := range c.all {
		if err := c.enterDatabase(ctx, h); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// arrange asks each host for its shard. 18.16 cannot say which replica of that it is.
func (c *cluster) arrange(ctx context.Context) error {
	current := true
	for _, h := range c.all {
		var major uint64
		members, replicas, shard := uint64(1), uint64(1), uint32(1)
		err := c.ask(ctx, h, "SELECT toUInt64(splitByChar('.', version())[1])", &major)
		if from := " FROM system.clusters WHERE cluster = " + literal(c.cluster); err == nil && c.cluster != "" {
			if err = c.ask(ctx, h, "SELECT count(), maxIf(shard_num, is_local)"+from, &members, &shard); err == nil {
				err = c.ask(ctx, h, fmt.Sprint("SELECT count()", from, " AND shard_num = ", shard), &replicas)
			}
		}
		if err != nil {
			return err
		} else if shard == 0 {
			return fmt.Errorf("%s is not in a cluster named %q; see remote_servers in its configuration", h.address, c.cluster)
		}
		h.shard, current = int(shard)-1, current && major >= firstCurrentVersion
		for len(c.shards) <= h.shard {
			c.shards = append(c.shards, nil)
		}
		twice := slices.ContainsFunc(c.shards[h.shard], func(other *host) bool { return other.address == h.address })
		if c.shards[h.shard] = append(c.shards[h.shard], h); twice || members != uint64(len(c.all)) || uint64(len(c.shards[h.shard])) > replicas {
			return fmt.Errorf("the URL must name each of the %d hosts of the cluster %q once", members, c.cluster)
		} else if replicas > 1 && !c.replicated {
			return fmt.Errorf("the cluster %q has replicas, so the URL needs replicated=true", c.cluster)
		}
	}
	c.current = current
	return nil
}

// unwanted are settings that only later releases have. The first acknowledges rows before they
// are stored, the second answers from before a write, and in 26.7 the third loses columns of a union.
var unwanted = []string{"async_insert", "use_query_cache", "query_plan_optimize_lazy_materialization"}

func (c *cluster) findUnwanted(ctx context.Context) error {
	var everywhere []string
	for _, name := range unwanted {
		hosts := 0
		for _, h := range c.all {
			var found uint64
			if err := c.ask(ctx, h, "SELECT count() FROM system.settings WHERE name = "+literal(name), &found); err != nil {
				return err
			}
			hosts += int(found)
		}
		if hosts == len(c.all) {
			everywhere = append(everywhere, name)
		}
	}
	c.switchedOff = everywhere
	return nil
}

// enterDatabase makes ours the default, so that no bare name means another's table.
func (c *cluster) enterDatabase(ctx context.Context, h *host) error {
	var found uint64
	err := c.ask(ctx, h, "SELECT count() FROM system.databases WHERE name = "+literal(c.database), &found)
	if err == nil && found == 0 {
		err = c.exec(ctx, h, "CREATE DATABASE IF NOT EXISTS "+identifier(c.database))
	}
	if err != nil {
		return err
	}
	inside, err := c.dial(h, c.owner, c.database)
	if err != nil {
		return err
	}
	_ = h.owner.Close() // it has nothing under way
	if h.owner = inside; c.reader.user == "" {
		return nil
	}
	if h.reader, err = c.dial(h, c.reader, c.database); err != nil {
		return err
	}
	var level string
	err = c.within(ctx, h, c.timeout, func(ctx context.Context) error {
		return h.reader.QueryRow(ctx, "SELECT value FROM system.settings WHERE name = 'readonly'").Scan(&level)
	})
	if err == nil && level != "2" {
		return errors.New("the profile of sql_user needs readonly=2, which lets gputally set a query's limits")
	}
	return err
}

func (c *cluster) dial(h *host, as account, database string) (driver.Conn, error) {
	return ch.Open(&ch.Options{
		Addr: []string{h.address}, Auth: ch.Auth{Database: database, Username: as.user, Password: as.password},
		DialTimeout: c.timeout, ReadTimeout: longTime, MaxOpenConns: maxConnections, MaxIdleConns: maxConnections / 4,
		Compression: &ch.Compression{Method: ch.CompressionLZ4},
		DialContext: func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			if conn = (impatientConn{conn.(*net.TCPConn), c.timeout}); c.tls {
				name, _, _ := net.SplitHostPort(address)
				conn = tls.Client(conn, &tls.Config{ServerName: name})
			}
			return conn, nil
		},
	})
}

// impatientConn gives up on a peer that takes no more bytes. The driver does not
// watch its context while it sends a query.
type impatientConn struct {
	*net.TCPConn
	timeout time.Duration
}

func (c impatientConn) Write(data []byte) (sent int, err error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
			return sent, err
		}
		n, err := c.TCPConn.Write(piece)
		if sent += n; err != nil {
			return sent, err
		}
	}
	return sent, nil
}

func (c *cluster) close() {
	for _, h := range c.all {
		for _, pool := range []driver.Conn{h.owner, h.reader} {
			if pool != nil {
				_ = pool.Close() // all that was acknowledged is stored
			}
		}
	}
}

// onEach does work on hosts side by side, and returns the first failure.
func onEach(hosts []*host, work func(*host) error) error {
	errs := make([]error, len(hosts))
	var group sync.WaitGroup
	for i, h := range hosts {
		group.Go(func() { errs[i] = work(h) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// writers are one replica of each shard.
func (c *cluster) writers() (hosts []*host) {
	for _, replicas := range c.shards {
		hosts = append(hosts, replicas[0])
	}
	return hosts
}

// writerOf keeps a series on one shard, so that shards merge and roll up on their own.
func (c *cluster) writerOf(series uint64) *host { return c.shards[series%uint64(len(c.shards))][0] }
