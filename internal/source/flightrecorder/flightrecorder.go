// Package flightrecorder reads the dumps of PyTorch's NCCL flight recorder, as JSON or as a
// pickle. A pickle is only ever data: nothing that it names is called.
package flightrecorder

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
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

var ownKey = regexp.MustCompile(`"(pg_config|pg_status|collective_seq_id|comm_lib_version)"\s*:`)

// Is reports whether the top of a file is such a dump in JSON.
func Is(top []byte) bool { return ownKey.Match(top) }

// ReadJSON reads one, after any title.
func ReadJSON(in io.Reader, out *source.Result) error {
	out.Kind = KindJSON
	return read(in, out, func(in *bufio.Reader) (dump any, err error) {
		if _, err = in.ReadString('{'); err == nil {
			decoder := json.NewDecoder(io.MultiReader(strings.NewReader("{"), in))
			decoder.UseNumber()
			err = decoder.Decode(&dump)
		}
		return dump, err
	})
}

// ReadPickle reads one.
func ReadPickle(in io.Reader, out *source.Result) error {
	out.Kind = KindPickle
	return read(in, out, func(in *bufio.Reader) (dump any, err error) {
		defer func() {
			if recover() != nil {
				err = errors.New("it is not a valid pickle")
			}
		}()
		return pickle.NewDecoder(in).Decode()
	})
}

func read(in io.Reader, out *source.Result, decode func(*bufio.Reader) (any, error)) error {
	out.Training = &source.Training{}
	limited := &io.LimitedReader{R: in, N: maxBytes}
	value, err := decode(bufio.NewReader(limited))
	switch {
	case limited.N == 0:
		return errors.New("a dump may have at most 256 MiB")
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return errors.New("the dump is cut off")
	case err != nil:
		return fmt.Errorf("the dump is damaged: %.200s", err.Error())
	case member(value, "entries") == nil && member(value, "pg_config") == nil && member(value, "version") == nil:
		out.Training = nil
		return errors.New("this is no dump of the NCCL flight recorder")
	}
	// Whether its name gives a rank matters only once it is set beside the others.
	dump := &step.Dump{Groups: map[string]step.Group{}}
	if rank, named := source.RankInName(out.File); named {
		dump.Rank = rank
	} else {
		dump.Rank = -1
	}
	for name, config := range members(member(value, "pg_config")) {
		dump.Groups[name] = step.Group{Description: text(member(config, "desc")), Ranks: ranksIn(member(config, "ranks"))}
	}
	for _, item := range items(member(value, "entries")) {
		if err := out.Done(0, addEntry(dump, item)); err != nil {
			return err
		}
	}
	out.Training.Dump, out.Report.Records = dump, max(out.Report.Records, 1)
	return nil
}

func addEntry(dump *step.Dump, item any) error {
	group, seq := items(member(item, "process_group")), member(item, "collective_seq_id")
	if seq == nil {
		seq = member(item, "seq_id") // before PyTorch 2.4
	}
	number, err := strconv.ParseInt(text(seq), 10, 62)
	if len(group) == 0 || err != nil {
		return errors.New("an entry has no process group, or no sequence number")
	}
	name := text(group[0])
	if known := dump.Groups[name]; known.Description == "" && len(group) > 1 {
		dump.Groups[name] = step.Group{Description: text(group[1]), Ranks: known.Ranks}
	}
	created, _ := strconv.ParseInt(text(member(item, "time_created_ns")), 10, 64) // it is optional
	var stack []string
	for _, frame := range slices.Backward(items(member(item, "frames"))) {
		stack = append(stack, text(member(frame, "filename"))+":"+text(member(frame, "line"))+" in "+text(member(frame, "name")))
	}
	dump.Entries = append(dump.Entries, step.Entry{
		Group: name, Name: text(member(item, "profiling_name")), Seq: number, P2P: member(item, "is_p2p") == true, Time: max(0, created/1e6),
		Finished: text(member(item, "state")) == "completed" || member(item, "retired") == true, Stack: strings.Join(stack[max(0, len(stack)-40):], "\n"),
	})
	return nil
}

var digits = regexp.MustCompile(`\d+`)

// ranksIn takes a list, or a string that holds one.
func ranksIn(value any) (ranks []int) {
	words := digits.FindAllString(text(value), step.MaxRanks)
	for _, item := range items(value) {
		words = append(words, text(item))
	}
	for _, word := range words {
		if rank, err := strconv.Atoi(word); err == nil && rank >= 0 && rank < step.MaxRanks {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// The rest reads what either decoder gives. It never walks a whole value, since a pickle may hold itself.

func member(value any, key string) any {
	switch dict := value.(type) {
	case map[string]any:
		return dict[key]
	case map[any]any:
		return dict[key]
	}
	return nil
}

func members(value any) map[string]any {
	all, _ := value.(map[string]any)
	if dict, isPickled := value.(map[any]any); isPickled {
		all = map[string]any{}
		for key, item := range dict {
			all[text(key)] = item
		}
	}
	return all
}

func items(value any) []any {
	if tuple, isTuple := value.(pickle.Tuple); isTuple {
		return tuple
	}
	list, _ := value.([]any)
	return list
}

func text(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case int64:
		return strconv.FormatInt(value, 10)
	case *big.Int:
		if value.IsInt64() {
			return value.String()
		}
	}
	return ""
}
