// Package amdsmi reads the JSON that AMD's rocm-smi and amd-smi print. The object of each GPU is flattened into paths
// and values, and one table maps the paths of both tools to readings.
package amdsmi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
)

// The kinds of file that this package reads.
const (
	KindROCm = "rocm-smi-json"
	KindAMD  = "amd-smi-json"
)

var (
	// These match where each tool's JSON starts, which may be after some warnings.
	rocmStart = regexp.MustCompile(`(?im)^\s*\{\s*("system"\s*:\s*\{[^{}]*\}\s*,\s*)?"card\d+"\s*:`)
	amdStart  = regexp.MustCompile(`(?m)^\s*(\{\s*"\w+_data"\s*:\s*\[|\[\s*\{\s*")`)

	// In amd-smi's JSON, a GPU is an object that has an index and at least one of these sections.
	amdIndex   = regexp.MustCompile(`"gpu"\s*:\s*"?\d`)
	amdSection = regexp.MustCompile(
		`"(usage|power|clock|temperature|mem_usage|asic|bus|pcie|ecc|fan|energy)"\s*:\s*\{|"bdf"\s*:`)
)

// KindOf returns the kind of a file, or "" if neither tool printed it. top is the file's first few kilobytes, and
// head is a longer part of its start.
func KindOf(top, head []byte) string {
	if rocmStart.Match(top) {
		return KindROCm
	}
	if !amdStart.Match(top) {
		return ""
	}
	// amd-smi may list every CPU core before the GPUs.
	gpus := top
	if start := bytes.Index(head, []byte(`"gpu_data"`)); start >= 0 {
		gpus = head[start:min(len(head), start+len(top))]
	}
	if amdIndex.Match(gpus) && amdSection.Match(gpus) {
		return KindAMD
	}
	return ""
}

// Read reads one JSON document, or several in a row. samples.Kind must be what KindOf returned for the text.
func Read(text *stream.Text, samples *source.Samples) error {
	startPattern := amdStart
	if samples.Kind == KindROCm {
		startPattern = rocmStart
	}
	start := startPattern.FindIndex(text.Head)[0]
	firstLine := 1 + bytes.Count(text.Head[:start], []byte("\n"))
	text.Skip(start)
	return document.ReadJSON(text, firstLine, samples.Result, func(item document.Item) error {
		return readItem(item, samples)
	})
}

func readItem(item document.Item, samples *source.Samples) error {
	var members map[string]json.RawMessage
	if err := item.Decode(&members); err != nil {
		samples.Problem(item.Line, err.Error())
		return nil
	}
	cards := append(amdCards(members, item.JSON), rocmCards(members)...)
	slices.SortStableFunc(cards, compareIndexes)
	for _, c := range cards {
		gpu, impossible, readErr := c.gpu()
		if err := samples.AddGPU(item.Line, gpu, impossible, readErr); err != nil {
			return err
		}
	}
	return nil
}

// amdCards returns the GPUs in an object of amd-smi, which is either one GPU or has a list of them under "gpu_data".
func amdCards(members map[string]json.RawMessage, object []byte) []card {
	if members[indexKey] != nil {
		return []card{flatten(object)}
	}
	var list []json.RawMessage
	_ = json.Unmarshal(members["gpu_data"], &list) // If there is no such list, there are no cards.
	var cards []card
	for _, gpu := range list {
		cards = append(cards, flatten(gpu))
	}
	return cards
}

// rocmCards returns the GPUs in an object of rocm-smi, which has them under "card0", "card1" and so on.
func rocmCards(members map[string]json.RawMessage) []card {
	var cards []card
	for key, member := range members {
		index, isCard := strings.CutPrefix(strings.ToLower(key), "card")
		if isCard && device.ParseCount(index) != nil {
			c := flatten(member)
			c[indexKey] = index
			cards = append(cards, c)
		}
	}
	return cards
}

// compareIndexes orders cards by index. The indexes are text, so a shorter one comes first: 9 is before 10.
func compareIndexes(a, b card) int {
	return cmp.Or(cmp.Compare(len(a[indexKey]), len(b[indexKey])), cmp.Compare(a[indexKey], b[indexKey]))
}
