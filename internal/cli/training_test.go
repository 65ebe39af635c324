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

// answers returns the expected answers of a folder of public data, by file name.
func answers[T any](t *testing.T, folder string) map[string]T {
	return publicdata.JSON[struct{ Files map[string]T }](t, folder, "expected.json").Files
}

func TestPublishedPipelineTraces(t *testing.T) {
	const folder = "stragglers-whatif"
	causes := map[string]string{"trace-AR.csv.gz": "rank [0]", "trace-ST.csv.gz": "stage [6 7]"}
	// S is the slowdown that the authors of the traces report.
	for name, want := range answers[struct{ Authors struct{ S float64 } }](t, folder) {
		timeline := strings.NewReplacer("trace", "timeline", "csv", "json").Replace(name)
		for _, file := range []string{name, timeline} {
			r := verdict(t, publicdata.Path(t, folder, file))
			if fmt.Sprint(r.Verdict, " ", r.Culprits) != causes[name] || *r.Share < 0.95 || len(r.Others) > 0 {
				t.Errorf("%s: %s; share %v, other causes %v", file, r.Summary, *r.Share, r.Others)
			}
			if math.Abs(*r.Slowdown/want.Authors.S-1) > 0.01 {
				t.Errorf("%s: the slowdown is %v, want %v", file, *r.Slowdown, want.Authors.S)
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
	r := verdict(t, publicdata.Path(t, "stragglers-minibatch", "job_1_norm.csv"))
	if r.Verdict != "rank" || !slices.Equal(r.Culprits, []int{6}) {
		t.Error(r.Summary)
	}
	if *r.FirstStep != 181 || *r.LastStep < 188 || *r.LastStep > 195 {
		t.Errorf("the rank is slow from step %d to %d", *r.FirstStep, *r.LastStep)
	}

	r = verdict(t, publicdata.Path(t, "stragglers-minibatch", "job_3_norm.csv"))
	if r.Verdict != "rank" || !slices.Equal(r.Culprits, []int{6, 7, 8, 9}) {
		t.Error(r.Summary)
	}
}

func TestPublishedHangs(t *testing.T) {
	type expected struct {
		Ranks []int `json:"ranks_named_by_authors_tool"`
	}
	for name, want := range answers[expected](t, "flight-recorder") {
		dir := publicdata.Path(t, "flight-recorder", name)
		asJSON, _ := filepath.Glob(filepath.Join(dir, "*.json"))
		pickles, _ := filepath.Glob(filepath.Join(dir, "*.pickle"))
		// A rank that died leaves no dump.
		withoutCulprits := slices.DeleteFunc(slices.Clone(pickles), func(path string) bool {
			rank, _ := source.RankInName(path)
			return slices.Contains(want.Ranks, rank)
		})
		for _, paths := range [][]string{{dir}, asJSON, pickles, withoutCulprits} {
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
	type expected struct {
		Ranks, Rows int
		Average     float64 `json:"avg_busbw_printed"`
		Largest     struct{ Algbw, Busbw float64 }
	}
	// The tables print bandwidths with two decimals.
	near := func(got, want float64) bool { return math.Abs(got-want) <= 0.011 }
	for name, want := range answers[expected](t, "nccl-tests") {
		link := inspect(t, "nccl-tests", name).Link
		if "a100x8-"+link.Collective+".txt" != name || link.Ranks != want.Ranks || len(link.Rows) != want.Rows {
			t.Errorf("%s: %s with %d ranks and %d rows", name, link.Collective, link.Ranks, len(link.Rows))
		}
		if !near(link.Average, want.Average) {
			t.Errorf("%s: the average is %v, want %v", name, link.Average, want.Average)
		}
		last := link.Rows[len(link.Rows)-1]
		if !near(last.Bus, want.Largest.Busbw) || !near(last.Algorithm, want.Largest.Algbw) {
			t.Errorf("%s: the last row is %+v, want %+v", name, last, want.Largest)
		}
	}
}
