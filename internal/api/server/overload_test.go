package server_test

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
)

func (s *site) writeTooManyColumns() {
	var fields []string
	for i := range 5000 {
		fields = append(fields, fmt.Sprintf("f%d=1", i))
	}
	s.setClock(minute(2))
	s.refuses(write, "wide "+strings.Join(fields, ","), 400, "column")
}

// damageSamples flips a bit in the file of the only table, and checks that a backup and a query both notice.
func (s *site) damageSamples() {
	s.post("/api/v1/tables/compact", "")
	files, _ := filepath.Glob(filepath.Join(s.dir, "samples/tables/*/*[0-9].parquet"))
	if len(files) != 1 {
		s.t.Fatal(files)
	}
	content, err := os.ReadFile(files[0])
	must(s.t, err)
	content[len(content)/4] ^= 1
	must(s.t, os.WriteFile(files[0], content, 0o600))
	expect(s.t, "GET "+s.URL+"/api/v1/backup", "", 500, "is damaged")
	s.refuses("/api/v1/sql", `{"sql": "SELECT sum(utilization_percent) FROM gpu_readings"}`, 500, "set-aside")
}

func TestHostListsAreBoundedByWhatTheyExpandTo(t *testing.T) {
	s := newSite(t, minute(60), app.Options{})
	var jobs []string
	for i := range 100 {
		job := held(fmt.Sprint(i), "red", 1, "2026-01-10 10:00", "", "")
		jobs = append(jobs, on(fmt.Sprintf("h%dx[1-100000]", i), job))
	}
	s.refuses("/api/v1/events", batch(jobs...), 422, "more than 250,000 hosts")

	// Sent one at a time, all the jobs are billed, but only the first host lists are expanded.
	for _, job := range jobs {
		s.events(observedAt(minute(60), job))
	}
	s.restart()
	s.wantText("/api/v1/statement", `"total":{"jobs":100,"attempts":100,"gpu_seconds":"360000"`)
	s.wantText("/api/v1/jobs/99", "h99x(1-100000)")
}

func TestAWriteOverManyDaysMakesFewFiles(t *testing.T) {
	s := newSite(t, ten, app.Options{})
	s.needSamples()
	overDays := func(first, count int) string {
		var lines strings.Builder
		for day := first; day < first+count; day++ {
			fmt.Fprintln(&lines, "m v=1", ten.Add(-fleet.Millis(day)*fleet.Day))
		}
		return lines.String()
	}
	s.refuses(write, overDays(0, 20_000), 400, "days")
	s.post("/api/v1/tables/compact", "")
	files := 0
	must(t, filepath.WalkDir(s.dir, func(string, fs.DirEntry, error) error {
		files++
		return nil
	}))
	if files > 50 {
		t.Error(files, "files were made")
	}

	s.post(write, overDays(0, 1000))
	s.post(write, overDays(1000, 1000))
	s.refuses(write, overDays(2000, 1000), 400, "days")
	s.post(write, "m v=2")
	s.post("/api/v1/tables/drop?table=m", "")
}

func TestProbesAreAnsweredWhileTheServerLoads(t *testing.T) {
	listener, err := server.Listen(t.Context(), "127.0.0.1:0", nil, nil)
	must(t, err)
	front := server.Loading(listener, slog.New(slog.DiscardHandler))
	defer front.Close()
	expect(t, "GET http://"+listener.Addr().String()+"/readyz", "", 503, "not ready")
	expect(t, "GET http://"+listener.Addr().String()+"/healthz", "", 200, "ok")
}
