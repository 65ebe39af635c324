//go:build integration

// Package pgtest runs a real PostgreSQL for a test.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Password is that of the role that owns each database, which is no superuser.
const Password = "pg-s3cret"

// Server listens on loopback, and on any other hosts that it was started with.
type Server struct {
	Port int

	t         testing.TB
	dir       string
	hosts     []string
	account   *syscall.Credential // PostgreSQL refuses to run as root
	process   *exec.Cmd
	databases int
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		s.t.Fatalf("%v\n%s", err, log)
	}
}

// Start runs one until the test ends.
func Start(t testing.TB, hosts ...string) *Server {
	s := &Server{t: t, hosts: append(hosts, "127.0.0.1")}
	var err error
	s.dir, err = os.MkdirTemp("", "postgres") //nolint:usetesting // another account must reach it
	s.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	if os.Getuid() == 0 {
		nobody, err := user.Lookup("nobody")
		s.must(err)
		uid, _ := strconv.Atoi(nobody.Uid)
		s.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
		s.must(os.Chown(s.dir, uid, uid))
	}
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	s.must(err)
	s.Port = free.Addr().(*net.TCPAddr).Port
	s.must(errors.Join(free.Close(), s.command("initdb", "--no-sync", "--username", "admin", "--locale", "C.UTF-8", "data").Run()))
	s.must(os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte("local all admin trust\nhost all tally all scram-sha-256\n"), 0o600))
	s.Restart()
	t.Cleanup(s.Kill)
	s.Exec("postgres", "CREATE ROLE tally LOGIN PASSWORD '"+Password+"'")
	return s
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	if installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program); len(installed) > 0 {
		program = installed[len(installed)-1]
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	s.must(err)
	s.t.Cleanup(func() { _ = log.Close() })
	command := exec.CommandContext(context.Background(), program, args...) // Kill ends it, with its children
	command.Dir, command.Stdout, command.Stderr, command.SysProcAttr = s.dir, log, log, &syscall.SysProcAttr{Credential: s.account}
	return command
}

// Restart starts it again after Kill.
func (s *Server) Restart() {
	s.process = s.command("postgres", "-D", "data", "-p", strconv.Itoa(s.Port), "-h", strings.Join(s.hosts, ","), "-k", s.dir)
	s.must(s.process.Start())
	for deadline := time.Now().Add(time.Minute); s.exec("postgres", "SELECT") != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.must(errors.New("PostgreSQL did not start"))
		}
	}
}

// Kill ends every process at once, with no checkpoint, so that the next start is a crash's recovery.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT)
		_, s.process = s.process.Wait(), nil
	}
}

// NewDatabase returns the name of an empty one.
func (s *Server) NewDatabase() string {
	s.databases++
	name := fmt.Sprint("books", s.databases)
	s.Exec("postgres", "CREATE DATABASE "+name+" OWNER tally")
	return name
}

// URL is that of a database, on the first host.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://tally:%s@%s:%d/%s", Password, s.hosts[0], s.Port, database)
}

// Exec runs SQL as the superuser.
func (s *Server) Exec(database, sql string) { s.must(s.exec(database, sql)) }

func (s *Server) exec(database, sql string) error {
	ctx := s.t.Context()
	conn, err := pgx.Connect(ctx, fmt.Sprintf("host=%s port=%d user=admin dbname=%s", s.dir, s.Port, database))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
