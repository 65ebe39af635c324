package slurm

import (
	"bytes"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// columnGroups sorts the keys of sacct's columns by the shape of their cells.
var columnGroups = []struct {
	keys  string
	shape table.Shape
}{
	// These hold free text.
	{
		"submitline comment admincomment systemcomment extra",
		table.Shape{MayHoldSeparator: true, MayHoldLineBreak: true, OftenMultiline: true},
	},
	{"jobname workdir", table.Shape{MayHoldSeparator: true, MayHoldLineBreak: true}},
	{"constraints container stdin stdout stderr", table.Shape{MayHoldSeparator: true}},

	// These hold lists, whose commas may also be the separator.
	{
		"alloctres reqtres allocgres reqgres",
		table.Shape{MayHoldSeparator: true, Fits: isResourceList, AlwaysFilled: true, Billed: true},
	},
	{"nodelist", table.Shape{MayHoldSeparator: true, Fits: isHostList, Billed: true}},
	{"partition", table.Shape{MayHoldSeparator: true, Fits: isNameList, Billed: true}},
	{"flags licenses qosreq", table.Shape{MayHoldSeparator: true, Fits: isNameList}},

	// These hold single values.
	{"account user cluster qos", table.Shape{Fits: isName, Billed: true}},
	{"group wckey reservation reqreservation layout mcslabel blockid failednode", table.Shape{Fits: isName}},
	{"state", table.Shape{Fits: isState, AlwaysFilled: true, Billed: true}},
	{"jobid jobidraw elapsedraw", table.Shape{Fits: isNumeric, AlwaysFilled: true, Billed: true}},
	{"submit start end", table.Shape{Fits: isTime, AlwaysFilled: true, Billed: true}},
	{"elapsed suspended", table.Shape{Fits: isDuration, AlwaysFilled: true, Billed: true}},
	{"alloccpus ncpus nnodes exitcode", table.Shape{Fits: isNumeric, AlwaysFilled: true}},
	{"cputime systemcpu totalcpu usercpu", table.Shape{Fits: isDuration, AlwaysFilled: true}},
	{
		`allocnodes associd consumedenergy consumedenergyraw cputimeraw dbindex derivedexitcode eligible gid uid ntasks
		priority qosraw reqcpus reqmem reqnodes reservationid reserved resvcpu resvcpuraw planned plannedcpu
		plannedcpuraw restarts segmentsize timelimit timelimitraw wckeyid`,
		table.Shape{Fits: isNumeric},
	},
	{"reason sluid originalsluid exclusive oversubscribe", table.Shape{}},
}

var shapeByKey = func() map[string]table.Shape {
	shapes := map[string]table.Shape{}
	for _, group := range columnGroups {
		for key := range strings.FieldsSeq(group.keys) {
			shapes[key] = group.shape
		}
	}
	return shapes
}()

// statisticPrefixes start the keys of the many columns of a step's statistics, such as MaxRSS and MaxRSSNode.
var statisticPrefixes = strings.Fields(
	"avecpu avedisk avepages averss avevm maxdisk maxpages maxrss maxvm mincpu reqcpufreq")

// shapeOf returns the shape of a column. It reports false for a column that sacct does not have.
func shapeOf(key string) (table.Shape, bool) {
	if shape, ok := shapeByKey[key]; ok {
		return shape, true
	}
	if strings.HasPrefix(key, "tresusage") {
		return table.Shape{MayHoldSeparator: true, Fits: isResourceList}, true
	}
	if hasAnyPrefix(key, statisticPrefixes) {
		return table.Shape{Fits: isName}, true
	}
	return table.Shape{}, false
}

// IsColumn reports whether sacct has a column with this key.
func IsColumn(key string) bool {
	_, known := shapeOf(key)
	return known
}

// ColumnWidth returns the width that sacct gives a column by default.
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
	hasCommaAtEdge := bytes.HasPrefix(cell, []byte(",")) || bytes.HasSuffix(cell, []byte(","))
	return !hasCommaAtEdge && !bytes.ContainsAny(cell, "= |;\t")
}

func isHostList(cell []byte) bool {
	if literal.Absent(cell) {
		return true
	}
	startsLikeWord := cell[0] > '9'
	return startsLikeWord && isNameList(cell) && bytes.Count(cell, []byte("[")) == bytes.Count(cell, []byte("]"))
}

// isNumeric accepts anything that starts like a number, such as "4G", "0:0" or "7_3".
func isNumeric(cell []byte) bool {
	if literal.Absent(cell) {
		return true
	}
	if cell[0] >= '0' && cell[0] <= '9' {
		return !bytes.ContainsAny(cell, "=|")
	}
	return isUnlimited(cell)
}

func isTime(cell []byte) bool {
	if literal.Absent(cell) {
		return true
	}
	return len(cell) >= len("2026-1-1") && bytes.ContainsAny(cell, "0123456789") && !bytes.ContainsAny(cell, "=|")
}

func isDuration(cell []byte) bool {
	_, ok := literal.SlurmDuration(cell)
	return ok || literal.Absent(cell) || isUnlimited(cell)
}

// isUnlimited reports whether a cell has one of the words that Slurm prints in place of a limit.
func isUnlimited(cell []byte) bool {
	switch strings.ToUpper(string(cell)) {
	case "UNLIMITED", "INFINITE", "INVALID", "PARTITION_LIMIT":
		return true
	}
	return false
}

var endedStates = strings.Fields(
	"BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REQUEUED RESIZING REVOKED TIMEOUT")

func isState(cell []byte) bool {
	state := stateName(string(cell))
	return state == "" || isActive(state) || slices.Contains(endedStates, state)
}

// isResourceList accepts a list that has each name once, and in which no name that sorts before "node" comes after it.
// When commas separate the columns too, that finds where one list ends and the next begins.
func isResourceList(cell []byte) bool {
	const maxItems = 65
	if literal.Absent(cell) {
		return true
	}
	var names [][]byte
	sawNode := false
	for item := range bytes.SplitSeq(cell, []byte(",")) {
		if !bytes.ContainsAny(item, "=:") || bytes.ContainsAny(item, "|; \t") || len(names) == maxItems {
			return false
		}
		name, _, _ := bytes.Cut(item, []byte("="))
		isRepeated := slices.ContainsFunc(names, func(seen []byte) bool { return bytes.Equal(seen, name) })
		if isRepeated || (sawNode && string(name) < "node") {
			return false
		}
		names = append(names, name)
		sawNode = sawNode || string(name) == "node"
	}
	return true
}
