package cli_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/testkit/publicdata"
)

// references returns the expected answers of a folder, by path.
func references[T any](t *testing.T, folder string) map[string]T {
	t.Helper()
	dir := publicdata.Path(t, folder)
	byPath := map[string]T{}
	for name, expected := range publicdata.JSON[struct{ Files map[string]T }](t, folder, "expected.json").Files {
		byPath[filepath.Join(dir, name)] = expected
	}
	if len(byPath) == 0 {
		t.Fatalf("%s has no reference answers", dir)
	}
	return byPath
}

// bothWays imports files into a server twice, and returns a function that makes a statement. The function checks
// that the files and the server give the same one. The arguments may include flags for reading the files.
func bothWays(t *testing.T, file ...string) func(args ...string) ledger.Statement {
	t.Helper()
	file = append(file, "--skip-bad")
	server := "--server=" + apptest.Start(t)
	for range 2 {
		run(t, 0, slices.Concat([]string{"import", server}, file)...)
	}
	return func(args ...string) ledger.Statement {
		t.Helper()
		args = append(args, "--rate", "2.50")
		fromFile := statement(t, slices.Concat(file, args)...)
		fromServer := statement(t, append(args, server)...)
		fromServer.Problems = fromFile.Problems
		fromServer.Warnings = fromFile.Warnings
		if diff := gocmp.Diff(fromFile, fromServer); diff != "" {
			t.Errorf("%v: the server differs (-file +server):\n%s", args, diff)
		}
		return fromFile
	}
}

// wantLines compares the lines that have any GPU time with a reference. The reference is in GPU-seconds with a
// number of decimal places: with 3 places, 1500 means 1.5.
func wantLines(t *testing.T, s ledger.Statement, places int, want map[string]int64) {
	t.Helper()
	got := map[string]int64{}
	for _, line := range s.Lines {
		if line.GPUSeconds == "0" {
			continue
		}
		key := *cmp.Or(line.Key[s.By[0]], new(""))
		got[key], _ = fleet.ParseFixed(line.GPUSeconds, places)
	}
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("by %s (-want +got):\n%s", s.By[0], diff)
	}
}

func TestPublicSacctFiles(t *testing.T) {
	type expected struct {
		Records    *int
		Incomplete int              `json:"incomplete_records"`
		GPUJobs    int              `json:"gpu_jobs"`
		GPUSeconds json.Number      `json:"gpu_seconds"`
		ByAccount  map[string]int64 `json:"gpu_seconds_by_account"`
		ByUser     map[string]int64 `json:"gpu_seconds_by_user"`
		ByState    map[string]int64 `json:"gpu_seconds_by_state"`
		ByPool     map[string]int64 `json:"gpu_seconds_by_partition"`
		ByModel    map[string]int64 `json:"gpu_seconds_by_gpu_type"`
	}
	for _, folder := range []string{"sacct-text", "sacct-json"} {
		for path, want := range references[expected](t, folder) {
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				file := []string{path}
				header := strings.TrimSuffix(strings.TrimSuffix(path, ".gz"), ".txt") + ".header"
				if _, err := os.Stat(header); err == nil {
					file = append(file, "--columns", header)
				}
				draw := bothWays(t, file...)
				s := draw()
				if s.Total.GPUSeconds != want.GPUSeconds.String() || s.Total.Attempts != want.GPUJobs {
					t.Errorf("%s GPU-seconds in %d attempts, want %s in %d",
						s.Total.GPUSeconds, s.Total.Attempts, want.GPUSeconds, want.GPUJobs)
				}
				if len(s.Problems) != want.Incomplete {
					t.Errorf("the problems are %v, want %d of them", s.Problems, want.Incomplete)
				}
				for by, lines := range map[string]map[string]int64{
					"account": want.ByAccount,
					"user":    want.ByUser,
					"state":   want.ByState,
					"pool":    want.ByPool,
					"model":   want.ByModel,
				} {
					wantLines(t, draw("--by", by), 0, lines)
				}
				inspection := append([]string{"inspect", "--skip-bad", "--format", "json"}, file...)
				report := decode[source.Report](t, run(t, 0, inspection...))
				if want.Records != nil && report.Records != *want.Records {
					t.Errorf("inspect counts %d records, want %d", report.Records, *want.Records)
				}
			})
		}
	}
}

func TestPublicTRESCounts(t *testing.T) {
	for _, pair := range publicdata.JSON[[][2]any](t, "sacct-text", "tres-gpu-counts.json") {
		tres := pair[0]
		want := fmt.Sprint(pair[1])
		// The job runs for one second, so its GPU-seconds are its GPUs.
		dump := fmt.Sprintf("JobID|AllocTRES|Start|ElapsedRaw\n1|%s|2026-11-01T00:00:00|1\n", tres)
		if got := statement(t, writeFile(t, dump)).Total.GPUSeconds; got != want {
			t.Errorf("%q is %s GPUs, want %s", tres, got, want)
		}
	}
}

