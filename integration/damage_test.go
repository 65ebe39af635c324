//go:build integration

package integration

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/testkit/damagetest"
)

// questions are asked of a server with damaged files, each with what it then answers.
var questions = map[string]string{
	"/api/v1/statement?month=2026-11&by=account,job": "",
	"/api/v1/invoices?month=2026-11":                 "",
	"/api/v1/sql":                                    `{"sql": "SELECT count(*), sum(number), max(noise), (SELECT sum(samples) FROM t0_hourly) FROM t0"}`,
}

// answersFrom returns the answers that a server gives from a directory. It leaves out errors, and has none if it does not start.
func answersFrom(t *testing.T, data string) map[string]string {
	var said transcript
	port, ended := freePort(t), make(chan struct{})
	server := exec.CommandContext(t.Context(), binary, "serve", "--no-agent", "--tz", "UTC", "--data", data, "--listen", "127.0.0.1:"+port)
	server.Stderr = &said
	check(t, server.Start())
	go func() {
		_ = server.Wait()
		close(ended)
	}()
	for waiting := true; waiting; {
		select {
		case <-ended:
			waiting = false
		case <-time.After(5 * time.Millisecond):
			waiting = !strings.Contains(said.String(), " is serving ")
		}
	}

	answers := map[string]string{}
	for route, body := range questions {
		if status, answer := request(t, "http://127.0.0.1:"+port+route, body); status == http.StatusOK {
			answers[route], _, _ = strings.Cut(answer, `"elapsed`)
		}
	}
	_ = server.Process.Kill()
	if <-ended; hasAny(said.String(), "panic", "goroutine ") {
		t.Errorf("%.3000s", &said)
	}
	return answers
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(t.TempDir(), "data")
	output(t, "", "cp", "-a", dir, to)
	return to
}

func TestDamagedFilesGiveTheRightAnswerOrAnError(t *testing.T) {
	t.Parallel()
	killed := t.TempDir()
	server, url := serve(t, "--no-agent", "--data", killed)
	output(t, "prices: [{rate: 2}]", binary, "import", "-", "--server", url)
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url)
	output(t, "", binary, "close", "2026-11", "--force", "--server", url)
	write(t, url, numbered(0, 0))
	output(t, "", binary, "tables", "compact", "--server", url)
	write(t, url, numbered(0, 1)) // which stays in the journal
	check(t, server.Process.Kill())
	_ = server.Wait()
	stopped := copyOf(t, killed)
	server, _ = serve(t, "--no-agent", "--data", stopped)
	stop(t, server)

	want, random := answersFrom(t, copyOf(t, stopped)), rand.New(rand.NewPCG(16, 5))
	if len(want) != len(questions) {
		t.Fatal("the whole directory does not answer:", want)
	}
	for state, dir := range map[string]string{"killed": killed, "stopped": stopped} {
		check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err != nil || entry.IsDir() || info.Size() == 0 {
				return err
			}
			const trials = 8
			errors := 0
			for range trials {
				data := copyOf(t, dir)
				how, _ := damagetest.Damage(t, random, filepath.Join(data, name))
				answers := answersFrom(t, data)
				for route, got := range answers {
					if got != want[route] {
						t.Errorf("%s, %s with %s, %s:\n got %.600s\nwant %.600s", state, name, how, route, got, want[route])
					}
				}
				if len(answers) < len(want) {
					errors++
				}
			}
			t.Logf("%s, %s: %d errors in %d trials", state, name, errors, trials)
			return nil
		}))
	}
}

