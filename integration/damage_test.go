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

// damageQuestions are the routes that are asked of a server with damaged files, each with its request body.
var damageQuestions = map[string]string{
	"/api/v1/statement?month=2026-11&by=account,job": "",
	"/api/v1/invoices?month=2026-11":                 "",

	"/api/v1/sql": `{"sql": "SELECT count(*), sum(number), max(noise), (SELECT sum(samples) FROM t0_hourly) FROM t0"}`,
}

// answersFrom starts a server on a data directory and returns its answers to damageQuestions, by route. Errors are
// left out, so the result is empty if the server does not start. A panic fails the test.
func answersFrom(t *testing.T, data string) map[string]string {
	address := freeAddress(t)
	var log transcript
	server := exec.CommandContext(t.Context(), binary,
		"serve", "--no-agent", "--tz", "UTC", "--data", data, "--listen", address)
	server.Stderr = &log
	check(t, server.Start())
	ended := make(chan struct{})
	go func() {
		_ = server.Wait()
		close(ended)
	}()
	waitUntilServingOrEnded(&log, ended)

	answers := map[string]string{}
	for route, body := range damageQuestions {
		status, answer := request(t, "http://"+address+route, body)
		if status == http.StatusOK {
			// A query's answer ends with the time that it took.
			answers[route], _, _ = strings.Cut(answer, `"elapsed`)
		}
	}
	_ = server.Process.Kill()
	<-ended
	if hasAny(log.String(), "panic", "goroutine ") {
		t.Errorf("%.3000s", &log)
	}
	return answers
}

// waitUntilServingOrEnded polls much faster than eventually does, because one test starts a great many servers.
func waitUntilServingOrEnded(log *transcript, ended <-chan struct{}) {
	for !strings.Contains(log.String(), servingMessage) {
		select {
		case <-ended:
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(t.TempDir(), "data")
	output(t, "", "cp", "-a", dir, to)
	return to
}

func TestDamagedFilesGiveTheRightAnswerOrAnError(t *testing.T) {
	t.Parallel()
	// The same data is in two directories: one as a crash leaves it, and one as a clean stop does.
	killed := t.TempDir()
	server, url := serve(t, "--no-agent", "--data", killed)
	output(t, "prices: [{rate: 2}]", binary, "import", "-", "--server", url)
	cliOutput(t, "import", "../examples/jobs.txt", "--server", url)
	cliOutput(t, "close", "2026-11", "--force", "--server", url)
	write(t, url, numbered(0, 0))
	cliOutput(t, "tables", "compact", "--server", url)
	write(t, url, numbered(0, 1)) // These rows stay in the journal.
	kill(t, server)
	stopped := copyOf(t, killed)
	server, _ = serve(t, "--no-agent", "--data", stopped)
	stop(t, server)

	want := answersFrom(t, copyOf(t, stopped))
	if len(want) != len(damageQuestions) {
		t.Fatal("the undamaged directory does not answer:", want)
	}
	random := rand.New(rand.NewPCG(16, 5))
	const trials = 8
	for state, dir := range map[string]string{"killed": killed, "stopped": stopped} {
		for _, name := range nonEmptyFiles(t, dir) {
			refusals := 0
			for range trials {
				data := copyOf(t, dir)
				how, _ := damagetest.Damage(t, random, filepath.Join(data, name))
				answers := answersFrom(t, data)
				for route, got := range answers {
					if got != want[route] {
						t.Errorf("%s, %s with %s, %s:\n got %.600s\nwant %.600s",
							state, name, how, route, got, want[route])
					}
				}
				if len(answers) < len(want) {
					refusals++
				}
			}
			t.Logf("%s, %s: %d errors in %d trials", state, name, refusals, trials)
		}
	}
}

// nonEmptyFiles returns paths that are relative to dir.
func nonEmptyFiles(t *testing.T, dir string) []string {
	var names []string
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if !entry.IsDir() && info.Size() > 0 {
			names = append(names, name)
		}
		return nil
	}))
	return names
}

