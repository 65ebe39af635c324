package cli_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

func listOf(items ...string) string {
	return `{"kind": "List", "items": [` + strings.Join(items, ",") + `]}`
}

// nodeAt returns a node of eight GPUs. It was created and last heard from at the given hours of November 1.
func nodeAt(name string, made, heard int) string {
	return fmt.Sprintf(`{"kind": "Node", "metadata": {"name": %q, "creationTimestamp": "2026-11-01T%02d:00:00Z"},
		"status": {"capacity": {"nvidia.com/gpu": "8"},
		"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-11-01T%02d:00:00Z"}]}}`,
		name, made, heard)
}

// podAt returns a running pod that was created at an hour of November 1. Its path is NAMESPACE/NAME, and more
// holds further fields of its spec, each after a comma.
func podAt(path, node string, made int, limits, more string) string {
	namespace, name, _ := strings.Cut(path, "/")
	return fmt.Sprintf(`{"kind": "Pod",
		"metadata": {"name": %q, "namespace": %q, "uid": %q, "creationTimestamp": "2026-11-01T%02d:00:00Z"},
		"spec": {"nodeName": %q, "containers": [{"resources": {"limits": {%s}}}] %s},
		"status": {"phase": "Running"}}`,
		name, namespace, path, made, node, limits, more)
}

// cpuPodAt is like podAt, for a pod that has no GPU.
func cpuPodAt(path, node string, made int) string { return podAt(path, node, made, "", "") }

const (
	oneGPU = `"nvidia.com/gpu": "1"`
	// claimed is the part of a pod's spec that refers to the resource claim c.
	claimed = `, "resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]`
)

var tenHours = []string{"--from", "2026-11-01T00:00", "--to", "2026-11-01T10:00"}

func TestALaterListEndsWhatItLacksOfItsOwnScope(t *testing.T) {
	train := podAt("a/train", "n1", 0, oneGPU, "")
	dns := cpuPodAt("kube-system/dns", "n1", 0)
	web := cpuPodAt("b/web", "n1", 2)
	first := listOf(nodeAt("n1", 0, 1), train, dns)
	later := listOf(nodeAt("n1", 0, 2), dns, web)
	otherCluster := listOf(nodeAt("m1", 0, 2), cpuPodAt("kube-system/other", "m1", 0), cpuPodAt("a/x", "m1", 2))
	onePage := strings.Replace(later, `"kind": "List"`, `"kind": "List", "metadata": {"continue": "x"}`, 1)
	// These are train's GPU-seconds if it ended when it was last seen, and if it runs for all ten hours.
	const (
		ended  = "3600"
		runsOn = "36000"
	)
	for name, c := range map[string]struct {
		lists []string
		want  string
	}{
		"all namespaces":       {lists: []string{first, later}, want: ended},
		"in the other order":   {lists: []string{later, first}, want: ended},
		"both in one file":     {lists: []string{first + "\n" + later}, want: ended},
		"its own namespace":    {lists: []string{first, listOf(cpuPodAt("a/next", "n2", 2))}, want: ended},
		"its node is replaced": {lists: []string{first, listOf(nodeAt("n2", 2, 3))}, want: ended},
		"another namespace":    {lists: []string{first, listOf(nodeAt("n1", 0, 2), web)}, want: runsOn},
		"another cluster":      {lists: []string{first, otherCluster}, want: runsOn},
		"a list that is cut":   {lists: []string{first, later[:len(later)-2]}, want: runsOn},
		"one page of a list":   {lists: []string{first, onePage}, want: runsOn},
		"a single pod":         {lists: []string{first, cpuPodAt("a/next", "n1", 2)}, want: runsOn},
		"it is seen again":     {lists: []string{first, later, listOf(nodeAt("n1", 0, 3), train, dns)}, want: runsOn},
	} {
		draw := bothWays(t, writeFiles(t, c.lists...)...)
		if got := draw(tenHours...).Total.GPUSeconds; got != c.want {
			t.Errorf("%s: %s GPU-seconds, want %s", name, got, c.want)
		}
	}
}

func TestASharedCardOfUnknownSizeIsUnpriced(t *testing.T) {
	const partial = `{"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "a"},
		"status": {"allocation": {"devices": {"results": [
		{"driver": "gpu.example.com", "pool": "p", "device": "d", "consumedCapacity": {"memory": "1Gi"}}]}}}}`
	asksFor := func(limits string) string { return podAt("a/p", "n1", 0, limits, "") }
	withClaim := podAt("a/p", "n1", 0, "", claimed)
	for reason, items := range map[string][]string{
		"aliyun.com/gpu-mem is not understood":     {asksFor(`"aliyun.com/gpu-mem": "4"`)},
		"tencent.com/vcuda-core is not understood": {asksFor(`"tencent.com/vcuda-core": "30"`)},
		"example.com/gpu-core is not understood":   {asksFor(oneGPU + `, "example.com/gpu-core": "30"`)},
		"how much the card has":                    {asksFor(oneGPU + `, "nvidia.com/gpumem": "3000"`)},
		"among how many":                           {asksFor(`"nvidia.com/mig-1g.5gb.shared": "1"`)},
		"lacks its resource claim":                 {withClaim},
		"no resource slice says":                   {withClaim, partial},
	} {
		draw := bothWays(t, writeFile(t, listOf(items...)))
		s := draw(tenHours...)
		if s.Total.Cost != nil || len(s.Unpriced) != 1 || !strings.Contains(*s.Unpriced[0].Reason, reason) {
			t.Errorf("%s: %+v, %+v", reason, s.Total, s.Unpriced)
		}
	}

	adapters := asksFor(oneGPU + `, "nvidia.com/roce_gdr": "1", "nvidia.com/rail0": "1", "rdma/gpudirect": "1"`)
	total := statement(t, append(tenHours, writeFile(t, listOf(adapters)), "--rate", "1")...).Total
	if total.UnpricedGPUSeconds != "0" {
		t.Errorf("network adapters are taken for GPUs: %+v", total)
	}
}