func TestAKilledRestoreIsRefusedAndCanStartAgain(t *testing.T) {
	t.Parallel()
	whole, err := os.ReadFile("testdata/backup1.tar.gz")
	check(t, err)
	data := filepath.Join(t.TempDir(), "data")
	restore := exec.CommandContext(t.Context(), binary, "restore", "-", "--data", data)
	in, err := restore.StdinPipe()
	check(t, err)
	check(t, restore.Start())
	_, err = in.Write(whole[:len(whole)-100])
	check(t, err)
	eventually(t, "the restore to begin", func() bool {
		begun, _ := filepath.Glob(filepath.Join(data, "*", "*"))
		return len(begun) > 0
	})
	check(t, restore.Process.Kill())
	_ = restore.Wait()

	wantFailure(t, "a restore into it did not finish", "serve", "--data", data, "--listen", "127.0.0.1:0")
	wantText(t, output(t, "", binary, "restore", "testdata/backup1.tar.gz", "--data", data), "2026-11 is as it was closed")
	_, url := serve(t, "--no-agent", "--data", data)
	wantText(t, output(t, "", binary, "verify", "--server", url), "2026-11 is as it was closed")
}

func TestAKilledBackupLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	data, out := t.TempDir(), t.TempDir()
	server, url := serve(t, "--no-agent", "--data", data)
	for number := range 20 {
		upload(t, url, strings.NewReader(batch(number)))
	}
	stop(t, server)
	listing := func() string { return output(t, "", "find", data, out, "-type", "f", "-not", "-name", "*.db-*") }
	before := listing()

	// Its output is a pipe that nobody reads, so it stops with the snapshot taken.
	backup := exec.CommandContext(t.Context(), binary, "backup", "-", "--data", data)
	written, err := backup.StdoutPipe()
	check(t, err)
	check(t, backup.Start())
	_, err = io.ReadFull(written, make([]byte, 1))
	check(t, err)
	check(t, backup.Process.Kill())
	_ = backup.Wait()
	if listing() == before {
		t.Fatal("the backup was over before it was killed, so this shows nothing")
	}
	for wait := range 10 {
		backup = start(t, nil, binary, "backup", filepath.Join(out, "backup.tar.gz"), "--data", data)
		time.Sleep(time.Duration(wait) * 20 * time.Millisecond)
		_ = backup.Process.Kill()
		_ = backup.Wait()
		_ = os.Remove(filepath.Join(out, "backup.tar.gz")) // it may have finished
	}

	server, _ = serve(t, "--no-agent", "--data", data)
	stop(t, server)
	if after := listing(); after != before {
		t.Errorf("there are\n%sand there were\n%s", after, before)
	}
}

func TestAnImportThatFillsTheDiskGivesItBack(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=48m"))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	_, url := serve(t, "--no-agent", "--data", filepath.Join(disk, "data"))

	status, answer := request(t, url+"/api/v1/import", "id,account,start,duration,gpus\n"+repeated(300_000, "%d,a,2026-11-01,60,1\n"))
	if status != http.StatusServiceUnavailable || !strings.Contains(answer, "the disk is full") {
		t.Fatalf("%d %.500s", status, answer)
	}
	eventually(t, "the room to come back", func() bool {
		var space syscall.Statfs_t
		check(t, syscall.Statfs(disk, &space))
		return space.Bavail > space.Blocks*9/10
	})
	write(t, url, numbered(0, 0))
	if !upload(t, url, strings.NewReader(batch(1))) || statement(t, "--server", url).Total.Jobs != batchSize {
		t.Error("the books do not have just the second file")
	}
}

func TestAVerdictHasEveryStepAfterAKill(t *testing.T) {
	t.Parallel()
	for _, program := range []string{binary, binary + "-static"} {
		data, began := t.TempDir(), time.Now().Add(-time.Minute).UnixMilli()
		server, url := serveWith(t, program, "--no-agent", "--data", data)
		for step := range 60 {
			line := fmt.Sprintf(`{"run": "r", "world": 2, "rank": %%d, "step": %d, "ts_ms": %d, "step_ms": 1000, "wait_ms": 1}`+"\n", step, began+int64(step)*1000)
			mustAnswer(t, url+"/api/v1/steps", repeated(2, line))
			if step%20 == 19 {
				check(t, server.Process.Kill())
				_ = server.Wait()
				server, url = serveWith(t, program, "--no-agent", "--data", data)
				_, verdict := request(t, url+"/api/v1/runs/r", "")
				wantText(t, verdict, fmt.Sprintf(`"steps":%d,`, step+1))
			}
		}
	}
}
