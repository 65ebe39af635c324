// Package sheet reads tables of jobs or nodes from any source: a trace, a
// database export, a spreadsheet.
package sheet

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// The kinds of file that this package reads.
const (
	KindJobs  = "job-table"
	KindNodes = "node-table"
)

// usualNames gives the column names that each field is known by, as keys, the
// likeliest first.
var usualNames = map[string]string{
	"id":     "jobid id poduid uuid idjob job instancesn instanceid taskid runid jobnumber name podname pod jobname",
	"name":   "jobname name podname",
	"submit": "submit submittime submitted submittedat submittedtime submissiontime submitdate timesubmit creationtime creationtimestamp created createdat createtime queuedat arrivaltime",
	"start":  "scheduledtime scheduledat start starttime started startedat startdate startdatetime starttimestamp startts timestart begin begintime launchtime scheduled from",
	"end": "end endtime ended endedat enddate enddatetime endtimestamp endts timeend finish finishtime finished finishedat finishedtime " +
		"completiontime completedat stop stoptime stoppedat deletiontime deletiontimestamp deletedat to",
	"duration":    "elapsed elapsedraw elapsedtime duration runtime runningtime walltime wallclock",
	"limit":       "timelimit",
	"gpus":        "gpus numgpu numgpus gpucount gpunum ngpus ngpu numberofgpus allocgpus gpusallocated allocatedgpus gpusalloc gpurequest gpusrequested requestedgpus reqgpus gpulimit nvidiacomgpu gpu gres tresalloc tres",
	"gpu_milli":   "gpumilli milligpu",
	"gpu_percent": "plangpu",
	"model":       "gpumodel gputype model gpuname gpuproduct accelerator acceleratortype",
	"account":     "account accountname team project organization organisation org tenant department costcenter vc group",
	"user":        "user username owner userid",
	"namespace":   "namespace ns",
	"queue":       "queue queuename partition",
	"pool":        "pool nodepool partition partitions",
	"qos":         "qos qosclass priorityclass",
	"state":       "state status jobstate jobstatus phase podphase",
	"node":        "nodelist node nodename host hostname nodes hosts machine",
	"cluster":     "cluster clustername",

	"tflops_request": "tflopsrequest", "tflops_limit": "tflopslimit",
	"vram_bytes_request": "vrambytesrequest", "vram_bytes_limit": "vrambyteslimit",
}

var (
	nodeNames   = strings.Fields("sn node nodename nodelist hostname hostnames host machine")
	workerNames = strings.Fields("workernum instnum numworkers workers replicas")
)

var splitNames = func() map[string][]string {
	split := map[string][]string{}
	for field, names := range usualNames {
		split[field] = slices.Clip(strings.Fields(names))
	}
	return split
}()

func namesOf(field string) []string { return splitNames[field] }

// IsColumn reports whether a column with this key is recognised.
func IsColumn(key string) bool {
	for field := range usualNames {
		if slices.Contains(namesOf(field), key) {
			return true
		}
	}
	_, isDuration := durationUnit(key)
	return isDuration || slices.Contains(nodeNames, key)
}

// HasGPUCount reports whether a table has a plain count of GPUs.
func HasGPUCount(layout *table.Layout) bool {
	return layout.Column(slices.Concat(namesOf("gpus"), namesOf("gpu_milli"))...) >= 0
}

// IsNodeTable reports whether a table lists machines rather than jobs.
func IsNodeTable(layout *table.Layout, expected bool) bool {
	if layout.Column(slices.Concat(namesOf("start"), namesOf("end"), namesOf("duration"))...) >= 0 && !expected {
		return false
	}
	return HasGPUCount(layout) && (layout.Column(nodeNames...) >= 0 || expected && layout.Column("name") >= 0) && layout.Column("jobid") < 0
}

// durationUnit recognises names such as "duration_hours", and "hours" itself.
// The unit is 0 if the name gives none.
func durationUnit(key string) (fleet.Millis, bool) {
	for _, name := range append(namesOf("duration"), "") {
		suffix, ok := strings.CutPrefix(key, name)
		if unit, isUnit := literal.Unit(strings.TrimPrefix(suffix, "in")); ok && (isUnit && len(key) > 3 || suffix == "" && name != "") {
			return unit, true
		}
	}
	return 0, false
}

// unitInName returns the unit that ends a column's own name, such as "Used (h)".
func unitInName(name string) fleet.Millis {
	parts := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r < 'a' || r > 'z' })
	if len(parts) == 0 || len(parts) == 1 && len(parts[0]) == 1 {
		return 0
	}
	unit, _ := literal.Unit(parts[len(parts)-1])
	return unit
}
