package storetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

func (s *SampleStore) wantRejection(line, want string) {
	if got := s.Try(line); !strings.Contains(got, want) {
		s.T.Helper()
		s.T.Errorf("%s: rejected with %q, want %q", line, got, want)
	}
}

// Samples runs the suite that every sample store must pass.
func Samples(t *testing.T, open OpenSamples) {
	for name, test := range map[string]func(*SampleStore){
		"standard tables": standardTables, "merge": lastValueWins, "types": typesWidenOrAreRefused, "names": namesStayApart,
		"limits": limitsRefuseByName, "retention": rollUpsOutliveRows, "backfill": backfillCountsOnce, "drop": dropFreesTheName,
		"logs": logSearch, "logs of a job": logsNameAJob, "follow": logsAreFollowed, "nodes": recentNodes, "concurrent": concurrentWrites, "scope": scopeIsNeeded,
		"crowding": ownTablesAreNotCrowdedOut, "scan": testScan, "until": untilHidesTheFuture, "read-only": sqlOnlyReads, "counters": countersIncrease, "records": recordsJoinSamples,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(NewSampleStore(t, open, sample.Limits{Tables: 12, Columns: 16, Series: 40}))
		})
	}
}

// columnsOfRawTables is JSON: each table's name, and its columns with the start of their types.
func (s *SampleStore) columnsOfRawTables() string {
	var columns, tables [][]string
	s.Must(json.Unmarshal([]byte(s.Select(`SELECT table_name, column_name, data_type FROM information_schema.columns
		WHERE table_name NOT LIKE '%hourly' ORDER BY table_name, ordinal_position`)), &columns))
	for i, c := range columns {
		if column := c[1] + " " + c[2][:2]; i > 0 && c[0] == columns[i-1][0] {
			tables[len(tables)-1][1] += "," + column
		} else {
			tables = append(tables, []string{c[0], column})
		}
	}
	text, err := json.Marshal(tables)
	s.Must(err)
	return string(text)
}

func standardTables(s *SampleStore) {
	want(s.T, s.columnsOfRawTables(), `[`+
		`["tf_gpu_usage","node VA,pool VA,uuid VA,compute_percentage DO,memory_percentage DO,memory_bytes UB,compute_tflops DO,rx DO,tx DO,temperature DO,ts TI"],`+
		`["tf_node_resources","node VA,pool VA,allocated_tflops DO,allocated_tflops_percent DO,allocated_tflops_percent_virtual DO,allocated_vram_bytes DO,`+
		`allocated_vram_percent DO,allocated_vram_percent_virtual DO,raw_cost DO,gpu_count BI,ts TI"],`+
		`["tf_system_log","component VA,container VA,namespace VA,pod VA,message VA,stream VA,timestamp VA,greptime_timestamp TI"],`+
		`["tf_system_metrics","pool VA,total_workers_cnt BI,total_nodes_cnt BI,total_allocation_fail_cnt BI,total_allocation_success_cnt BI,`+
		`total_scale_up_cnt BI,total_scale_down_cnt BI,ts TI"],`+
		`["tf_worker_resources","worker VA,workload VA,pool VA,namespace VA,qos VA,tflops_request DO,tflops_limit DO,vram_bytes_request DO,`+
		`vram_bytes_limit DO,gpu_count BI,raw_cost DO,ts TI"],`+
		`["tf_worker_usage","workload VA,worker VA,pool VA,node VA,uuid VA,compute_percentage DO,memory_bytes UB,compute_tflops DO,`+
		`compute_throttled_cnt BI,vram_freezed_cnt BI,vram_resumed_cnt BI,ts TI"]]`)
	s.Put("tf_node_metrics,node=a gpu_count=8", "tf_worker_resources,worker=w,qos=low gpu_count=1i", `tf_worker_resources,worker=w qos="high",raw_cost=2i`)
	s.wantRejection("tf_node_resources,node=a gpu_count=0.5", `"gpu_count" is of type integer`)
	s.wantRejection("tf_gpu_usage,node=a memory_bytes=-1i", `"memory_bytes" is of type unsigned integer`)
	s.WantAlways(`SELECT node, gpus, qos, gpu_count, raw_cost FROM (SELECT node, gpu_count AS gpus FROM tf_node_resources) n CROSS JOIN tf_worker_resources w`, `[["a",8,"high",1,2]]`)
}

// truth is the JSON of true, which is 1 in an engine that has no booleans.
func (s *SampleStore) truth() string {
	if _, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: "SELECT true"}); errors.As(err, new(store.QueryError)) {
		return "1"
	}
	return "true"
}

