package detect_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/table"
)

// Wherever a file is cut inside a record, that is said, or the bill is the same.
func TestCutOffFilesAreNoticed(t *testing.T) {
	g := gridOf(sacctDump, "|")
	lastColumn := func(name string) string {
		at := slices.Index(g[0], name)
		return g.rows(func(_ int, cells []string) []string { return slices.Concat(cells[:at], cells[at+1:], cells[at:at+1]) }).joined("", "|", "")
	}
	for kind, text := range map[string]string{
		"sacct": sacctDump, "elapsed last": lastColumn("ElapsedRaw"), "start last": lastColumn("Start"), "trailing bar": g.joined("", "|", "|"),
		"fixed": g.fixed(), "gzip": gzipped(sacctDump), "sacct.json": sacctJSON, "pods.json": podJSON, "pods.yaml": podYAML,
	} {
		whole := clean(t, text, source.Flags{})
		from := 20
		if lastRow := strings.LastIndex(text[:len(text)-1], "\n"); strings.Contains(text, "JobName") {
			from = lastRow + strings.Index(text[lastRow:], "4102") + 1
		}
		for cut := from; cut < len(text); cut++ {
			file, err := read(t, text[:cut], source.Flags{})
			// A cut just before a last cell leaves a well-formed row with that cell empty.
			if err == nil && file.ProblemCount == 0 && !slices.Equal(billed(file), whole) && text[cut-1] != '|' {
				t.Errorf("%s cut after %q went unnoticed", kind, text[max(0, cut-30):cut])
			}
		}
	}
}

func TestFaultsNameLineAndCause(t *testing.T) {
	rows := strings.SplitAfter(sacctDump, "\n")
	for _, c := range []struct {
		text, want string
		kept       int
	}{
		{rows[0] + rows[1][:30] + "\n" + rows[3], "file:2: the row has 6 cells, but there are 12 columns", 1},
		{rows[0] + "sacct: error: no connection\n" + rows[3], "file:2: the row has 1 cell, but", 1},
		{strings.Replace(sacctDump, "gpu=12", "gpu=lots", 1), `file:4: AllocTRES: "lots" is not a count of gpu`, 1},
		{strings.Replace(sacctDump, "gpu=12", "gpu=9999999", 1), "from 0 to 1,000,000", 1},
		{strings.Replace(sacctDump, "|106200|", "|-5|", 1), "file:4: ElapsedRaw", 1},
		{"JobID|JobName|Account|Comment|Start|End|AllocTRES\n1|a|b|c|d|2026-11-03T10:00:00|2026-11-03T11:00:00|gres/gpu=1\n", `Account could be "c" or "b"`, 0},
		{"JobID      Start               Elapsed     AllocTRES\n---------- ------------------- ---------- ----------\n1          2026-11-03T10:00:00   01:00:00 billing=1+\n", "file:3: AllocTRES: \"billing=1+\" is cut to fit", 0},
		{strings.Replace(jobTable, ",1024,", ",1,024,", 1), "file:3: the row has 10 cells", 1},
		{strings.Replace(jobTable, "2026-11-14T15:30:00", "", 1), "file:3: it is over, but has neither", 1},
		{strings.Replace(podJSON, `"amd.com/gpu": 1`, `"amd.com/gpu": "1e999999999"`, 1), "file:7: b: amd.com/gpu", 1},
		{strings.Replace(podJSON, `"name": "b",`, `"name": "b"`, 1), "file:7: not valid JSON", 1},
		{strings.Replace(podYAML, "    name: a", "\tname: a", 1), "file:5: YAML cannot be indented with a tab", 1},
		{strings.Replace(sacctJSON, `"errors": []`, `"errors": [{"description": "timeout"}]`, 1), "Slurm reported an error", 2},
		{scontrolList[:len(scontrolList)-40], "file:6: the node has no State", 1},
		{"PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu up infinite 2 idle n[1-2]\n", "file:1: this sinfo output has no GRES", 0},
		{jobTable + "job_id,team,user,status,submit_time,start_time,end_time,gpu_count,gpu_type\n", "file:4: a table with other columns starts here", 2},
		{strings.Repeat("\x7fELF\x02\x03,", 9), "not a text file", 0},
		{strings.Replace(podJSON, `"b"`, strings.Repeat("[", 9000)+strings.Repeat("]", 9000), 1), "file:7: expected a single value", 1},
		{"rate: 2.50\n", "this is a price book, whose rates go in a list", 0},
		{"listen: 127.0.0.1:8080\ndata: /var/lib/gputally\n", "this is YAML, but neither", 0},
		{"period: 5\n", "this is YAML, but neither", 0},
		{"<!DOCTYPE html>\n<title>Sign in</title>\n", "this is a web page", 0},
		{"NAMESPACE   NAME   READY   STATUS    RESTARTS   AGE\ndefault     a      1/1     Running   0          2d\n", "kubectl's short table", 0},
		{" JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n    12       gpu    train      ana  R       1:02      1 g1\n", "the output of squeue", 0},
		{"sacct: error: Problem talking to the database: Connection refused\n", "an error message of Slurm's", 0},
		{"PK\x03\x04\x14\x00", "not an Excel workbook", 0},
		{`{"hello": "world"}`, "neither Slurm's output nor a kubectl list", 0},
		{"Dear reader\n", "not a kind of file that gputally reads", 0},
		{"1,2026-11-03,2026-11-04,8\n2,2026-11-03,2026-11-04,8\n", "name its 4 columns in order with --columns", 0},
	} {
		file, err := read(t, c.text, source.Flags{})
		if got := fmt.Sprint(err, file.Problems); !strings.Contains(got, c.want) || len(billed(file)) != c.kept {
			t.Errorf("got %s and %d records, want %s and %d", got, len(billed(file)), c.want, c.kept)
		}
	}
}

