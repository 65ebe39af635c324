package detect_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
)

func read(t testing.TB, text string, flags source.Flags) (*source.Result, error) {
	t.Helper()
	options, err := flags.Options(time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	return detect.Read("file", strings.NewReader(text), 0, options)
}

// billed lists all that a statement takes from a file, in a fixed order.
func billed(file *source.Result) []string {
	var lines []string
	for _, a := range file.Records.Attempts {
		line := fmt.Sprint(a.ID, " ", a.Account, " ", a.User, " ", strings.ToUpper(a.State), " ", a.Nodes, " ", a.Devices, " ", a.Submit)
		if a.Start.Known() {
			line += fmt.Sprint(" ", a.Held())
		}
		lines = append(lines, line)
	}
	for _, n := range file.Records.Nodes {
		lines = append(lines, fmt.Sprint(n.Name, " ", n.Pools, " ", n.Devices, " down ", n.Unavailable))
	}
	slices.Sort(lines)
	return lines
}

// clean reads a file that must have no fault.
func clean(t *testing.T, text string, flags source.Flags) []string {
	t.Helper()
	file, err := read(t, text, flags)
	if err != nil || file.ProblemCount > 0 || len(billed(file)) == 0 {
		t.Fatalf("error %v, problems %v, %d records, in:\n%.1500s", err, file.Problems, len(billed(file)), text)
	}
	return billed(file)
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

const sacctDump = `JobID|JobName|User|Account|Partition|State|Submit|Start|End|ElapsedRaw|NodeList|AllocTRES
4101|train|renée|vision|gpu|COMPLETED|2026-11-03T09:00:00|2026-11-03T10:00:00|2026-11-03T11:30:00|5400|n[1-2,4]|billing=8,cpu=8,gres/gpu:a100=6,gres/gpu=6,mem=4G,node=3
4101.0|python||vision||COMPLETED|2026-11-03T10:01:00|2026-11-03T10:01:00|2026-11-03T11:30:00|5340|n[1-2,4]|cpu=8,gres/gpu:a100=6,gres/gpu=6,mem=4G,node=3
4102|eval|bo|nlp|gpu|CANCELLED by 7|2026-11-13T09:00:00|2026-11-13T10:00:00|2026-11-14T15:30:00|106200|n1|billing=1,cpu=1,gres/gpu=12,mem=4G,node=1
`

const jobTable = `job_id,user,team,status,submit_time,start_time,end_time,gpu_count,gpu_type
a,renée,vision,Completed,2026-11-03T09:00:00,2026-11-03T10:00:00,2026-11-03T11:30:00,0.5,a100
b,bo,nlp,Failed,2026-11-13T09:00:00,2026-11-13T10:00:00,2026-11-14T15:30:00,1024,h100
`

const podJSON = `{
  "apiVersion": "v1",
  "items": [
    {"kind": "Pod", "metadata": {"name": "a", "namespace": "renée", "uid": "1", "annotations": {"x": "a \"}\" \\"}},
     "spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]},
     "status": {"phase": "Running", "startTime": "2026-11-03T10:00:00Z"}},
    {"kind": "Pod", "metadata": {"name": "b", "uid": "2", "deletionTimestamp": "2026-11-13T10:00:00Z"},
     "spec": {"containers": [{"resources": {"limits": {"amd.com/gpu": 1}}}]},
     "status": {"phase": "Running", "startTime": "2026-11-03T10:00:00Z"}}
  ],
  "kind": "List"
}
`

const podYAML = `apiVersion: v1
items:
- kind: Pod
  metadata:
    name: a
    namespace: renée
    uid: "1"
    annotations:
      script: |
        items:
        - not an item
        {"kind":"Pod"}
  spec:
    containers:
    - resources:
        limits:
          nvidia.com/gpu: "2"
  status:
    phase: Running
    startTime: "2026-11-03T10:00:00Z"
- kind: Pod
  metadata: {name: b, uid: "2", deletionTimestamp: "2026-11-13T10:00:00Z"}
  spec: {containers: [{resources: {limits: {amd.com/gpu: 1}}}]}
  status: {phase: Running, startTime: "2026-11-03T10:00:00Z"}
kind: List
`

const sacctJSON = `{"jobs": [
 {"job_id": 4101, "user": "renée", "account": "vision", "nodes": "n[1-2,4]", "state": {"current": "COMPLETED"},
  "time": {"submission": 1793696400, "start": 1793700000, "end": 1793705400, "elapsed": 5400, "limit": null},
  "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 6}, {"type": "gres", "name": "gpu:a100", "count": 6}, {"type": "energy", "count": -2}]}},
 {"job_id": 4102, "association": {"user": "bo", "account": "nlp"}, "nodes": "n1", "state": {"current": ["CANCELLED"]},
  "time": {"submission": 1794560400, "start": {"set": true, "infinite": false, "number": 1794564000}, "end": 1794670200, "elapsed": 106200,
   "limit": {"set": false, "infinite": true, "number": 0}},
  "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 12}]}}
], "errors": []}
`

const sinfoList = `n1 gpu* gpu:a100:8(S:0-1) gpu:a100:2(IDX:0,3) mixed
n2 gpu* gpu:a100:8(S:0-1) gpu:a100:0(IDX:N/A) drained*
`

const scontrolList = `NodeName=n1 Arch=x86_64
   Gres=gpu:a100:8(S:0-1)
   State=MIXED
   Partitions=gpu

NodeName=n2 Arch=x86_64
   Gres=gpu:a100:8(S:0-1)
   State=IDLE+DRAIN
   Partitions=gpu
`

const nodeTable = `node,partition,gpus,model,state
n1,gpu,8,a100,mixed
n2,gpu,8,a100,down
`

var samples = map[string]string{
	"sacct": sacctDump, "jobs": jobTable, "pods.json": podJSON, "pods.yaml": podYAML, "sacct.json": sacctJSON,
	"sinfo": sinfoList, "scontrol": scontrolList, "nodes": nodeTable,
}
