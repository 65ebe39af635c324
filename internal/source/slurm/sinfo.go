package slurm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// SinfoCommand prints a node list that has all that a statement can use.
const SinfoCommand = `sinfo -N -o "%N|%P|%G|%T"`

var (
	gresCell  = regexp.MustCompile(`(?i)^(\(null\)|[a-z][\w-]*:\S*|gpu[(,]\S*)$`)
	gpuGRES   = regexp.MustCompile(`(?i)(^|[\s|;,"])gpu:[\w.()+:-]*\d`)
	wordCell  = regexp.MustCompile(`^[A-Za-z_][\w.,\[\]-]*\*?$`)
	stateCell = regexp.MustCompile(`(?i)^[a-z_+]+[*~#!%$@^-]?$`)
	clockTime = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d`)
	sinfoHead = regexp.MustCompile(`(?im)^.*\b(NODELIST|HOSTNAMES|PARTITION)\b.*\b(GRES|STATE|NODELIST)\b`)
)

// IsSinfo reports whether text looks like the output of sinfo, which has no
// fixed columns and often no header.
func IsSinfo(head []byte, expected bool) bool {
	start := head[:min(len(head), 1<<20)]
	if !expected && clockTime.Match(start) {
		return false
	}
	return gpuGRES.Match(start) || sinfoHead.Match(start[:min(len(start), 4<<10)]) || expected && bytes.Contains(start, []byte("(null)"))
}

// sinfoRow is the cells that matter; "" is not there.
type sinfoRow struct{ nodes, count, gres, state, partition string }

type sinfoReader struct {
	list     *nodeList
	header   []string
	rows     int
	lastSize int
	unnamed  map[string]int
}

// ReadSinfo reads any format of sinfo that has the GRES column. Without a
// header, cells are told apart by their look.
func ReadSinfo(in io.Reader, out *source.Result) error {
	out.Kind = KindSinfo
	r := &sinfoReader{list: newNodeList(out), unnamed: map[string]int{}}
	err := stream.Lines(in, out, func(number int, line []byte) error {
		cells := splitSinfo(literal.Text(line))
		if !slices.ContainsFunc(cells, func(cell string) bool { return literal.Key(cell) != "" }) || strings.HasPrefix(cells[0], "```") {
			return nil
		}
		if keys, ok := sinfoHeader(cells); ok {
			if r.header = keys; !slices.Contains(keys, "gres") {
				return out.Errorf(number, "this sinfo output has no GRES column; use: %s", SinfoCommand)
			}
			return nil
		}
		row := r.name(cells)
		if row.gres == "" && r.rows == 0 && r.header == nil {
			return nil // a title
		}
		r.rows++
		return out.Done(number, r.add(row, len(cells), number))
	})
	out.ListNodes()
	return err
}

func splitSinfo(line string) []string {
	var cells []string
	if at := strings.IndexAny(line, "|;\t"); at >= 0 {
		cells = strings.Split(line, line[at:at+1])
	} else if cells = strings.Fields(line); len(cells) == 1 || strings.Contains(line, ", ") {
		cells = fleet.SplitList(line)
	}
	for i, cell := range cells {
		cells[i] = strings.Trim(cell, `" `)
	}
	return cells
}

func sinfoHeader(cells []string) ([]string, bool) {
	keys, known := make([]string, len(cells)), 0
	for i, cell := range cells {
		keys[i] = literal.Key(cell)
		if slices.Contains([]string{"nodelist", "hostnames", "nodes", "gres", "gresused", "state", "partition"}, keys[i]) {
			known++
		}
	}
	return keys, known >= 2 && !slices.ContainsFunc(cells, gresCell.MatchString)
}

func (r *sinfoReader) name(cells []string) sinfoRow {
	if r.header == nil {
		return guessSinfoRow(cells)
	}
	cell := func(keys ...string) string {
		for _, key := range keys {
			if at := slices.Index(r.header, key); at >= 0 && at < len(cells) {
				return cells[at]
			}
		}
		return ""
	}
	return sinfoRow{cell("nodelist", "hostnames", "nodeaddr"), cell("nodes"), cell("gres"), cell("state", "statelong"), cell("partition")}
}

func guessSinfoRow(cells []string) sinfoRow {
	var row sinfoRow
	var names []string
	for _, cell := range cells {
		_, isNumber := literal.Digits([]byte(cell))
		switch {
		case gresCell.MatchString(cell):
			// What is in use comes with indexes, and after what there is.
			if row.gres == "" || strings.Contains(row.gres, "(IDX:") && !strings.Contains(cell, "(IDX:") {
				row.gres = cell
			}
		case row.state == "" && isNodeState(cell):
			row.state = cell
		case isNumber && row.count == "":
			row.count = cell
		case wordCell.MatchString(cell) && cell != "up" && cell != "infinite":
			names = append(names, cell)
		}
	}
	if len(names) == 0 {
		return row
	}
	at := slices.IndexFunc(names, func(name string) bool { return strings.Contains(name, "[") })
	if at < 0 {
		at = max(0, slices.IndexFunc(names, func(name string) bool {
			return strings.ContainsAny(name, "0123456789") && !strings.HasSuffix(name, "*")
		}))
	}
	row.nodes = names[at]
	if names = slices.Delete(names, at, at+1); len(names) > 0 {
		row.partition = names[0]
	}
	return row
}

func isNodeState(cell string) bool {
	word, _, _ := strings.Cut(strings.TrimRight(strings.ToLower(cell), "*~#!%$@^-"), "+")
	return stateCell.MatchString(cell) && slices.Contains(nodeStates, word)
}

// nodeStates are the long and the short names that sinfo prints.
var nodeStates = strings.Fields(`allocated alloc blocked block cloud completing comp down drained draining drain drng
	fail failing failg future futr idle inval maint mixed mix npc perfctrs planned plnd power_down powered_down
	powering_down powering_up pow_dn pow_up reboot reboot_issued reboot_requested boot reserved resv unknown unk`)

func (r *sinfoReader) add(row sinfoRow, size, line int) error {
	shorter := size < r.lastSize
	switch r.lastSize = max(r.lastSize, size); {
	case row.gres == "" || strings.Count(row.gres, "(") != strings.Count(row.gres, ")") || strings.HasSuffix(row.gres, ":"):
		return errors.New("the row has no whole GRES, such as gpu:a100:4 or (null); it may be cut off")
	case shorter && r.header == nil && row.state == "":
		r.list.out.Remark(line, "rows have fewer cells than those before them, and may be cut off")
	}
	facts := nodeFacts{line: line, gres: row.gres, state: row.state, partitions: fleet.SplitList(row.partition), since: fleet.NoTime}
	if row.nodes != "" {
		names, err := fleet.ExpandHosts(row.nodes)
		if err != nil {
			return err
		}
		return r.list.add(names, facts)
	}
	count, err := strconv.Atoi(row.count)
	if err != nil || count < 0 || count > fleet.MaxHosts {
		return fmt.Errorf("the row neither names nor counts its nodes; use: %s", SinfoCommand)
	}
	if count == 0 {
		return nil
	}
	r.list.out.Remark(line, "nodes are counted but not named, so one that is in several partitions may count more than once")
	names := make([]string, count)
	for i := range names {
		r.unnamed[row.gres]++
		names[i] = fmt.Sprintf("%s #%d", row.gres, r.unnamed[row.gres])
	}
	facts.unnamed = true
	return r.list.add(names, facts)
}
