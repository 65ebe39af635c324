//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/activity"
)

// Scenario S5: the fake driver's /dev/nvidia0 is its GPU 6.
func checkIdleJob(t *testing.T, dir string) {
	id, errID := os.ReadFile(filepath.Join(dir, "idle.id"))
	text, err := os.ReadFile(filepath.Join(dir, "idle.json"))
	var board activity.Board
	check(t, errors.Join(errID, err, json.Unmarshal(text, &board)))
	isJob := func(h activity.Tenant) bool { return h.Name == "job "+strings.TrimSpace(string(id)) }
	held := slices.DeleteFunc(board.GPUs, func(gpu activity.LiveGPU) bool { return !slices.ContainsFunc(gpu.Holders, isJob) })
	if len(held) != 1 || held[0].UUID != "GPU-g" || *held[0].Utilization != 91 {
		t.Errorf("job %s: %s", id, text)
	}
}

// Every way that a real Slurm prints its jobs and nodes gives the same bill as
// multiplying its own elapsed times out.
func TestRealSlurm(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, "", "unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "testdata/slurm.sh", dir,
		"env", "LD_LIBRARY_PATH="+fakeDriver(t), "FAKE_NVML_STATE="+writeFile(t, dir, "state", "w"), binary, "top", "--local", "--format", "json")
	checkIdleJob(t, dir)
	reference, err := os.ReadFile(filepath.Join(dir, "reference.txt"))
	check(t, err)
	want := map[string]*big.Rat{"nlp": {}, "vision": {}, "shards": {}}
	for _, row := range regexp.MustCompile(`(?m)^(\w+)\|(\d+)\|.*gres/(gpu|shard)=(\d+)`).FindAllStringSubmatch(string(reference), -1) {
		seconds, _ := new(big.Rat).SetString(row[2])
		gpus, _ := new(big.Rat).SetString(row[4] + map[string]string{"shard": "/4"}[row[3]])
		want[row[1]].Add(want[row[1]], gpus.Mul(gpus, seconds))
	}

	dumps, _ := filepath.Glob(filepath.Join(dir, "*.jobs"))
	nodeLists, _ := filepath.Glob(filepath.Join(dir, "*.nodes"))
	if len(dumps) != 6 || len(nodeLists) != 6 {
		t.Fatal(dumps, nodeLists)
	}
	for i, nodes := range nodeLists {
		for _, files := range [][]string{dumps[i : i+1], dumps} {
			s := statement(t, append([]string{"--tz", "Europe/Paris", "--nodes", nodes}, files...)...)
			for _, line := range s.Lines {
				if got, _ := new(big.Rat).SetString(line.GPUSeconds); got.Cmp(want[*line.Key["account"]]) != 0 || got.Sign() == 0 {
					t.Errorf("%v with %s: %s has %s GPU-seconds, want %v", files, nodes, *line.Key["account"], line.GPUSeconds, want)
				}
			}
			// Array tasks and the parts of a heterogeneous job count one each; one job was requeued.
			if len(s.Lines) != 3 || s.Total.Jobs != 10 || s.Total.Attempts != 11 {
				t.Errorf("%v with %s: %d lines, %d jobs, %d attempts", files, nodes, len(s.Lines), s.Total.Jobs, s.Total.Attempts)
			}
		}
		// Slurm tracks only the a100 by type, so the h100 comes from the node list.
		s := statement(t, dumps[0], "--tz", "Europe/Paris", "--nodes", nodes, "--by", "model")
		if len(s.Lines) != 2 || s.Lines[0].Key["model"] == nil || s.Lines[1].Key["model"] == nil || *s.Lines[0].Split.Capacity != *s.Lines[1].Split.Capacity {
			t.Errorf("%s by model: %+v", nodes, s.Lines)
		}
	}
}