func TestAKilledRestoreIsRefusedAndCanStartAgain(t *testing.T) {
	t.Parallel()
	const archive = "testdata/backup1.tar.gz"
	whole, err := os.ReadFile(archive)
	check(t, err)
	data := filepath.Join(t.TempDir(), "data")

	// The restore gets all but the end of the archive, and is killed while it waits for the rest.
	restore := exec.CommandContext(t.Context(), binary, "restore", "-", "--data", data)
	stdin, err := restore.StdinPipe()
	check(t, err)
	check(t, restore.Start())
	_, err = stdin.Write(whole[:len(whole)-100])
	check(t, err)
	eventually(t, "the restore to begin", func() bool {
		restored, _ := filepath.Glob(filepath.Join(data, "*", "*"))
		return len(restored) > 0
	})
	kill(t, restore)

	wantFailure(t, "a restore into it did not finish", "serve", "--data", data, "--listen", "127.0.0.1:0")
	wantText(t, cliOutput(t, "restore", archive, "--data", data), "2026-11 is as it was closed")
	_, url := serve(t, "--no-agent", "--data", data)
	wantText(t, cliOutput(t, "verify", "--server", url), "2026-11 is as it was closed")
}

func TestAKilledBackupLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	out := t.TempDir()
	server, url := serve(t, "--no-agent", "--data", data)
	for number := range 20 {
		upload(t, url, strings.NewReader(batch(number)))
	}
	stop(t, server)
	listFiles := func() string { return output(t, "", "find", data, out, "-type", "f", "-not", "-name", "*.db-*") }
	before := listFiles()

	// The test reads only one byte of this backup, so it blocks on the pipe after it has taken its snapshot.
	backup := exec.CommandContext(t.Context(), binary, "backup", "-", "--data", data)
	stdout, err := backup.StdoutPipe()
	check(t, err)
	check(t, backup.Start())
	_, err = io.ReadFull(stdout, make([]byte, 1))
	check(t, err)
	kill(t, backup)
	if listFiles() == before {
		t.Fatal("the backup was over before it was killed, so this shows nothing")
	}

	// Each backup to a file is killed a little later than the one before. The last ones may finish.
	const killDelayStep = 20 * time.Millisecond
	archive := filepath.Join(out, "backup.tar.gz")
	for round := range 10 {
		backup = start(t, nil, binary, "backup", archive, "--data", data)
		time.Sleep(time.Duration(round) * killDelayStep)
		_ = backup.Process.Kill()
		_ = backup.Wait()
		_ = os.Remove(archive)
	}

	server, _ = serve(t, "--no-agent", "--data", data)
	stop(t, server)
	after := listFiles()
	if after != before {
		t.Errorf("there are\n%sand there were\n%s", after, before)
	}
}

func TestAnImportThatFillsTheDiskGivesItBack(t *testing.T) {
	t.Parallel()
	disk := mountSmallDisk(t)
	_, url := serve(t, "--no-agent", "--data", filepath.Join(disk, "data"))

	tooManyJobs := "id,account,start,duration,gpus\n" + repeated(300_000, "%d,a,2026-11-01,60,1\n")
	status, answer := request(t, url+"/api/v1/import", tooManyJobs)
	if status != http.StatusServiceUnavailable || !strings.Contains(answer, "the disk is full") {
		t.Fatalf("%d %.500s", status, answer)
	}
	eventually(t, "the room to come back", func() bool {
		var space syscall.Statfs_t
		check(t, syscall.Statfs(disk, &space))
		return space.Bavail > space.Blocks*9/10
	})

	write(t, url, numbered(0, 0))
	acknowledged := upload(t, url, strings.NewReader(batch(1)))
	if !acknowledged || statement(t, "--server", url).Total.Jobs != batchSize {
		t.Error("the books do not have just the second file")
	}
}

func TestAVerdictHasEveryStepAfterAKill(t *testing.T) {
	t.Parallel()
	const stepsBetweenKills = 20
	// The rank is left as a verb, which repeated fills in.
	const stepFormat = `{"run": "r", "world": 2, "rank": %%d, "step": %d, "ts_ms": %d, "step_ms": 1000, "wait_ms": 1}`
	for _, program := range []string{binary, binary + "-static"} {
		data := t.TempDir()
		began := time.Now().Add(-time.Minute).UnixMilli()
		server, url := serveWith(t, program, "--no-agent", "--data", data)
		for step := range 3 * stepsBetweenKills {
			line := fmt.Sprintf(stepFormat+"\n", step, began+int64(step)*1000)
			mustAnswer(t, url+"/api/v1/steps", repeated(2, line))
			sent := step + 1
			if sent%stepsBetweenKills != 0 {
				continue
			}
			kill(t, server)
			server, url = serveWith(t, program, "--no-agent", "--data", data)
			_, verdict := request(t, url+"/api/v1/runs/r", "")
			wantText(t, verdict, fmt.Sprintf(`"steps":%d,`, sent))
		}
	}
}
