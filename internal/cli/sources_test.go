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

// nodeAt is a node that was made, and last heard from, at some hours of November 1.
func nodeAt(name string, made, heard int) string {
	return fmt.Sprintf(`{"kind": "Node", "metadata": {"name": %q, "creationTimestamp": "2026-11-01T%02d:00:00Z"}, "status": {"capacity": {"nvidia.com/gpu": "8"},
		"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-11-01T%02d:00:00Z"}]}}`, name, made, heard)
}

// podAt is a running pod. More is further fields of its spec.
func podAt(path, node string, made int, limits, more string) string {
	namespace, name, _ := strings.Cut(path, "/")
	return fmt.Sprintf(`{"kind": "Pod", "metadata": {"name": %q, "namespace": %q, "uid": %q, "creationTimestamp": "2026-11-01T%02d:00:00Z"},
		"spec": {"nodeName": %q, "containers": [{"resources": {"limits": {%s}}}] %s}, "status": {"phase": "Running"}}`, name, namespace, path, made, node, limits, more)
}

const oneGPU = `"nvidia.com/gpu": "1"`

var tenHours = []string{"--from", "2026-11-01T00:00", "--to", "2026-11-01T10:00"}

func TestALaterListEndsWhatItLacksOfItsOwnScope(t *testing.T) {
	train, dns := podAt("a/train", "n1", 0, oneGPU, ""), podAt("kube-system/dns", "n1", 0, "", "")
	first, later := listOf(nodeAt("n1", 0, 1), train, dns), listOf(nodeAt("n1", 0, 2), dns, podAt("b/web", "n1", 2, "", ""))
	const ended, runsOn = "3600", "36000"
	for name, c := range map[string]struct {
		lists []string
		want  string
	}{
		"all namespaces":       {[]string{first, later}, ended},
		"in the other order":   {[]string{later, first}, ended},
		"both in one file":     {[]string{first + "\n" + later}, ended},
		"its own namespace":    {[]string{first, listOf(podAt("a/next", "n2", 2, "", ""))}, ended},
		"its node is replaced": {[]string{first, listOf(nodeAt("n2", 2, 3))}, ended},
		"another namespace":    {[]string{first, listOf(nodeAt("n1", 0, 2), podAt("b/web", "n1", 2, "", ""))}, runsOn},
		"another cluster":      {[]string{first, listOf(nodeAt("m1", 0, 2), podAt("kube-system/other", "m1", 0, "", ""), podAt("a/x", "m1", 2, "", ""))}, runsOn},
		"a list that is cut":   {[]string{first, later[:len(later)-2]}, runsOn},
		"one page of a list":   {[]string{first, strings.Replace(later, `"kind": "List"`, `"kind": "List", "metadata": {"continue": "x"}`, 1)}, runsOn},
		"a single pod":         {[]string{first, podAt("a/next", "n1", 2, "", "")}, runsOn},
		"it is seen again":     {[]string{first, later, listOf(nodeAt("n1", 0, 3), train, dns)}, runsOn},
	} {
		var files []string
		for _, list := range c.lists {
			files = append(files, writeFile(t, list))
		}
		if got := bothWays(t, files...)(tenHours...).Total.GPUSeconds; got != c.want {
			t.Errorf("%s: %s GPU-seconds, want %s", name, got, c.want)
		}
	}
}

func TestASharedCardOfUnknownSizeIsUnpriced(t *testing.T) {
	const claimed = `, "resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]`
	const partial = `{"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "a"}, "status": {"allocation": {"devices": {"results": [
		{"driver": "gpu.example.com", "pool": "p", "device": "d", "consumedCapacity": {"memory": "1Gi"}}]}}}}`
	for reason, items := range map[string][]string{
		"aliyun.com/gpu-mem is not understood":     {podAt("a/p", "n1", 0, `"aliyun.com/gpu-mem": "4"`, "")},
		"tencent.com/vcuda-core is not understood": {podAt("a/p", "n1", 0, `"tencent.com/vcuda-core": "30"`, "")},
		"example.com/gpu-core is not understood":   {podAt("a/p", "n1", 0, oneGPU+`, "example.com/gpu-core": "30"`, "")},
		"how much the card has":                    {podAt("a/p", "n1", 0, oneGPU+`, "nvidia.com/gpumem": "3000"`, "")},
		"among how many":                           {podAt("a/p", "n1", 0, `"nvidia.com/mig-1g.5gb.shared": "1"`, "")},
		"lacks its resource claim":                 {podAt("a/p", "n1", 0, "", claimed)},
		"no resource slice says":                   {podAt("a/p", "n1", 0, "", claimed), partial},
	} {
		s := bothWays(t, writeFile(t, listOf(items...)))(tenHours...)
		if s.Total.Cost != nil || len(s.Unpriced) != 1 || !strings.Contains(*s.Unpriced[0].Reason, reason) {
			t.Errorf("%s: %+v, %+v", reason, s.Total, s.Unpriced)
		}
	}
	adapters := podAt("a/p", "n1", 0, oneGPU+`, "nvidia.com/roce_gdr": "1", "nvidia.com/rail0": "1", "rdma/gpudirect": "1"`, "")
	if total := statement(t, append(tenHours, writeFile(t, listOf(adapters)), "--rate", "1")...).Total; total.UnpricedGPUSeconds != "0" {
		t.Errorf("network adapters are taken for GPUs: %+v", total)
	}
}

