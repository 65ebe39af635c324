package nvidiasmi

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
)

// Header describes the columns of a CSV table.
type Header struct {
	// Kind is KindCSV or KindApps.
	Kind      string
	keys      []string
	separator rune
	// line is 0 if the file has no header, and the user named the columns.
	line int
}

// FindHeader looks in the first lines of a file for a header of the fields that nvidia-smi can be queried for. If there
// is none, it tries the columns that the user named. It returns nil if neither fits.
func FindHeader(head []byte, columns []string) *Header {
	const (
		maxLines = 20
		maxBytes = 64 << 10
	)
	number := 0
	for line := range bytes.Lines(head[:min(len(head), maxBytes)]) {
		number++
		if number > maxLines {
			break
		}
		if header := parseHeader(string(line), number); header != nil {
			return header
		}
	}
	keys := keysOf(columns)
	kind := kindOf(keys)
	if kind == "" {
		return nil
	}
	return &Header{Kind: kind, keys: keys, separator: ','}
}

// parseHeader returns the header on a line, or nil. It takes the separator that gives the most columns.
func parseHeader(line string, number int) *Header {
	if strings.Contains(line, "--query") {
		return nil // This is the command above the header, which has the same names.
	}
	var best *Header
	for _, separator := range ",;\t|" {
		keys := keysOf(splitRow(line, separator))
		kind := kindOf(keys)
		if kind != "" && (best == nil || len(keys) > len(best.keys)) {
			best = &Header{
				Kind:      kind,
				keys:      keys,
				separator: separator,
				line:      number,
			}
		}
	}
	return best
}

func splitRow(line string, separator rune) []string {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma = separator
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = separator != '\t' // It would swallow the tabs around an empty cell.
	cells, _ := reader.Read()                   // With lazy quotes, only an empty line is an error.
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

// aliases maps other names of a column to the one that is used here.
var aliases = map[string]string{
	"gpu_name":    "name",
	"gpu_uuid":    "uuid",
	"gpu_bus_id":  "pci.bus_id",
	"used_memory": "used_gpu_memory",
	"host":        "hostname",
	"node":        "hostname",
}

var unitSuffix = regexp.MustCompile(`\s*\[[^\]]*\]$`)

// keysOf normalises the names of columns. For example, "Used_Memory [MiB]" becomes "used_gpu_memory".
func keysOf(names []string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		key := strings.ToLower(unitSuffix.ReplaceAllString(name, ""))
		keys[i] = cmp.Or(aliases[key], key)
	}
	return keys
}

// kindOf returns the kind of table that has some columns, or "" if it is not nvidia-smi's.
func kindOf(keys []string) string {
	has := func(key string) bool { return slices.Contains(keys, key) }
	hasReading := func(origin device.ReadingSource) bool { return slices.ContainsFunc(origin.Keys, has) }
	switch {
	case has("pid") && has("used_gpu_memory"),
		has("pid") && has("process_name") && has("uuid"):
		return KindApps
	case has("pci.bus_id"),
		has("uuid") && has("driver_version"),
		slices.ContainsFunc(csvOrigins, hasReading):
		return KindCSV
	default:
		return ""
	}
}

// fitCells repairs a row that has more cells than the header has columns, if it can.
func (h *Header) fitCells(cells []string) []string {
	// The name of a process may contain the separator, and nvidia-smi does not quote it.
	nameColumn := slices.Index(h.keys, "process_name")
	extra := len(cells) - len(h.keys)
	if nameColumn >= 0 && extra > 0 {
		end := nameColumn + extra + 1
		name := strings.Join(cells[nameColumn:end], string(h.separator))
		cells = slices.Replace(cells, nameColumn, end, name)
	}
	for len(cells) > len(h.keys) && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