func lastValueWins(s *SampleStore) {
	s.Put("m,a=1 x=1,y=1", "m,a=1 x=2", "m,a=2 x=9")
	s.Must(s.Compact(s.T.Context()))
	s.Put(`m,a=1 z="new"`, "m,a=1,b=1 x=5", "m,a=2 x=8,ok=true")
	s.WantAlways("SELECT a, b, x, y, z, ok, ts FROM m ORDER BY a, b NULLS FIRST", `[["1",null,2,1,"new",null,"2026-11-30T12:00:00Z"],`+
		`["1","1",5,null,null,null,"2026-11-30T12:00:00Z"],["2",null,8,null,null,`+s.truth()+`,"2026-11-30T12:00:00Z"]]`)

	var rows []sample.Row
	for nanos := range int64(3) {
		rows = append(rows, sample.Row{Table: "fine", Time: Noon*1e9 + nanos, Fields: []sample.Field{{Key: "v", Value: sample.IntValue(nanos)}}})
		_, _, err := s.Write(s.T.Context(), rows)
		s.Must(errors.Join(err, s.Compact(s.T.Context())))
	}
	_, _, err := s.Write(s.T.Context(), rows)
	s.Must(err)
	s.WantAlways("SELECT count(*), sum(v) FROM fine", "[[3,3]]")
}

func typesWidenOrAreRefused(s *SampleStore) {
	s.Put(`m,k=1 i=-1i,big=9007199254740993i,u=18446744073709551615u,s="a",b=true,f=0.1`)
	s.Must(s.Compact(s.T.Context()))
	s.Put("m,k=2 i=2i", "m,k=3 i=2.5,big=4,u=7i,f=3u")
	for line, want := range map[string]string{
		`m i="x"`: `line 1: "m": field type conflict: "i" is of type float, and cannot take the text "x"`, "m big=0.5": `"big" is of type integer`,
		"m u=-1i": `"u" is of type unsigned`, "m s=1": `"s" is of type text`, "m b=1i": `"b" is of type boolean`,
		"m f=9007199254740993i": "cannot take the integer 9007199254740993 without loss", `m,fresh=1 other=1,f="x"`: `"f"`, `new a=1,a="x"`: `"a"`,
	} {
		s.wantRejection(line, want)
	}
	s.WantAlways("SELECT k, i, big, u, s, b, f FROM m ORDER BY k",
		`[["1",-1,9007199254740993,18446744073709551615,"a",`+s.truth()+`,0.1],["2",2,null,null,null,null,null],["3",2.5,4,7,null,null,3]]`)
	s.Want("SELECT count(*) FROM information_schema.columns WHERE table_name = 'm'", "[[8]]")
	s.wantRejection("m big=0.5", `"big" is of type integer`)
	s.Want("SELECT count(*) FROM information_schema.tables WHERE table_name = 'new'", "[[0]]")
}

func namesStayApart(s *SampleStore) {
	s.Put(`m,T=a,ts=b,value=c,samples=d,t_max=e t=1,value=2,file_index=3,a"b'c.d\ e=4`, "M v=5", "jobs v=6", "m_hourly v=7", `../é"'[*] v=8`)
	s.Must(s.Compact(s.T.Context()))
	s.Put(`m,T=a,ts=b,value=c,samples=d,t_max=e t=9`)
	s.WantAlways(`SELECT T_1, ts_1, value_1, t, value, file_index_1, "a""b'c.d e", (SELECT v FROM M_1), (SELECT v FROM jobs_1),
		(SELECT v FROM m_hourly_1), (SELECT v_avg FROM "../é""'[*]_hourly") FROM m`, `[["a","b","c",9,2,3,4,5,6,7,8]]`)
	s.Want("SELECT samples_1, t_max_1, t_max FROM m_hourly", `[["d","e",9]]`)
	s.Put(`inner,series=a,v0=b,_c0=c time=1,line=2,seq=3,written=4,back\\slash=5`)
	s.WantAlways(`SELECT series, v0, _c0, "time", line, seq, written FROM "inner"`, `[["a","b","c",1,2,3,4]]`)
	s.wantRejection(strings.Repeat("n", 257)+" v=1", "1 to 256 bytes")
}

