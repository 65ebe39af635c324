package chtest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"github.com/gputally/gputally/internal/store/clickhouse/sqlguard"
)

// Current puts the current engine behind a port, so that the store and the whole server run on it unchanged.
// The library cannot listen, so Current speaks the native protocol for it. It has one shard, accepts any
// user, and cannot cancel a statement.
type Current struct {
	*library
	address, dir string
}

// StartCurrent runs the engine until the test ends. A process can have only one at a time.
func StartCurrent(t testing.TB) *Current {
	t.Helper()
	dir := t.TempDir()
	c := &Current{library: loadLibrary(t, dir), dir: dir}
	keepAlive, err := c.openSession()
	must(t, err)
	listener := listen(t)
	c.address = listener.Addr().String()

	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { c.serve(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
		keepAlive.close()
	})
	return c
}

// URL returns the address of a new, empty database each time.
func (c *Current) URL() string {
	return fmt.Sprintf("clickhouse://%s/%s?cluster=tally&timeout=1m", c.address, newDatabaseName())
}

// serve answers one client until it disconnects.
func (c *Current) serve(conn net.Conn) {
	defer conn.Close()
	w := newWire(conn)
	database := w.handshake()
	for w.err == nil {
		switch w.readNumber() {
		case proto.ClientPing:
			w.send(proto.ServerPong)
		case proto.ClientQuery:
			if err := c.answer(w, database, w.readRequest()); err != nil {
				w.sendException(err)
			} else {
				w.send(proto.ServerEndOfStream)
			}
		default:
			return
		}
	}
}

var (
	insertStatement = regexp.MustCompile(`(?s)^INSERT INTO (\w+) \(([^)]*)\) FORMAT Native$`)
	selectStatement = regexp.MustCompile(`(?i)^[\s(]*(SELECT|WITH)\b`)
)

// answer runs a request in a session of its own.
func (c *Current) answer(w *wire, database string, r request) error {
	s, err := c.openSession()
	if err != nil {
		return err
	}
	defer s.close()
	if err := c.prepareSession(s, database, r); err != nil {
		return err
	}

	insert := insertStatement.FindStringSubmatch(r.sql)
	switch {
	case insert != nil:
		return c.answerInsert(w, s, insert[1], insert[2])
	case selectStatement.MatchString(r.sql):
		return answerSelect(w, s, r.sql)
	default:
		return s.exec(r.sql)
	}
}

func (c *Current) prepareSession(s *session, database string, r request) error {
	if database != "" {
		if err := s.exec("USE " + sqlguard.Identifier(database)); err != nil {
			return err
		}
	}
	for name, block := range r.tables {
		if err := c.execWithRows(s, "CREATE TEMPORARY TABLE "+name+" ENGINE = Memory AS", block); err != nil {
			return err
		}
	}
	// session.describe needs the first setting, and the request's own may make the session read-only.
	settings := append([]string{"print_pretty_type_names = 0"}, r.settings...)
	return s.exec("SET " + strings.Join(settings, ", "))
}

// answerSelect sends a block that has only the columns, and then the blocks with the rows.
func answerSelect(w *wire, s *session, sql string) error {
	blocks, err := s.selectBlocks(sql)
	if err != nil {
		return err
	}
	var header *proto.Block
	if len(blocks) == 0 {
		header, err = s.describe(sql) // With no rows, the Native format leaves out the columns too.
	} else {
		header, err = withoutRows(blocks[0])
	}
	if err != nil {
		return err
	}
	w.sendBlocks(header)
	w.sendBlocks(blocks...)
	return nil
}

// answerInsert tells the client the columns' types, and stores the blocks that it then sends. It reads them
// all even after an error, so that the connection can be used again.
func (c *Current) answerInsert(w *wire, s *session, table, columns string) error {
	header, err := s.describe("SELECT " + columns + " FROM " + table)
	if err != nil {
		return err
	}
	w.sendBlocks(header)
	var errs []error
	for _, block := range w.readBlocks() {
		errs = append(errs, c.execWithRows(s, "INSERT INTO "+table+" ("+columns+")", block))
	}
	return errors.Join(errs...)
}

// execWithRows completes a statement with a SELECT of a block's rows, which it passes in a file.
func (c *Current) execWithRows(s *session, statement string, block *proto.Block) error {
	native, err := encodeBlock(block, fileRevision)
	if err != nil {
		return err
	}
	path := filepath.Join(c.dir, rand.Text()+".native")
	if err := os.WriteFile(path, native, 0o600); err != nil {
		return err
	}
	defer os.Remove(path)
	return s.exec(statement + " SELECT * FROM file(" + sqlguard.Literal(path) + ", Native)")
}