func TestWhatMayMakeABillLowIsSaid(t *testing.T) {
	for want, text := range map[string]string{
		"whose own record is missing (4100)": strings.Replace(sacctDump, "4101.0", "4100.0", 1),
		"differ by exactly an hour":          strings.Replace(sacctDump, "|106200|", "|109800|", 1),
		"have no GPU count":                  strings.Replace(jobTable, ",1024,", ",n/a,", 1),
		"taken as never started":             strings.Replace(jobTable, "2026-11-13T10:00:00", "", 1),
		"--map workers=worker_num":           "job_name,start,duration,gpu_request,worker_num\na,0,60,1,4\n",
		"have no start time":                 "JobID|State|Start|End|AllocTRES\n1|COMPLETED||2026-11-03T10:00:00|gres/gpu=1\n",
		"--dates serial":                     "id,start,end,gpus\na,46329,46330,1\n",
		"may be cut off":                     "id,start,end,gpus,team\na,0,9,1,vision\nb,0,9,1,vis",
	} {
		if file, err := read(t, text, source.Flags{}); err != nil || !strings.Contains(fmt.Sprint(file.Warnings), want) {
			t.Errorf("%v, %v; want %s", file.Warnings, err, want)
		}
	}
}

// Records that straddle blocks, and problems found by several workers, come out whole and in order.
func TestLongFiles(t *testing.T) {
	for name, layout := range map[string]struct{ header, row string }{
		"quoted":   {"id,name,start,duration,gpus\n", "%d,\"two,\nlines\",1793700000,60,%s\n"},
		"unquoted": {"JobID|JobName|Start|ElapsedRaw|AllocTRES\n", "%d|two|\nlines|1793700000|60|gres/gpu=%s\n"},
	} {
		text := []byte(layout.header)
		for id := range 60_000 {
			gpus := "1"
			if id%40 == 7 {
				gpus = "x"
			}
			text = fmt.Appendf(text, layout.row, id, gpus)
		}
		file, err := read(t, string(text), source.Flags{})
		if err != nil || file.Report.Attempts != 58_500 || file.ProblemCount != 1500 || len(file.Problems) != source.MaxProblems {
			t.Fatalf("%s: %v, %d attempts, %d problems", name, err, file.Report.Attempts, file.ProblemCount)
		}
		for i, problem := range file.Problems {
			if want := 2 + 2*(40*i+7); problem.Line != want {
				t.Fatalf("%s: problem %d is at line %d, want %d", name, i, problem.Line, want)
			}
		}
	}
}

