package slurm

import (
	"bytes"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// columnKinds sorts sacct's columns, by key, into the shapes of their cells.
var columnKinds = []struct {
	keys  string
	shape table.Shape
}{
	{"submitline comment admincomment systemcomment extra", table.Shape{Elastic: true, Prose: true, Multiline: true}},
	{"jobname workdir", table.Shape{Elastic: true, Prose: true}},
	{"constraints container stdin stdout stderr", table.Shape{Elastic: true}},
	{"alloctres reqtres allocgres reqgres", table.Shape{Elastic: true, Fits: isResourceList, Filled: true, Billed: true}},
	{"nodelist", table.Shape{Elastic: true, Fits: isHostList, Billed: true}},
	{"partition", table.Shape{Elastic: true, Fits: isNameList, Billed: true}},
	{"flags licenses qosreq", table.Shape{Elastic: true, Fits: isNameList}},
	{"account user cluster qos", table.Shape{Fits: isName, Billed: true}},
	{"group wckey reservation reqreservation layout mcslabel blockid failednode", table.Shape{Fits: isName}},
	{"state", table.Shape{Fits: isState, Filled: true, Billed: true}},
	{"jobid jobidraw elapsedraw", table.Shape{Fits: isFigure, Filled: true, Billed: true}},
	{"submit start end", table.Shape{Fits: isTime, Filled: true, Billed: true}},
	{"elapsed suspended", table.Shape{Fits: isDuration, Filled: true, Billed: true}},
	{"alloccpus ncpus nnodes exitcode", table.Shape{Fits: isFigure, Filled: true}},
	{"cputime systemcpu totalcpu usercpu", table.Shape{Fits: isDuration, Filled: true}},
	{
		"allocnodes associd consumedenergy consumedenergyraw cputimeraw dbindex derivedexitcode eligible gid uid ntasks " +
			"priority qosraw reqcpus reqmem reqnodes reservationid reserved resvcpu resvcpuraw planned plannedcpu " +
			"plannedcpuraw restarts segmentsize timelimit timelimitraw wckeyid",
		table.Shape{Fits: isFigure},
	},
	{"reason sluid originalsluid exclusive oversubscribe", table.Shape{}},
}

var shapeByKey = func() map[string]table.Shape {
	shapes := map[string]table.Shape{}
	for _, kind := range columnKinds {
		for key := range strings.FieldsSeq(kind.keys) {
			shapes[key] = kind.shape
		}
	}
	return shapes
}()

// shapeOf reports false for a column that sacct does not have.
func shapeOf(key string) (table.Shape, bool) {
	if shape, known := shapeByKey[key]; known {
		return shape, true
	}
	if strings.HasPrefix(key, "tresusage") {
		return table.Shape{Elastic: true, Fits: isResourceList}, true
	}
	for _, prefix := range [...]string{"avecpu", "avedisk", "avepages", "averss", "avevm", "maxdisk", "maxpages", "maxrss", "maxvm", "mincpu", "reqcpufreq"} {
		if strings.HasPrefix(key, prefix) {
			return table.Shape{Fits: isName}, true
		}
	}
	return table.Shape{}, false
}

// IsColumn reports whether sacct has a column with this key.
func IsColumn(key string) bool {
	_, known := shapeOf(key)
	return known
}

// ColumnWidth is the width that sacct gives a column by default.
func ColumnWidth(key string) int {
	switch key {
	case "submit", "eligible", "start", "end", "constraints":
		return 19
	case "workdir", "submitline", "reservation":
		return 20
	case "nodelist":
		return 15
	case "comment":
		return 14
	case "jobid", "jobidraw":
		return 12
	case "user", "group":
		return 9
	case "exitcode", "nnodes", "ntasks", "reqcpus", "reqnodes":
		return 8
	case "uid", "gid":
		return 6
	}
	return 10
}

func isName(cell []byte) bool { return !bytes.ContainsAny(cell, "= |,;\t") }

func isNameList(cell []byte) bool {
	return !bytes.ContainsAny(cell, "= |;\t") && !bytes.HasPrefix(cell, []byte(",")) && !bytes.HasSuffix(cell, []byte(","))
}

func isHostList(cell []byte) bool {
	return literal.Absent(cell) || isNameList(cell) && cell[0] > '9' && bytes.Count(cell, []byte("[")) == bytes.Count(cell, []byte("]"))
}

func isFigure(cell []byte) bool {
	return literal.Absent(cell) || cell[0] >= '0' && cell[0] <= '9' && !bytes.ContainsAny(cell, "=|") || isUnlimited(cell)
}

func isTime(cell []byte) bool {
	return literal.Absent(cell) || len(cell) >= len("2026-1-1") && bytes.ContainsAny(cell, "0123456789") && !bytes.ContainsAny(cell, "=|")
}

func isDuration(cell []byte) bool {
	_, ok := literal.SlurmDuration(cell)
	return ok || literal.Absent(cell) || isUnlimited(cell)
}

func isUnlimited(cell []byte) bool {
	return slices.Contains([]string{"UNLIMITED", "INFINITE", "INVALID", "PARTITION_LIMIT"}, strings.ToUpper(string(cell)))
}

func isState(cell []byte) bool {
	state := stateName(string(cell))
	return isActive(state) || slices.Contains([]string{
		"", "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
		"PREEMPTED", "REQUEUED", "RESIZING", "REVOKED", "TIMEOUT",
	}, state)
}

// isResourceList wants each name once, and none after node, which Slurm puts
// last or nearly so. That finds where one list ends and the next begins when
// commas separate the columns too.
func isResourceList(cell []byte) bool {
	if literal.Absent(cell) {
		return true
	}
	var names [][]byte
	for item := range bytes.SplitSeq(cell, []byte(",")) {
		name, _, isTRES := bytes.Cut(item, []byte("="))
		if !isTRES && !bytes.Contains(item, []byte(":")) || bytes.ContainsAny(item, "|; \t") || len(names) > 64 {
			return false
		}
		if slices.ContainsFunc(names, func(seen []byte) bool {
			return bytes.Equal(seen, name) || string(seen) == "node" && string(name) < "node"
		}) {
			return false
		}
		names = append(names, name)
	}
	return true
}
