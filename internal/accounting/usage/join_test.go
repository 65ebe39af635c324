package usage

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

func TestNameIsFNV1a(t *testing.T) {
	hash := fnv.New64a()
	hash.Write([]byte("ns/train-0"))
	if got := HashName("ns/train-0"); uint64(got) != hash.Sum64() {
		t.Errorf("got %x, want %x", got, hash.Sum64())
	}
}

var firstHour = fleet.Span{From: 0, To: fleet.Time(fleet.Hour)}

// dayOfGPUs returns a day in whose first hour each GPU did one thing. A GPU is written as B for busy or Q for quiet,
// followed by the id of the Slurm job that its samples name, if they name one.
func dayOfGPUs(gpus string) []*Day {
	var devices activity.Devices
	for i, gpu := range strings.Fields(gpus) {
		run := activity.Run{Span: firstHour, State: activity.Quiet, Energy: activity.NoEnergy}
		if gpu[0] == 'B' {
			run.State = activity.Busy
		}
		if jobID := gpu[1:]; jobID != "" {
			run.Holders = "job " + jobID
		}
		devices = append(devices, activity.Device{Key: activity.Key{UUID: strconv.Itoa(i)}, Runs: []activity.Run{run}})
	}
	return Condense(activity.DefaultRules, devices, fleet.Span{From: 0, To: fleet.Time(fleet.Day)}, fleet.MaxTime)
}

func TestJoinGivesEachJobOnlyWhatIsCertain(t *testing.T) {
	for _, c := range []struct {
		name string
		gpus string   // on a node with eight
		held []uint16 // by the jobs 1, 2 and so on
		// want has the active and the idle GPUs of each job.
		want          string
		wantAmbiguous bool
	}{
		{name: "by name", gpus: "B1 B1 B1 Q1 Q2 Q2 Q2 B2", held: []uint16{4, 4}, want: "3+1 1+3"},
		{name: "a sole job has the active GPUs", gpus: "B B B Q Q Q Q Q", held: []uint16{4}, want: "3+1"},
		{name: "all in one state", gpus: "Q Q Q Q Q Q Q Q", held: []uint16{4, 2}, want: "0+4 0+2"},
		{name: "half active", gpus: "B B B B Q Q Q Q", held: []uint16{4, 4}, want: "0+0 0+0", wantAmbiguous: true},
		{name: "most active", gpus: "B B B B B B Q Q", held: []uint16{4, 4}, want: "2+0 2+0", wantAmbiguous: true},
		{name: "partly by name", gpus: "B1 B1 Q Q Q Q Q Q", held: []uint16{4}, want: "2+2"},
		{name: "it may have the GPUs that have no samples", gpus: "Q Q Q Q Q", held: []uint16{4}, want: "0+1"},
	} {
		var claims []Hold
		for i, gpus := range c.held {
			claims = append(claims, Hold{
				Span:       firstHour,
				Names:      [2]Name{HashName(strconv.Itoa(i + 1))},
				Share:      fleet.Share(gpus) * fleet.OneGPU,
				Devices:    gpus,
				AllDevices: gpus,
				NodeGPUs:   8,
			})
		}
		active := make([]fleet.GPUTime, len(claims))
		idle := make([]fleet.GPUTime, len(claims))
		var joiner Joiner
		joiner.Join(dayOfGPUs(c.gpus), claims, func(claim int, use *Use) {
			active[claim].Add(use.Active.For(use.Length()))
			idle[claim].Add(use.Idle.For(use.Length()))
		})

		var jobs []string
		for i := range claims {
			jobs = append(jobs, fmt.Sprintf("%s+%s", active[i].Mean(fleet.Hour), idle[i].Mean(fleet.Hour)))
		}
		got := strings.Join(jobs, " ")
		if got != c.want || joiner.Ambiguous != c.wantAmbiguous {
			t.Errorf("%s: got %s, ambiguous %v; want %s, %v", c.name, got, joiner.Ambiguous, c.want, c.wantAmbiguous)
		}
	}
}