func ownTablesAreNotCrowdedOut(s *SampleStore) {
	for i := range 40 {
		s.Put(fmt.Sprintf("t0,k=old%d v=1 %d", i, Noon-86400))
	}
	for i := range 40 { // the backfill has taken nothing from the present
		s.Put(fmt.Sprintf("t%d,k=%d v=1", i%6, i))
	}
	s.wantRejection("t0,k=new v=1", "the limit of 40 sets of tags")
	s.Put(
		"gpu_readings,node=n1,uuid=new utilization_percent=1",
		"DCGM_FI_DEV_GPU_UTIL,UUID=new value=1",
		"training_steps,run=new step=1i",
		`tf_system_log,pod=new message="m"`,
		"tf_node_metrics,node=new allocated_tflops=1",
	)
}

func limitsRefuseByName(s *SampleStore) {
	for i := range 40 {
		s.Put(fmt.Sprintf("t%d,k=%d f%d=1", i%6, i, i))
	}
	s.wantRejection("t0,k=new f0=1", "the limit of 40 sets of tags")
	s.Seconds.Add(3600)
	s.wantRejection("t6 v=1", `"t6": this is a new table, and the limit of 12 tables`)
	s.wantRejection("t0 a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1", `"i" is a new column, and the limit of 16 columns`)
	for i := range 40 {
		s.Put(fmt.Sprintf("t0,k=flood%d f0=1", i))
	}
	s.Put("t1,k=1 f1=2") // a series of the last hour is not locked out
}

func rollUpsOutliveRows(s *SampleStore) {
	const hour = 3600
	var lines []string
	for i := range 72 * 6 {
		lines = append(lines, fmt.Sprintf(`m,k=a v=%d,note="n" %d`, i%6, Noon-72*hour+i*600), fmt.Sprintf("kept v=1 %d", Noon-72*hour+i*600))
	}
	s.Put(lines...)
	const rollUp = "SELECT count(*), min(samples), max(samples), avg(v_avg), max(v_min), min(v_max), min(v_last), sum(v_sum), sum(v_count), min(first_ts), max(last_ts) FROM m_hourly"
	const whole = `[[72,6,6,2.5,0,5,5,1080,432,"2026-11-27T12:00:00Z","2026-11-30T11:50:00Z"]]`
	s.WantAlways(rollUp, whole)
	before := s.Usage().RawBytes

	s.Retain("kept", sample.Forever)
	s.Retain("", 5)
	if after := s.Usage().RawBytes; after >= before {
		s.T.Errorf("raw rows took %d bytes, and now %d", before, after)
	}
	s.WantAlways("SELECT count(*), min(ts), (SELECT count(*) FROM kept) FROM m", `[[30,"2026-11-30T07:00:00Z",432]]`)
	s.Seconds.Add(400 * 24 * hour)
	s.Must(s.Compact(s.T.Context()))
	s.Want("SELECT count(*), (SELECT count(*) FROM kept) FROM m", "[[0,432]]")
	s.WantAlways(rollUp, whole)

	s.Must(s.SetRetention(s.T.Context(), "m", store.RetentionChange{Hourly: new(sample.Retention(365 * 24))}))
	s.WantAlways("SELECT count(*), (SELECT count(*) FROM kept_hourly) FROM m_hourly", "[[0,72]]")
	if err := s.SetRetention(s.T.Context(), "nothing", store.RetentionChange{}); !errors.Is(err, store.ErrNoTable) {
		s.T.Error(err)
	}
}

func backfillCountsOnce(s *SampleStore) {
	const old = Noon - 100*86400
	line := func(value, seconds int) string { return fmt.Sprintf("m,k=a v=%d %d", value, old+seconds) }
	expire := func() {
		s.Seconds.Add(86400)
		s.Must(s.Compact(s.T.Context()))
		s.Want("SELECT count(*) FROM m", "[[0]]")
	}
	s.Put(line(1, 0), line(2, 10), line(3, 20))
	s.WantAlways("SELECT count(*) FROM m", "[[3]]")
	expire()
	for _, c := range []struct {
		lines []string
		want  string
	}{
		{[]string{line(1, 0), line(2, 10), line(3, 20)}, "[[3,6,3]]"}, // the same again
		{[]string{line(2, 10)}, "[[3,6,3]]"},                          // a straggler
		{[]string{line(1, 0), line(2, 10), line(4, 20)}, "[[3,7,4]]"}, // a correction
		{[]string{line(5, 30)}, "[[4,12,5]]"},                         // the rest of the hour
	} {
		s.Put(c.lines...)
		s.WantAlways("SELECT samples, v_sum, v_last FROM m_hourly", c.want)
		expire()
		s.Want("SELECT samples, v_sum, v_last FROM m_hourly", c.want)
	}
}

