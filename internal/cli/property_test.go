package cli_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/app/apptest"
)

const dumpHeader = "JobID|JobName|Account|State|Submit|Start|End|ElapsedRaw|NodeList|AllocTRES\n"

// randomDumps returns the rows of a final sacct dump, the rows of earlier dumps that saw the same attempts while
// they were queued or running, and the GPU-seconds that the attempts add up to.
func randomDumps(random *rand.Rand) (last, earlier []string, gpuSeconds int) {
	month := time.Date(2026, 11, 1, 0, 0, 0, 0, time.UTC)
	at := func(second int) string {
		return month.Add(time.Duration(second) * time.Second).Format("2006-01-02T15:04:05")
	}
	names := []string{"train", "sweep|lr=3", `"odd`}
	for id := range 5 + random.IntN(30) {
		submit := random.IntN(200_000)
		gpus := 1 + random.IntN(8)
		who := fmt.Sprintf("%d|%s|team%d", id, names[random.IntN(len(names))], random.IntN(4))
		where := fmt.Sprintf("n%d|cpu=1,gres/gpu:m%d=%d,gres/gpu=%[3]d,node=1", random.IntN(3), random.IntN(2), gpus)
		for attempts := 1 + random.IntN(3); attempts > 0; attempts-- {
			start := submit + random.IntN(5000)
			elapsed := 2 + random.IntN(90_000)
			row := func(state, end string, elapsed int) string {
				return fmt.Sprintf("%s|%s|%s|%s|%s|%d|%s\n", who, state, at(submit), at(start), end, elapsed, where)
			}
			switch {
			case attempts > 1:
				last = append(last, row("REQUEUED", at(start+elapsed), elapsed))
			case random.IntN(4) == 0:
				last = append(last, row("RUNNING", "Unknown", elapsed))
			default:
				last = append(last, row("COMPLETED", at(start+elapsed), elapsed))
			}
			earlier = append(earlier, row("RUNNING", "Unknown", random.IntN(elapsed)),
				fmt.Sprintf("%s|PENDING|%s|Unknown|Unknown|0|None assigned|gres/gpu=%d\n", who, at(submit), gpus))
			submit = start + elapsed
			gpuSeconds += gpus * elapsed
		}
	}
	return last, earlier, gpuSeconds
}

// A statement stays the same when rows and files are reordered, repeated or split differently, and when earlier
// sightings of its jobs are added. That holds both for files and for a server.
func TestArrivalChangesNothing(t *testing.T) {
	groupings := []string{"account", "job", "day,model", "node", "state,account"}
	nodes := writeFile(t, "node,gpus,model\nn0,8,m0\nn1,4,m1\n")
	for seed := range uint64(30) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			last, earlier, gpuSeconds := randomDumps(random)
			flags := []string{"--rate", "1.37", "--by", groupings[int(seed)%len(groupings)]}
			want := statement(t, append(flags, nodes, writeFile(t, dumpHeader+strings.Join(last, "")))...)
			if want.Total.GPUSeconds != strconv.Itoa(gpuSeconds) {
				t.Fatalf("%s GPU-seconds, want %d", want.Total.GPUSeconds, gpuSeconds)
			}

			rows := slices.Concat(last, earlier, last[:random.IntN(len(last))])
			random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
			files := []string{nodes}
			for part := range slices.Chunk(rows, 1+random.IntN(len(rows))) {
				files = append(files, writeFile(t, dumpHeader+strings.Join(part, "")))
			}
			random.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
			server := "--server=" + apptest.Start(t)
			run(t, 0, slices.Concat([]string{"import", server}, files, files[:1])...)

			for name, from := range map[string][]string{"files": append(files, files[0]), "server": {server}} {
				got := statement(t, slices.Concat(flags, from)...)
				if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(ledger.Statement{}, "Warnings")); diff != "" {
					t.Errorf("from %s (-one dump +scattered):\n%s", name, diff)
				}
			}
		})
	}
}