func TestPodsThatShareAClaimTakeTurns(t *testing.T) {
	const claim = `{"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "a"},
		"status": {"allocation": {"devices": {"results": [
		{"driver": "gpu.nvidia.com", "pool": "p", "device": "gpu-0"}]}}}}`
	first := podAt("a/first", "n1", 0, "", claimed)
	second := podAt("a/second", "n1", 1, "", claimed)
	draw := bothWays(t,
		writeFile(t, listOf(nodeAt("n1", 0, 4), first, second, claim)),
		writeFile(t, listOf(nodeAt("n1", 0, 5), second, claim)))
	var got []string
	for _, line := range draw(append(tenHours, "--by", "job")...).Lines {
		got = append(got, *line.Key[ledger.Job]+" "+line.GPUSeconds)
	}
	if strings.Join(got, ", ") != "a/second 21600, a/first 14400" {
		t.Error(got)
	}
}

const sacctHeader = "JobID|Account|State|Submit|Eligible|Start|End|NodeList|AllocTRES\n"

// sacctRow returns a job of one GPU on g1. Its times are days and hours of November, such as "01T02".
func sacctRow(id int, submit, eligible, start, end string) string {
	const row = "%d|a|COMPLETED|2026-11-%s:00:00|2026-11-%s:00:00|2026-11-%s:00:00|2026-11-%s:00:00|g1|gres/gpu=1\n"
	return fmt.Sprintf(row, id, submit, eligible, start, end)
}

