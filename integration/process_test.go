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

// batch returns a file of batchSize jobs, each of one GPU-second.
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
	data := t.TempDir()
	random := rand.New(rand.NewPCG(1, 4))
	acknowledged := 0
	for round := 0; ; round++ {
		server, url := serve(t, "--data", data)
		total := statement(t, "--server", url).Total
		// The file that was being uploaded must be there completely or not at all.
		onlyWholeFiles := total.Jobs == acknowledged*batchSize || total.Jobs == (acknowledged+1)*batchSize
		if !onlyWholeFiles || total.GPUSeconds != fmt.Sprint(total.Jobs) {
			t.Fatalf("after %d kills and %d files: %d jobs, %s GPU-seconds",
				round, acknowledged, total.Jobs, total.GPUSeconds)
		}
		if round >= 20 && acknowledged > 0 {
			return
		}
		// The delay grows with each round, so that even a slow machine finishes an upload eventually.
		delay := time.Duration(random.IntN(100+round)) * time.Millisecond
		time.AfterFunc(delay, func() { _ = server.Process.Kill() })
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
	// The padding is larger than any socket's buffers, so the server has begun to read once this returns.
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
	admin := writeFile(t, dir, "admin.token", "first\n")
	lead := writeFile(t, dir, "lead.token", "second\n")
	writeFile(t, dir, "prices.yaml", "currency: EUR\nprices: [{rate: 1}]\n")
	config := writeFile(t, dir, "gputally.yaml", `data: books
prices: prices.yaml
tokens:
  - file: admin.token
  - {file: lead.token, accounts: [speech]}
`)
	_, url := serve(t, "--config", config)
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url, "--token-file", admin)
	s := statement(t, "--server", url, "--token-file", lead)
	if len(s.Lines) != 1 || *s.Lines[0].Key["account"] != "speech" || *s.Currency != "EUR" {
		t.Errorf("%+v", s)
	}
}

func TestReadmeShowsTheRealOutput(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	check(t, err)
	// The command ends at the first line that has no backslash at its end. The rest of the block is its output.
	example := regexp.MustCompile("(?s)\\$ go run ./cmd/gputally (statement .*?[^\\\\])\n(.*?)```")
	match := example.FindStringSubmatch(string(readme))
	if match == nil {
		t.Fatal("the README shows no statement")
	}
	args := strings.Fields(strings.ReplaceAll(match[1], "\\", ""))
	want := match[2]
	t.Chdir("..")
	t.Setenv("TZ", "UTC")
	if got := output(t, "", binary, args...); got != want {
		t.Errorf("the command prints:\n%s", got)
	}
}
