package cli_test

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/testkit/publicdata"
	"github.com/gputally/gputally/internal/training/diagnose"
)

func verdict(t *testing.T, paths ...string) diagnose.Report {
	t.Helper()
	return decode[diagnose.Report](t, run(t, 0, append([]string{"diagnose", "--format", "json"}, paths...)...))
}

func answers[T any](t *testing.T, folder string) map[string]T {
	return publicdata.JSON[struct{ Files map[string]T }](t, folder, "expected.json").Files
}

func TestPublishedPipelineTraces(t *testing.T) {
	const folder = "stragglers-whatif"
	for name, want := range answers[struct{ Authors struct{ S float64 } }](t, folder) {
		cause := map[string]string{"trace-AR.csv.gz": "rank [0]", "trace-ST.csv.gz": "stage [6 7]"}[name]
		for _, file := range []string{name, strings.NewReplacer("trace", "timeline", "csv", "json").Replace(name)} {
			r := verdict(t, publicdata.Path(t, folder, file))
			if fmt.Sprint(r.Verdict, " ", r.Culprits) != cause || math.Abs(*r.Slowdown/want.Authors.S-1) > 0.01 || *r.Share < 0.95 || len(r.Others) > 0 {
				t.Errorf("%s: %s; slowdown %v, want %v; share %v", file, r.Summary, *r.Slowdown, want.Authors.S, *r.Share)
			}
			t.Log(file, *r.Slowdown, want.Authors.S)
		}
	}
}

func TestFilesOfSeveralRunsAreRefused(t *testing.T) {
	for _, folder := range []string{"flight-recorder", "stragglers-whatif", "kineto"} {
		run(t, 1, "diagnose", "--skip-bad", publicdata.Path(t, folder))
	}
}

func TestPublishedBatchTimes(t *testing.T) {
	if r := verdict(t, publicdata.Path(t, "stragglers-minibatch", "job_1_norm.csv")); fmt.Sprint(r.Verdict, r.Culprits, *r.FirstStep) != "rank[6] 181" || *r.LastStep < 188 || *r.LastStep > 195 {
		t.Error(r.Summary)
	}
	if r := verdict(t, publicdata.Path(t, "stragglers-minibatch", "job_3_norm.csv")); fmt.Sprint(r.Verdict, r.Culprits) != "rank[6 7 8 9]" {
		t.Error(r.Summary)
	}
}

func TestPublishedHangs(t *testing.T) {
	for name, want := range answers[struct {
		Ranks []int `json:"ranks_named_by_authors_tool"`
	}](t, "flight-recorder") {
		dir := publicdata.Path(t, "flight-recorder", name)
		asJSON, _ := filepath.Glob(filepath.Join(dir, "*.json"))
		pickles, _ := filepath.Glob(filepath.Join(dir, "*.pickle"))
		// A rank that died leaves no dump.
		without := slices.DeleteFunc(slices.Clone(pickles), func(path string) bool {
			rank, _ := source.RankInName(path)
			return slices.Contains(want.Ranks, rank)
		})
		for _, paths := range [][]string{{dir}, asJSON, pickles, without} {
			if r := verdict(t, paths...); r.Verdict != diagnose.Hang || !slices.Equal(r.Culprits, want.Ranks) {
				t.Errorf("%s, %d files: %s", name, len(paths), r.Summary)
			}
		}
		if r := verdict(t, asJSON[0]); r.Verdict != diagnose.Unknown {
			t.Errorf("one dump of %s: %s", name, r.Summary)
		}
	}
}

func inspect(t *testing.T, names ...string) source.Report {
	return decode[source.Report](t, run(t, 0, "inspect", "--format", "json", publicdata.Path(t, names...)))
}

func TestProfilerTraces(t *testing.T) {
	for name, want := range answers[step.Profile](t, "kineto") {
		if got := inspect(t, "kineto", name); !reflect.DeepEqual(*got.Profile, want) || got.Steps != len(want.Steps) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, *got.Profile, want)
		}
		if r := verdict(t, publicdata.Path(t, "kineto", name)); r.Verdict != diagnose.Unknown {
			t.Errorf("%s alone: %s", name, r.Summary)
		}
	}
}

func TestNCCLTestsTables(t *testing.T) {
	for name, want := range answers[struct {
		Ranks, Rows int
		Average     float64 `json:"avg_busbw_printed"`
		Largest     struct{ Algbw, Busbw float64 }
	}](t, "nccl-tests") {
		link := inspect(t, "nccl-tests", name).Link
		last := link.Rows[len(link.Rows)-1]
		if "a100x8-"+link.Collective+".txt" != name || link.Ranks != want.Ranks || len(link.Rows) != want.Rows ||
			max(math.Abs(link.Average-want.Average), math.Abs(last.Bus-want.Largest.Busbw), math.Abs(last.Algorithm-want.Largest.Algbw)) > 0.011 {
			t.Errorf("%s: %s %v %+v", name, link.Collective, link.Average, last)
		}
	}
}