// endless repeats its text for ever, so only a limit can end a read of it.
type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), max(1, len(p)/len(e)))), nil
}

func TestLimitsEndEndlessInput(t *testing.T) {
	header, _, _ := strings.Cut(jobTable, "a,ren")
	for _, c := range []struct {
		start    string
		rest     io.Reader
		maxBytes int64
		want     string
	}{
		{header, endless("x"), 0, "file:2: this record is longer than 4 MiB"},
		{header, endless("bad\n"), 0, "more than 1,000 records"},
		{header, endless("x"), 1 << 20, "too large"},
		{podYAML[:40], endless("  a: b\n"), 0, "longer than 4 MiB"},
		{`{"items": [{"a": "`, endless("x"), 0, "larger than 64 MiB"},
		{sinfoList, endless("n[1-99999] gpu gpu:a100:8 idle\n"), 0, "more than 500,000 nodes"},
		{sinfoList, endless(" "), 0, "longer than 4 MiB"},
		{jobTable, iotest.ErrReader(errors.New("disk on fire")), 0, "disk on fire"},
	} {
		options := source.Options{Zone: time.UTC, Origin: fleet.NoTime, MaxRecords: 1000}
		if _, err := detect.Read("file", io.MultiReader(strings.NewReader(c.start), c.rest), c.maxBytes, options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v, want %s", err, c.want)
		}
	}
}

// Whatever a reader accepts, the server must be able to store and read back,
// and the ledger to balance.
func FuzzRead(f *testing.F) {
	for _, text := range samples {
		f.Add(text, "")
	}
	g := gridOf(sacctDump, "|")
	f.Add(g.fixed(), "")
	f.Add(g.csv(','), "")
	f.Add(g[1:].joined("", "|#", ""), strings.Join(g[0], ","))
	f.Add("name,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time,duration\np,1,460,0,99,7,1h\n", "")
	f.Add(`{"kind":"Node","metadata":{"name":"n","labels":{"nvidia.com/gpu.replicas":"4"}},"status":{"capacity":{"nvidia.com/gpu":"8"}}}`, "")
	f.Add("11/03/2026 11:00:00;E;1.pbs;ctime=1 start=2 end=3 exec_host=g/0 exec_vnode=(g:ngpus=2) exec_gpus=g-gpu/0-1 Resource_List.select=2:ngpus=1\n", "")
	f.Add("Cluster|NodeName|TimeStart|TimeEnd|State|Reason\nc|g1|2026-11-01T05:00:00|Unknown|IDLE~|Powered down\n", "")
	f.Add(`{"kind":"List","items":[{"kind":"Node","metadata":{"name":"n","annotations":{"hami.io/node-nvidia-register":"G,10,24576,100,T,0,true:"}}},
{"kind":"Pod","metadata":{"name":"p","creationTimestamp":"2026-11-01T00:00:00Z","annotations":{"gpu-fraction":"0.5","hami.io/vgpu-devices-allocated":"G,N,6144,25:;"}},
"spec":{"nodeName":"n1","resourceClaims":[{"resourceClaimName":"c"}],"containers":[{"resources":{"limits":{"nvidia.com/gpumem":"1","nvidia.com/mig-1g.5gb.shared":"1"}}}]}}]}`, "")
	f.Fuzz(func(t *testing.T, text, columns string) {
		file, err := read(t, text, source.Flags{Columns: columns})
		if err != nil && strings.Contains(err.Error(), table.Crashed) {
			t.Fatal(err)
		}
		if err != nil || file.Report.Nodes > 1000 {
			return
		}
		var stored fleet.Records
		for event := range file.Events {
			if event.Coverage != nil && event.Coverage.To == "" {
				continue // a server dates it
			}
			if err := stored.Add(event, new(fleet.Interner)); err != nil {
				t.Fatalf("%+v: %v", event, err)
			}
		}
		stored.Nodes = append(stored.Nodes, fleet.NewNode("n1"))
		s, err := ledger.Draw(fleet.Settle(stored), ledger.NewQuery())
		if err != nil || s.Total.Split.Capacity == nil {
			t.Fatalf("unbalanced: %v", err)
		}
	})
}
