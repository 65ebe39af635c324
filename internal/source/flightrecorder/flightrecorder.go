// Package flightrecorder reads the dumps of PyTorch's NCCL flight recorder, as JSON or as a pickle. A dump lists
// the collectives that one rank entered last, and whether each has finished.
//
// Both forms are decoded into plain maps and lists, which values.go reads in the same way. A pickle is only ever
// data: nothing that it names is called.
package flightrecorder

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pickle "github.com/kisielk/og-rek"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
)

// The kinds of file.
const (
	KindJSON   = "flight-recorder-json"
	KindPickle = "flight-recorder-pickle"
)

const maxBytes = 256 << 20

var distinctiveKey = regexp.MustCompile(`"(pg_config|pg_status|collective_seq_id|comm_lib_version)"\s*:`)

// Is reports whether the top of a file is that of a dump in JSON.
func Is(top []byte) bool { return distinctiveKey.Match(top) }

// ReadJSON reads a dump in JSON, which may follow a title.
func ReadJSON(in io.Reader, out *source.Result) error {
	out.Kind = KindJSON
	return read(in, out, decodeJSON)
}

// ReadPickle reads a dump that is a Python pickle.
func ReadPickle(in io.Reader, out *source.Result) error {
	out.Kind = KindPickle
	return read(in, out, decodePickle)
}

func decodeJSON(in *bufio.Reader) (any, error) {
	if _, err := in.ReadString('{'); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(io.MultiReader(strings.NewReader("{"), in))
	decoder.UseNumber() // A float would round the times, which are nanoseconds.
	var root any
	err := decoder.Decode(&root)
	return root, err
}

func decodePickle(in *bufio.Reader) (root any, err error) {
	// The decoder panics on some damaged input.
	defer func() {
		if recover() != nil {
			err = errors.New("it is not a valid pickle")
		}
	}()
	return pickle.NewDecoder(in).Decode()
}

func read(in io.Reader, out *source.Result, decode func(*bufio.Reader) (any, error)) error {
	out.Training = &source.Training{}
	limited := &io.LimitedReader{R: in, N: maxBytes}
	root, err := decode(bufio.NewReader(limited))
	switch {
	case limited.N == 0:
		return errors.New("a dump may have at most 256 MiB")
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return errors.New("the dump is cut off")
	case err != nil:
		return fmt.Errorf("the dump is damaged: %.200s", err.Error())
	case member(root, "entries") == nil && member(root, "pg_config") == nil && member(root, "version") == nil:
		out.Training = nil
		return errors.New("this is not a dump of the NCCL flight recorder")
	}

	// Only the file's name says whose dump it is. A name without a rank matters only when dumps are compared.
	dump := &step.FlightRecorderDump{Rank: -1, Groups: map[string]step.Group{}}
	if rank, found := source.RankInName(out.File); found {
		dump.Rank = rank
	}
	for name, config := range members(member(root, "pg_config")) {
		dump.Groups[name] = step.Group{Description: textOf(config, "desc"), Ranks: parseRanks(member(config, "ranks"))}
	}
	for _, entry := range items(member(root, "entries")) {
		if err := out.CountRecord(0, addEntry(dump, entry)); err != nil {
			return err
		}
	}

	out.Training.Dump = dump
	out.Report.Records = max(out.Report.Records, 1) // A dump with no entries is a fact about its rank too.
	return nil
}

func addEntry(dump *step.FlightRecorderDump, entry any) error {
	// The group is a pair of its name and its description.
	group := items(member(entry, "process_group"))
	seqID := member(entry, "collective_seq_id")
	if seqID == nil {
		seqID = member(entry, "seq_id") // This was its name before PyTorch 2.4.
	}
	seq, err := strconv.ParseInt(text(seqID), 10, 62)
	if len(group) == 0 || err != nil {
		return errors.New("an entry has no process group, or no sequence number")
	}

	groupName := text(group[0])
	if known := dump.Groups[groupName]; known.Description == "" && len(group) > 1 {
		known.Description = text(group[1])
		dump.Groups[groupName] = known
	}

	createdNS, _ := strconv.ParseInt(textOf(entry, "time_created_ns"), 10, 64) // It is optional.
	dump.Entries = append(dump.Entries, step.FlightRecorderEntry{
		Group:    groupName,
		Name:     textOf(entry, "profiling_name"),
		Seq:      seq,
		P2P:      member(entry, "is_p2p") == true,
		Finished: textOf(entry, "state") == "completed" || member(entry, "retired") == true,
		Time:     max(0, createdNS/1e6),
		Stack:    formatStack(items(member(entry, "frames"))),
	})
	return nil
}

// formatStack takes frames with the innermost first, and returns a line for each with the innermost last.
func formatStack(frames []any) string {
	const maxFrames = 40
	var lines []string
	for _, frame := range slices.Backward(frames[:min(len(frames), maxFrames)]) {
		lines = append(lines, textOf(frame, "filename")+":"+textOf(frame, "line")+" in "+textOf(frame, "name"))
	}
	return strings.Join(lines, "\n")
}

var digits = regexp.MustCompile(`\d+`)

// parseRanks takes a list of ranks, or a string that holds one such as "[0, 1]". It returns them in order.
func parseRanks(value any) []int {
	numbers := digits.FindAllString(text(value), step.MaxRanks)
	for _, item := range items(value) {
		numbers = append(numbers, text(item))
	}

	var ranks []int
	for _, number := range numbers {
		rank, err := strconv.Atoi(number)
		if err == nil && rank >= 0 && rank < step.MaxRanks {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}
