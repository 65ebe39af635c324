//go:build integration

// Package pgtest runs a real PostgreSQL server for a test.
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

// Password belongs to the role that owns each database. That role is not a superuser.
const Password = "pg-s3cret"

// accessRules let the superuser in through the Unix socket, and the owner over TCP with its password.
const accessRules = "local all admin trust\nhost all tally all scram-sha-256\n"

// Server listens on loopback, and on any other hosts that it was started with.
type Server struct {
	Port int

	t     testing.TB
	dir   string
	hosts []string
	// account is set if the test runs as root, which PostgreSQL refuses to do.
	account   *syscall.Credential
	process   *exec.Cmd
	databases int
}

// Start runs a server until the test ends.
func Start(t testing.TB, hosts ...string) *Server {
	s := &Server{t: t, hosts: append(hosts, "127.0.0.1")}
	s.makeDir()
	s.choosePort()
	s.must(s.command("initdb", "--no-sync", "--username", "admin", "--locale", "C.UTF-8", "data").Run())
	s.must(os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte(accessRules), 0o600))
	s.Restart()
	t.Cleanup(s.Kill)
	s.Exec("postgres", "CREATE ROLE tally LOGIN PASSWORD '"+Password+"'")
	return s
}

// must ends the test on an error, and shows the server's log.
func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		s.t.Fatalf("%v\n%s", err, log)
	}
}

// makeDir creates the server's folder, and chooses the account that owns it.
func (s *Server) makeDir() {
	dir, err := os.MkdirTemp("", "postgres") // Another account must be able to reach it.
	s.must(err)
	s.dir = dir
	s.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if os.Getuid() != 0 {
		return
	}
	nobody, err := user.Lookup("nobody")
	s.must(err)
	uid, err := strconv.Atoi(nobody.Uid)
	s.must(err)
	s.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	s.must(os.Chown(dir, uid, uid))
}

func (s *Server) choosePort() {
	listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", "127.0.0.1:0")
	s.must(err)
	s.Port = listener.Addr().(*net.TCPAddr).Port
	s.must(listener.Close())
}

// command prepares one of PostgreSQL's programs, which Debian keeps outside the PATH.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
	if len(installed) > 0 {
		program = installed[len(installed)-1]
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	s.must(err)
	s.t.Cleanup(func() { _ = log.Close() })

	command := exec.CommandContext(context.Background(), program, args...) // Kill ends it, with its children.
	command.Dir = s.dir
	command.Stdout = log
	command.Stderr = log
	command.SysProcAttr = &syscall.SysProcAttr{Credential: s.account}
	return command
}

// Restart starts the server again after Kill, and waits until it answers.
func (s *Server) Restart() {
	s.process = s.command("postgres",
		"-D", "data", "-p", strconv.Itoa(s.Port), "-h", strings.Join(s.hosts, ","), "-k", s.dir)
	s.must(s.process.Start())
	deadline := time.Now().Add(time.Minute)
	for s.exec("postgres", "SELECT") != nil {
		if time.Now().After(deadline) {
			s.must(errors.New("PostgreSQL did not start"))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Kill ends all of the server's processes with no checkpoint, so the next start recovers as from a crash.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	_ = s.process.Process.Signal(syscall.SIGQUIT)
	_ = s.process.Wait()
	s.process = nil
}

// NewDatabase creates an empty database, and returns its name.
func (s *Server) NewDatabase() string {
	s.databases++
	name := fmt.Sprint("books", s.databases)
	s.Exec("postgres", "CREATE DATABASE "+name+" OWNER tally")
	return name
}

// URL returns the address of a database on the server's first host.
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