func dropFreesTheName(s *SampleStore) {
	s.Put("m v=1", "tf_gpu_usage extra=1")
	s.Must(s.Compact(s.T.Context()))
	s.Put("m v=2")
	s.Must(errors.Join(s.Drop(s.T.Context(), "m"), s.Drop(s.T.Context(), "tf_gpu_usage")))
	if usage := s.Usage(); usage.Files != 0 || usage.Tables != 6 {
		s.T.Errorf("%+v", usage)
	}
	s.Put(`m v="text"`)
	s.WantAlways("SELECT v, (SELECT count(*) FROM tf_gpu_usage) FROM m", `[["text",0]]`)
}

// Search returns the messages of some log lines, with | between.
func (s *SampleStore) Search(search store.LogSearch) (messages string, next int64) {
	s.T.Helper()
	page, err := s.Logs(s.T.Context(), fleet.AllAccounts(), search)
	s.Must(err)
	var found []string
	for _, line := range page.Lines {
		found = append(found, *line.Message)
	}
	return strings.Join(found, "|"), page.Next
}

func logLines(pod string, messages ...string) (lines []string) {
	for _, message := range messages {
		lines = append(lines, fmt.Sprintf(`tf_system_log,pod=%s message="%s"`, pod, message))
	}
	return lines
}