func TestCapacityIsWhatExistsIsPoweredAndIsCovered(t *testing.T) {
	job := sacctHeader + sacctRow(1, "01T02", "01T02", "01T02", "01T03")
	const (
		idleNode = "g1|p|gpu:4|idle\n"
		events   = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason\n"
		outages  = events +
			"|g1|2026-11-01T05:00:00|2026-11-01T07:00:00|DOWN|fan\n" +
			"|g1|2026-11-01T06:00:00|2026-11-01T08:00:00|DRAIN|ECC\n"
		drained     = events + "|g1|2026-11-01T09:00:00|Unknown|DRAIN|ECC\n"
		poweredDown = events + "|g1|2026-11-01T05:00:00|Unknown|IDLE~|Powered down\n"
	)
	for name, c := range map[string]struct {
		files  []string
		window []string
		want   string // capacity, unavailable, unallocated and oversold, in GPU-hours
	}{
		"a cloud node exists while its job runs": {
			files:  []string{job, "g[1-9]|p|gpu:4|idle~\n"},
			window: tenHours,
			want:   "4 0 3 0",
		},
		"past outages": {
			files:  []string{job, idleNode, outages},
			window: tenHours,
			want:   "40 12 27 0",
		},
		"an outage dates a list's state": {
			files:  []string{job, "g1|p|gpu:4|drained\n", drained},
			window: tenHours,
			want:   "40 4 35 0",
		},
		"events say when it was powered down": {
			files:  []string{job, "g1|p|gpu:4|idle~\n", poweredDown},
			window: tenHours,
			want:   "20 0 19 0",
		},
		"one old job in a dump": {
			files: []string{
				sacctHeader +
					sacctRow(1, "01T00", "01T00", "01T00", "21T00") +
					sacctRow(2, "20T00", "20T00", "20T00", "21T00"),
				idleNode,
			},
			want: "552 0 48 0",
		},
		"a gap between dumps": {
			files: []string{job, sacctHeader + sacctRow(2, "20T00", "20T00", "20T00", "20T01"), idleNode},
			want:  "8 0 6 0",
		},
	} {
		draw := bothWays(t, writeFiles(t, c.files...)...)
		split := draw(c.window...).Total.Split
		var got []string
		for _, seconds := range []*string{split.Capacity, split.Unavailable, split.Unallocated, split.Oversold} {
			length, _ := time.ParseDuration(*seconds + "s")
			got = append(got, fmt.Sprint(length.Hours()))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAWaitRunsFromWhenAJobWasEligible(t *testing.T) {
	const prompt = "$ sacct -P --format=JobID,Account,State,Submit,Eligible,Start,End,NodeList,AllocTRES\n"
	draw := bothWays(t, writeFile(t, prompt+sacctHeader+sacctRow(1, "01T00", "01T05", "01T06", "01T07")))
	total := draw().Total
	if *total.Wait.Median != "3600" || *total.Blocked.Median != "18000" {
		t.Errorf("it waited %s s after being blocked for %s s", *total.Wait.Median, *total.Blocked.Median)
	}
}

func TestAPBSLogBillsEachRunOnce(t *testing.T) {
	const job = `user=u group=g account="lab 1" project=_pbs_project_default queue=gpu ` +
		"ctime=1793699000 etime=1793699900 "
	const placed = "exec_host=g1/0*4+g2/0*4 exec_vnode=(g1:ncpus=4:ngpus=2)+(g2:ncpus=4:ngpus=2) " +
		"Resource_List.gpu_type=a100 Resource_List.ngpus=4 "
	log := strings.Join([]string{
		"11/03/2026 09:00:00;L;license;floating license hour:0 day:0",
		"11/03/2026 09:43:20;Q;1.pbs;" + job + "Resource_List.ngpus=4",
		"11/03/2026 10:00:00;S;1.pbs;" + job + placed + "start=1793700000",
		"11/03/2026 10:10:00;R;1.pbs;" + job + placed + "start=1793700000 end=1793700600 Exit_status=-11",
		"11/03/2026 10:20:00;S;1.pbs;" + job + placed + "start=1793701200",
		"11/03/2026 10:30:00;E;1.pbs;" + job + placed + "start=1793701200 end=1793701800 Exit_status=0",
		"11/03/2026 10:30:00;E;2[].pbs;" + job + "start=1793700000 end=1793701800 Resource_List.ngpus=1",
		"11/03/2026 10:30:00;E;2[1].pbs;" + job +
			"start=1793700000 end=1793700100 Resource_List.select=3:ncpus=1:ngpus=1",
		"11/03/2026 10:30:00;E;3.torque;user=u group=physics ctime=1793700000 " +
			"start=1793700000 end=1793700010 exec_gpus=g1-gpu/0+g1-gpu/2-3",
		"11/03/2026 10:31:00;Q;4.pbs;" + job + "Resource_List.ngpus=1",
		"11/03/2026 10:32:00;D;4.pbs;requestor=u@login",
	}, "\n")
	draw := bothWays(t, writeFile(t, log))
	s := draw()
	if lab := s.Lines[0]; *lab.Key[ledger.Account] != "lab 1" || lab.GPUSeconds != "5100" || lab.Attempts != 3 {
		t.Errorf("want 5100 GPU-seconds in 3 attempts for lab 1: %+v", lab)
	}
	if physics := s.Lines[1]; *physics.Key[ledger.Account] != "physics" || physics.GPUSeconds != "30" {
		t.Errorf("want 30 GPU-seconds for physics: %+v", physics)
	}
	if s.Total.NeverStarted != 1 {
		t.Errorf("%d jobs never started, want 1", s.Total.NeverStarted)
	}
}

func TestAWorkbookGivesItsStoredValues(t *testing.T) {
	book := excelize.NewFile()
	start := time.Date(2026, 11, 1, 10, 0, 7, 0, time.UTC)
	for sheet, rows := range map[string][][]any{
		"Sheet1": {{"Prepared for finance"}},
		"November": {
			{"GPU jobs"},
			{},
			{"job id", "team", "start", "elapsed", "gpus"},
			{1, "a", start, 90*time.Minute + time.Second, 0.5},
		},
		"December": {
			{"id", "account", "start", "end", "gpus"},
			{2, "b, c", start.AddDate(0, 1, 0), start.AddDate(0, 1, 1), 2},
		},
	} {
		_, err := book.NewSheet(sheet)
		must(t, err)
		for i, row := range rows {
			must(t, book.SetSheetRow(sheet, fmt.Sprint("A", i+1), &row))
		}
	}
	// This style displays the half GPU as a whole number.
	rounded, err := book.NewStyle(&excelize.Style{NumFmt: 1})
	must(t, err)
	must(t, book.SetCellStyle("November", "E4", "E4", rounded))
	path := filepath.Join(t.TempDir(), "jobs.xlsx")
	must(t, book.SaveAs(path))

	draw := bothWays(t, path)
	s := draw()
	if *s.From != "2026-11-01T10:00:07Z" || s.Total.GPUSeconds != "175500.5" {
		t.Errorf("%s %+v", *s.From, s.Total)
	}
	if !strings.Contains(strings.Join(s.Warnings, " "), `the sheet "Sheet1" is left out`) {
		t.Errorf("the warnings are %q", s.Warnings)
	}

	nodes := writeFile(t, "server;installed_gpus;gpu_memory\ng1;4;80\n")
	oneMinute := statement(t, "--nodes", nodes, path, "--from", "2026-11-01T10:00", "--to", "2026-11-01T10:01")
	if got := *oneMinute.Total.Split.Capacity; got != "240" {
		t.Errorf("the capacity is %s, want 240", got)
	}
}
