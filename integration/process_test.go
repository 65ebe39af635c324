//go:build integration

package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const batchSize = 500

func batch(number int) string {
	var rows strings.Builder
	rows.WriteString("id,account,start,duration,gpus\n")
	for i := range batchSize {
		fmt.Fprintf(&rows, "%d-%d,batch%[1]d,2026-11-01,1,1\n", number, i)
	}
	return rows.String()
}

// upload reports whether the server acknowledged the file.
func upload(t *testing.T, url string, file io.Reader) bool {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/api/v1/import", file)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func TestAcknowledgedImportsSurviveKill(t *testing.T) {
	data, random, acknowledged := t.TempDir(), rand.New(rand.NewPCG(1, 4)), 0
	for round := 0; ; round++ {
		server, url := serve(t, "--data", data)
		s := statement(t, "--server", url)
		// The file that was under way is there whole or not at all.
		if n := s.Total.Jobs; n != acknowledged*batchSize && n != (acknowledged+1)*batchSize || s.Total.GPUSeconds != fmt.Sprint(n) {
			t.Fatalf("after %d kills and %d files: %d jobs, %s GPU-seconds", round, acknowledged, n, s.Total.GPUSeconds)
		}
		if round >= 20 && acknowledged > 0 {
			return
		}
		time.AfterFunc(time.Duration(random.IntN(100+round))*time.Millisecond, func() { _ = server.Process.Kill() })
		for upload(t, url, strings.NewReader(batch(acknowledged))) {
			acknowledged++
		}
		_ = server.Wait()
	}
}

func TestShutdownFinishesTheUploadUnderWay(t *testing.T) {
	data := t.TempDir()
	server, url := serve(t, "--data", data, "--rate", "7.2")
	file, writer := io.Pipe()
	acknowledged := make(chan bool)
	go func() { acknowledged <- upload(t, url, file) }()
	// More than any socket buffers, so the server is reading once this returns.
	_, err := io.WriteString(writer, batch(1)+strings.Repeat(strings.Repeat(" ", 1023)+"\n", 32<<10))
	check(t, err)
	check(t, server.Process.Signal(syscall.SIGTERM))
	eventually(t, "the port to close", func() bool {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "http://"))
		return err != nil || connection.Close() != nil
	})
	check(t, writer.Close())
	if !<-acknowledged {
		t.Error("the upload was cut off")
	}
	check(t, server.Wait())

	_, url = serve(t, "--data", data)
	if total := statement(t, "--server", url).Total; total.Jobs != batchSize || *total.Cost != "1.00" {
		t.Errorf("after a restart: %+v", total)
	}
}

func TestConfigGivesScopedTokens(t *testing.T) {
	dir := t.TempDir()
	admin, lead := writeFile(t, dir, "admin.token", "first\n"), writeFile(t, dir, "lead.token", "second\n")
	writeFile(t, dir, "prices.yaml", "currency: EUR\nprices: [{rate: 1}]\n")
	_, url := serve(t, "--config", writeFile(t, dir, "gputally.yaml",
		"data: books\nprices: prices.yaml\ntokens:\n  - file: admin.token\n  - {file: lead.token, accounts: [speech]}\n"))
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url, "--token-file", admin)
	if s := statement(t, "--server", url, "--token-file", lead); len(s.Lines) != 1 || *s.Lines[0].Key["account"] != "speech" || *s.Currency != "EUR" {
		t.Errorf("%+v", s)
	}
}

func TestReadmeShowsTheRealOutput(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	check(t, err)
	shown := regexp.MustCompile("(?s)\\$ go run ./cmd/gputally (statement .*?[^\\\\])\n(.*?)```").FindSubmatch(readme)
	if shown == nil {
		t.Fatal("the README shows no statement")
	}
	t.Chdir("..")
	t.Setenv("TZ", "UTC")
	if got := output(t, "", binary, strings.Fields(strings.ReplaceAll(string(shown[1]), "\\", ""))...); got != string(shown[2]) {
		t.Errorf("the command prints:\n%s", got)
	}
}