func TestPodsThatShareAClaimTakeTurns(t *testing.T) {
	const claimed = `, "resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]`
	const claim = `{"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "a"}, "status": {"allocation": {"devices": {"results": [
		{"driver": "gpu.nvidia.com", "pool": "p", "device": "gpu-0"}]}}}}`
	first, second := podAt("a/first", "n1", 0, "", claimed), podAt("a/second", "n1", 1, "", claimed)
	s := bothWays(t, writeFile(t, listOf(nodeAt("n1", 0, 4), first, second, claim)), writeFile(t, listOf(nodeAt("n1", 0, 5), second, claim)))(append(tenHours, "--by", "job")...)
	var got []string
	for _, line := range s.Lines {
		got = append(got, *line.Key[ledger.Job]+" "+line.GPUSeconds)
	}
	if strings.Join(got, ", ") != "a/second 21600, a/first 14400" {
		t.Error(got)
	}
}

const sacctHeader = "JobID|Account|State|Submit|Eligible|Start|End|NodeList|AllocTRES\n"

// sacctRow is a job of one GPU on g1. Its times are days and hours of November.
func sacctRow(id int, submit, eligible, start, end string) string {
	return fmt.Sprintf("%d|a|COMPLETED|2026-11-%s:00:00|2026-11-%s:00:00|2026-11-%s:00:00|2026-11-%s:00:00|g1|gres/gpu=1\n", id, submit, eligible, start, end)
}

