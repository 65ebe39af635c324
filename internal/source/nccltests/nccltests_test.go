package nccltests_test

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/nccltests"
)

const (
	fourDevices = "#  Rank  3 Group  0 Pid 17 on gpu-17 device  3\n"
	header      = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
	// A megabyte in 100 microseconds is 10 GB/s, and in 50 it is 20 GB/s.
	allReduceRow = "1000000  250000  float  sum  -1  100.0  10.00  15.01  0  50.0  20.00  30.00  0\n"
)

func read(t *testing.T, file string) *source.Result {
	t.Helper()
	if !nccltests.Is([]byte(file)) {
		t.Fatalf("this is not recognised:\n%s", file)
	}
	out := source.NewResult("nccl.txt")
	if err := nccltests.Read(strings.NewReader(file), out); err != nil {
		t.Fatal(err)
	}
	return out
}

func TestBandwidthsComeFromTheTimes(t *testing.T) {
	// An all-reduce on four ranks has the bus factor 2 * 3/4.
	link := read(t, fourDevices+header+allReduceRow).Link
	if link.Ranks != 4 || link.Peak != 15 || link.Average != 22.5 || link.Rows[0].Algorithm != 10 {
		t.Errorf("got %+v", link)
	}
}

func TestTheCollectiveIsNamedOrGuessed(t *testing.T) {
	for want, file := range map[string]string{
		"allreduce":             header + allReduceRow,
		"alltoall":              "$ alltoall_perf -b 8\n" + header + allReduceRow,
		"reducescatter":         header + "8 2 float sum -1 1 4 3 0 1 4 3 0\n",
		"broadcast":             header + "8 2 float none 0 1 4 4 0 1 4 4 0\n",
		"reduce":                header + "0: 8 2 float sum 0 1 4 4 0 1 4 4 0\n",
		"allgather or alltoall": header + "8 2 float -1 1,5 4 3 0 1 4 3 0\n",
	} {
		if got := read(t, file).Link.Collective; got != want {
			t.Errorf("got %s, want %s for:\n%s", got, want, file)
		}
	}
}

func TestBadRowsAndLaterTablesAreLeftOut(t *testing.T) {
	const cutOff = "8 2 float sum -1 1\n"
	const notANumber = "8 2 float sum -1 NaN 4 3 0 1 4 3 0\n"
	out := read(t, header+cutOff+notANumber+allReduceRow+header+allReduceRow)
	if len(out.Link.Rows) != 1 || len(out.Problems) != 2 || len(out.Warnings) != 1 {
		t.Errorf("got the rows %v, the problems %v and the warnings %q", out.Link.Rows, out.Problems, out.Warnings)
	}
}