func logSearch(s *SampleStore) {
	lines := logLines("a", "CUDA Error: out of memory", "terrors abound", "NCCL_ERROR 100%", "ÉCHEC du nœud", "显存不足了", "it's (a+b)")
	s.Put(lines...)
	s.Must(s.Compact(s.T.Context()))
	s.Put(lines...)
	s.Seconds.Add(1)
	s.Put(logLines("b", "error again")...)
	s.WantAlways("SELECT count(*) FROM tf_system_log", "[[7]]")
	for _, c := range []struct {
		search store.LogSearch
		want   string
	}{
		{store.LogSearch{Words: []string{"ERROR"}}, "CUDA Error: out of memory|NCCL_ERROR 100%|error again"},
		{store.LogSearch{Words: []string{"memory", "error"}}, "CUDA Error: out of memory"},
		{store.LogSearch{Words: []string{"terror"}}, ""},
		{store.LogSearch{Words: []string{"terror*"}}, "terrors abound"},
		{store.LogSearch{Words: []string{"échec"}}, "ÉCHEC du nœud"},
		{store.LogSearch{Words: []string{"不足"}}, "显存不足了"},
		{store.LogSearch{Words: []string{"%"}}, "NCCL_ERROR 100%"},
		{store.LogSearch{Words: []string{"it's", "(a+b)"}}, "it's (a+b)"},
		{store.LogSearch{Equal: map[string]string{"pod": "b"}}, "error again"},
		{store.LogSearch{Equal: map[string]string{"pod": "' OR true --"}}, ""},
		{store.LogSearch{From: time.Unix(Noon+1, 0)}, "error again"},
		{store.LogSearch{Only: &store.LogSources{}}, ""},
		{store.LogSearch{Words: []string{"error"}, Skip: 1, Limit: 1}, "NCCL_ERROR 100%"},
		{store.LogSearch{Job: &store.LogJob{IDs: []string{"b"}}}, "error again"},
		{store.LogSearch{Job: &store.LogJob{Pods: []store.LogPod{{Name: "b"}}}}, "error again"},
		{store.LogSearch{Only: &store.LogSources{Namespaces: []string{"it's"}, Pods: []store.LogPod{{Name: "b"}, {Name: `c\`}, {Namespace: "other", Name: "a"}}}}, "error again"},
		{store.LogSearch{Words: []string{"error"}, To: time.Unix(Noon+1, 0), Limit: 1}, "NCCL_ERROR 100%"},
	} {
		if c.search.Limit == 0 {
			c.search.Limit = 10
		}
		if got, _ := s.Search(c.search); got != c.want {
			s.T.Errorf("%+v found %q, want %q", c.search, got, c.want)
		}
	}
}

func logsNameAJob(s *SampleStore) {
	own := []string{"*** JOB 100 ON gpu01 CANCELLED", "oom_kill event in StepId=100.0", "_job_complete: JobId=100 done"}
	for _, message := range append([]string{"step 100", "job 1000", "JobId=100_2", "cronjob 100"}, own...) {
		s.Put(fmt.Sprintf(`tf_system_log,component=slurmd message="%s"`, message))
	}
	s.Put(logLines("other", "job 100 of 250")...)
	got, _ := s.Search(store.LogSearch{Job: &store.LogJob{IDs: []string{"100"}}, Limit: 10})
	if want := strings.Join(own, "|"); got != want {
		s.T.Errorf("found %q, want %q", got, want)
	}
}

func logsAreFollowed(s *SampleStore) {
	_, next := s.Search(store.LogSearch{Limit: 2})
	follow := func(want string) {
		s.T.Helper()
		var got string
		if got, next = s.Search(store.LogSearch{After: &next, Limit: 2}); got != want {
			s.T.Fatalf("followed %q, want %q", got, want)
		}
	}
	follow("")
	s.Put(logLines("a", "z", "y", "x")...)
	follow("z|y")
	s.Must(s.Compact(s.T.Context()))
	s.Reopen()
	s.Seconds.Add(-60) // a line that comes late is new all the same
	s.Put(logLines("a", "w")...)
	follow("x|w")
	follow("")
}

func recentNodes(s *SampleStore) {
	s.Put(fmt.Sprint("tf_node_resources,node=a,pool=p gpu_count=1i ", Noon-7200), fmt.Sprint("tf_node_resources,node=a,pool=p gpu_count=2i ", Noon-60),
		"tf_node_resources,node=a,pool=p allocated_tflops=1,allocated_tflops_percent=2,allocated_vram_bytes=3,allocated_vram_percent=4,"+
			"allocated_tflops_percent_virtual=5,allocated_vram_percent_virtual=6,raw_cost=0.252")
	latest, err := s.NodeMetrics(s.T.Context(), fleet.AllAccounts(), time.Unix(Noon-3600, 0), false)
	s.Must(err)
	all, err := s.NodeMetrics(s.T.Context(), fleet.AllAccounts(), time.Unix(Noon-3600, 0), true)
	s.Must(err)
	got, err := json.Marshal(latest)
	s.Must(err)
	if len(all) != 2 || string(got) != `[{"nodeName":"a","poolName":"p","allocatedTflops":1,"allocatedTflopsPercent":2,"allocatedVramBytes":3,"allocatedVramPercent":4,`+
		`"allocatedTflopsPercentToVirtualCap":5,"allocatedVramPercentToVirtualCap":6,"rawCost":0.252,"gpuCount":null,"lastRecordTime":"2026-11-30T12:00:00Z"}]` {
		s.T.Errorf("%d rows, and the latest are %s", len(all), got)
	}
}

func concurrentWrites(s *SampleStore) {
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := range 25 {
				s.Put(fmt.Sprintf("m,k=%d v=1,f%d=1 %d", writer, i%5, Noon+i), "doomed v=1")
			}
		})
	}
	s.Put("m,k=0 v=1", "doomed v=1")
	for range 4 {
		s.Want("SELECT count(*) - sum(v) FROM m", "[[0]]")
		if err := errors.Join(s.Drop(s.T.Context(), "doomed"), s.Compact(s.T.Context())); err != nil && !errors.Is(err, store.ErrNoTable) {
			s.T.Error(err)
		}
	}
	writers.Wait()
	s.WantAlways("SELECT count(*), sum(v) FROM m", "[[200,200]]")
}

func untilHidesTheFuture(s *SampleStore) {
	s.Put(fmt.Sprint("m v=1 ", Noon-60), fmt.Sprint("m v=2 ", Noon))
	result, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: "SELECT sum(v) FROM m", Until: time.Unix(Noon-60, 0)})
	s.Must(err)
	want(s.T, string(result.Rows), "[[1]]")
	result, err = s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: "SELECT sum(v), (SELECT sum(v_sum) FROM m_hourly) FROM m", Since: time.Unix(Noon, 0)})
	s.Must(err)
	want(s.T, string(result.Rows), "[[2,2]]")
}

func scopeIsNeeded(s *SampleStore) {
	ctx, scope := s.T.Context(), fleet.Accounts("vision")
	_, errQuery := s.Query(ctx, scope, store.Query{SQL: "SELECT 1"})
	_, errLogs := s.Logs(ctx, scope, store.LogSearch{Limit: 1, After: new(int64(1<<20 - 1))})
	_, errNodes := s.NodeMetrics(ctx, scope, time.Time{}, false)
	_, errTables := s.Tables(ctx, scope)
	for i, err := range []error{errQuery, errLogs, errNodes, errTables} {
		if !errors.Is(err, store.ErrScope) {
			s.T.Errorf("read %d: %v", i, err)
		}
	}
}