func TestCapacityIsWhatExistsIsPoweredAndIsCovered(t *testing.T) {
	job := sacctHeader + sacctRow(1, "01T02", "01T02", "01T02", "01T03")
	const events = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason\n"
	for name, c := range map[string]struct {
		files  []string
		window []string
		want   string // capacity, unavailable, unallocated and oversold, in GPU-hours
	}{
		"a cloud node exists while its job runs": {[]string{job, "g[1-9]|p|gpu:4|idle~\n"}, tenHours, "4 0 3 0"},
		"past outages": {
			[]string{job, "g1|p|gpu:4|idle\n", events + "|g1|2026-11-01T05:00:00|2026-11-01T07:00:00|DOWN|fan\n|g1|2026-11-01T06:00:00|2026-11-01T08:00:00|DRAIN|ECC\n"},
			tenHours, "40 12 27 0",
		},
		"an outage dates a list's state":      {[]string{job, "g1|p|gpu:4|drained\n", events + "|g1|2026-11-01T09:00:00|Unknown|DRAIN|ECC\n"}, tenHours, "40 4 35 0"},
		"events say when it was powered down": {[]string{job, "g1|p|gpu:4|idle~\n", events + "|g1|2026-11-01T05:00:00|Unknown|IDLE~|Powered down\n"}, tenHours, "20 0 19 0"},
		"one old job in a dump": {
			[]string{sacctHeader + sacctRow(1, "01T00", "01T00", "01T00", "21T00") + sacctRow(2, "20T00", "20T00", "20T00", "21T00"), "g1|p|gpu:4|idle\n"},
			nil, "552 0 48 0",
		},
		"a gap between dumps": {[]string{job, sacctHeader + sacctRow(2, "20T00", "20T00", "20T00", "20T01"), "g1|p|gpu:4|idle\n"}, nil, "8 0 6 0"},
	} {
		var files []string
		for _, text := range c.files {
			files = append(files, writeFile(t, text))
		}
		split := bothWays(t, files...)(c.window...).Total.Split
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
	dump := "$ sacct -P --format=JobID,Account,State,Submit,Eligible,Start,End,NodeList,AllocTRES\n" + sacctHeader + sacctRow(1, "01T00", "01T05", "01T06", "01T07")
	total := bothWays(t, writeFile(t, dump))().Total
	if *total.Wait.Median != "3600" || *total.Blocked.Median != "18000" {
		t.Errorf("it waited %s s after being blocked for %s s", *total.Wait.Median, *total.Blocked.Median)
	}
}

func TestAPBSLogBillsEachRunOnce(t *testing.T) {
	const job = `user=u group=g account="lab 1" project=_pbs_project_default queue=gpu ctime=1793699000 etime=1793699900 `
	const placed = "exec_host=g1/0*4+g2/0*4 exec_vnode=(g1:ncpus=4:ngpus=2)+(g2:ncpus=4:ngpus=2) Resource_List.gpu_type=a100 Resource_List.ngpus=4 "
	log := strings.Join([]string{
		"11/03/2026 09:00:00;L;license;floating license hour:0 day:0",
		"11/03/2026 09:43:20;Q;1.pbs;" + job + "Resource_List.ngpus=4",
		"11/03/2026 10:00:00;S;1.pbs;" + job + placed + "start=1793700000",
		"11/03/2026 10:10:00;R;1.pbs;" + job + placed + "start=1793700000 end=1793700600 Exit_status=-11",
		"11/03/2026 10:20:00;S;1.pbs;" + job + placed + "start=1793701200",
		"11/03/2026 10:30:00;E;1.pbs;" + job + placed + "start=1793701200 end=1793701800 Exit_status=0",
		"11/03/2026 10:30:00;E;2[].pbs;" + job + "start=1793700000 end=1793701800 Resource_List.ngpus=1",
		"11/03/2026 10:30:00;E;2[1].pbs;" + job + "start=1793700000 end=1793700100 Resource_List.select=3:ncpus=1:ngpus=1",
		"11/03/2026 10:30:00;E;3.torque;user=u group=physics ctime=1793700000 start=1793700000 end=1793700010 exec_gpus=g1-gpu/0+g1-gpu/2-3",
		"11/03/2026 10:31:00;Q;4.pbs;" + job + "Resource_List.ngpus=1",
		"11/03/2026 10:32:00;D;4.pbs;requestor=u@login",
	}, "\n")
	s := bothWays(t, writeFile(t, log))()
	got := fmt.Sprint(*s.Lines[0].Key[ledger.Account], " ", s.Lines[0].GPUSeconds, " ", s.Lines[0].Attempts, ", ", *s.Lines[1].Key[ledger.Account], " ", s.Lines[1].GPUSeconds, ", ", s.Total.NeverStarted)
	if got != "lab 1 5100 3, physics 30, 1" {
		t.Error(got)
	}
}

func TestAWorkbookGivesItsStoredValues(t *testing.T) {
	book, start := excelize.NewFile(), time.Date(2026, 11, 1, 10, 0, 7, 0, time.UTC)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	rounded, err := book.NewStyle(&excelize.Style{NumFmt: 1})
	check(err)
	for sheet, rows := range map[string][][]any{
		"Sheet1":   {{"Prepared for finance"}},
		"November": {{"GPU jobs"}, {}, {"job id", "team", "start", "elapsed", "gpus"}, {1, "a", start, 90*time.Minute + time.Second, 0.5}},
		"December": {{"id", "account", "start", "end", "gpus"}, {2, "b, c", start.AddDate(0, 1, 0), start.AddDate(0, 1, 1), 2}},
	} {
		_, err := book.NewSheet(sheet)
		check(err)
		for i, row := range rows {
			check(book.SetSheetRow(sheet, fmt.Sprint("A", i+1), &row))
		}
	}
	check(book.SetCellStyle("November", "E4", "E4", rounded))
	path := filepath.Join(t.TempDir(), "jobs.xlsx")
	check(book.SaveAs(path))
	s := bothWays(t, path)()
	if *s.From != "2026-11-01T10:00:07Z" || s.Total.GPUSeconds != "175500.5" || !strings.Contains(strings.Join(s.Warnings, " "), `the sheet "Sheet1" is left out`) {
		t.Errorf("%s %+v %q", *s.From, s.Total, s.Warnings)
	}
	if capacity := statement(t, "--nodes", writeFile(t, "server;installed_gpus;gpu_memory\ng1;4;80\n"), path, "--from", "2026-11-01T10:00", "--to", "2026-11-01T10:01").Total.Split.Capacity; *capacity != "240" {
		t.Error(*capacity)
	}
}