// The captures were taken over two seconds, while job 17 ran on two GPUs.
func TestPublicSlurmCaptures(t *testing.T) {
	dir := publicdata.Path(t, "slurm-22.05")
	const finished = 2*8 + 2*7 + 7 + 3 + 14 + 2*15 + 4*5 + 63 + 2*3 + 4*4 + 4*5
	var all []string
	for name, want := range map[string]int{
		"sacct-allocations.psv":           finished + 2*11,
		"sacct-allocations-epoch.psv":     finished + 2*12,
		"sacct-with-steps.psv":            finished + 2*12,
		"sacct.json":                      finished + 2*13,
		"sacct-allocations-without-D.psv": finished - 2*7 + 2*11,
		"sacct-held-by-id.psv":            0,
	} {
		all = append(all, filepath.Join(dir, name))
		draw := bothWays(t, filepath.Join(dir, name))
		if got := draw().Total.GPUSeconds; got != strconv.Itoa(want) {
			t.Errorf("%s: %s GPU-seconds, want %d", name, got, want)
		}
	}
	draw := bothWays(t, append(all, filepath.Join(dir, "scontrol-nodes.txt"))...)
	total := draw("--by", "node").Total
	if total.GPUSeconds != strconv.Itoa(finished+2*13) || total.Jobs != 15 || total.NeverStarted != 2 {
		t.Errorf("all together: %+v", total)
	}
	if got := *total.Split.Capacity; got != strconv.Itoa(8*119) {
		t.Errorf("the capacity is %s, want 8 GPUs for 119 seconds", got)
	}
	for _, name := range []string{"sacct-default-columns.psv", "squeue.json", "scontrol-jobs.txt", "job-env.txt"} {
		if out := run(t, 1, "statement", filepath.Join(dir, name)); len(out) > 0 {
			t.Errorf("%s gave a statement", name)
		}
	}
}

func TestPublicPodTraces(t *testing.T) {
	type expected struct {
		Nodes    int
		ByModel  map[string]int64 `json:"gpus_by_model"`
		Pods     int              `json:"gpu_pods_scheduled"`
		ByQoS    map[string]int64 `json:"milli_gpu_seconds_by_qos"`
		ByPhase  map[string]int64 `json:"milli_gpu_seconds_by_phase"`
		BySpec   map[string]int64 `json:"milli_gpu_seconds_by_gpu_spec"`
		ByWindow map[string]int64 `json:"milli_gpu_seconds_by_30_day_window"`
		Wait     struct {
			N           int
			Median, P95 json.Number
		} `json:"wait_seconds_gpu_pods"`
	}
	for path, want := range references[expected](t, "pods-openb") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			draw := bothWays(t, path)
			if want.Nodes > 0 {
				wantCapacity(t, draw("--by", "model", "--from", "0", "--to", "1"), want.ByModel)
				return
			}
			s := draw("--by", "qos")
			wantLines(t, s, 3, want.ByQoS)
			wantLines(t, draw("--by", "state"), 3, want.ByPhase)
			wantLines(t, statement(t, path, "--by", "label:gpu_spec"), 3, want.BySpec)
			wait := ledger.Wait{
				Attempts: want.Wait.N,
				Median:   new(want.Wait.Median.String()),
				P95:      new(want.Wait.P95.String()),
			}
			if diff := gocmp.Diff(wait, s.Total.Wait); diff != "" || s.Total.Jobs != want.Pods {
				t.Errorf("%d jobs, want %d; wait:\n%s", s.Total.Jobs, want.Pods, diff)
			}
			for window, milli := range want.ByWindow {
				from, to, _ := strings.Cut(window, "..")
				wantLines(t, draw("--from", from, "--to", to), 3, map[string]int64{"": milli})
			}
		})
	}
}

// wantCapacity compares a statement by model, one second long, with counts of GPUs.
func wantCapacity(t *testing.T, s ledger.Statement, want map[string]int64) {
	t.Helper()
	for i, line := range s.Lines {
		s.Lines[i].GPUSeconds = *line.Split.Capacity
	}
	wantLines(t, s, 0, want)
}

func TestPublicNodeLists(t *testing.T) {
	type totals struct {
		ByModel map[string]int64 `json:"gpus_by_type"`
	}
	for path, raw := range references[json.RawMessage](t, "slurm-nodes") {
		draw := bothWays(t, path)
		s := draw("--by", "model", "--from", "0", "--to", "1")
		// The reference has totals by model, except for scontrol's files, where it lists each node.
		if !strings.Contains(path, "scontrol") {
			wantCapacity(t, s, decode[totals](t, raw).ByModel)
			continue
		}
		gpus := 0
		for _, node := range decode[map[string]map[string]int](t, raw) {
			gpus += cmp.Or(node["gres_gpus"], node["cfg_tres_gpus"])
		}
		if got := *s.Total.Split.Capacity; got != strconv.Itoa(gpus) {
			t.Errorf("%s: %s GPUs, want %d", path, got, gpus)
		}
	}
}

func TestPublicPodList(t *testing.T) {
	type pod struct {
		Namespace, Name string
		Start           *string
		Devices         map[string]int
		Seconds         *int `json:"seconds_start_to_deletion"`
	}
	for path, pods := range references[[]pod](t, "pods-kubernetes") {
		draw := bothWays(t, path)
		draw("--by", "job")
		listed := decode[jobs.JobList](t, run(t, 0, "jobs", path, "--format", "json")).Jobs
		for _, want := range pods {
			id := want.Namespace + "/" + want.Name
			at := slices.IndexFunc(listed, func(job jobs.JobDetail) bool { return job.ID == id })
			if at < 0 {
				t.Fatalf("%s is missing", want.Name)
			}
			attempt := listed[at].Attempts[0]
			devices := map[string]int{}
			for _, device := range attempt.GPUs {
				name := "nvidia.com/gpu"
				if device.Slice != "" {
					name = "nvidia.com/mig-" + device.Slice
				}
				devices[name], _ = strconv.Atoi(device.Count)
			}
			rightLength := want.Seconds == nil || attempt.HeldSeconds == strconv.Itoa(*want.Seconds)
			if !gocmp.Equal(devices, want.Devices) || !gocmp.Equal(attempt.Start, want.Start) || !rightLength {
				t.Errorf("%s: got %+v, want %+v", want.Name, attempt, want)
			}
		}
	}
}
