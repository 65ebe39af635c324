// Package nccltests reads the tables that nccl-tests prints.
package nccltests

import (
	"bytes"
	"errors"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// Kind is that of such a file.
const Kind = "nccl-tests"

var (
	header   = regexp.MustCompile(`(?im)^.{0,40}#\s*size\s+count\s+type\s.*algbw\s+busbw`)
	device   = regexp.MustCompile(`(?i)#\s*Rank\s+(\d{1,6})\s`)
	program  = regexp.MustCompile(`(?i)(all_?reduce|all_?gather|reduce_?scatter|broadcast|all_?to_?all|sendrecv|reduce|scatter|gather)_perf`)
	launcher = regexp.MustCompile(`^\s*(\d+: |\[\d+,\d+\]<stdout>:)`) // srun -l, and mpirun --tag-output
	rowStart = regexp.MustCompile(`^\s*\d+\s+\d+\s+[A-Za-z]`)
)

// Is reports whether the head of a file has such a table's header.
func Is(head []byte) bool { return header.Match(bytes.ReplaceAll(head, []byte("\u00a0"), []byte(" "))) }

type reader struct {
	out     *source.Result
	link    step.Link
	columns []string
	// printed are each row's figures: bytes, and then time, algbw and busbw twice.
	printed [][7]float64
	reduces bool
	rooted  bool
}

// Read reads the first table of a file.
func Read(in io.Reader, out *source.Result) error {
	out.Kind, out.Training = Kind, &source.Training{}
	r, tables := &reader{out: out}, 0
	err := stream.Lines(in, out, func(number int, raw []byte) error {
		line := launcher.ReplaceAllString(strings.ReplaceAll(string(raw), "\u00a0", " "), "")
		switch {
		case header.MatchString(line):
			if tables++; tables == 1 {
				r.columns = strings.Fields(strings.ToLower(line[strings.IndexByte(line, '#')+1:]))
			}
		case tables == 0:
			if match := device.FindStringSubmatch(line); match != nil {
				rank, _ := strconv.Atoi(match[1]) // they are digits
				r.link.Ranks = max(r.link.Ranks, rank+1)
			} else if match := program.FindStringSubmatch(line); match != nil {
				r.link.Collective = strings.ToLower(strings.ReplaceAll(match[1], "_", ""))
			}
		case tables == 1 && rowStart.MatchString(line):
			return out.Done(number, r.row(strings.Fields(line)))
		}
		return nil
	})
	if tables > 1 {
		out.Warn("it has %d tables, and only the first was read.", tables)
	}
	if err == nil && len(r.printed) > 0 {
		r.finish()
	}
	return err
}

// row reads from the right, since some collectives leave a column of the header empty.
func (r *reader) row(cells []string) (err error) {
	first, second := slices.Index(r.columns, "algbw")-1, 0
	for i, name := range r.columns {
		if name == "algbw" {
			second = i - 1
		}
	}
	shift := len(r.columns) - len(cells)
	if first-shift < 3 || shift < 0 || second+2 >= len(r.columns) {
		return errors.New("this row does not have the header's columns")
	}
	var row [7]float64
	for i, at := range [...]int{shift, first, first + 1, first + 2, second, second + 1, second + 2} {
		if row[i], err = strconv.ParseFloat(strings.Replace(cells[at-shift], ",", ".", 1), 64); err != nil || !(row[i] >= 0 && row[i] < 1<<53) {
			return errors.New(strconv.Quote(cells[at-shift]) + " is not a number")
		}
	}
	for _, cell := range cells[3 : first-shift] {
		_, notNumber := strconv.ParseUint(cell, 10, 32)
		r.rooted, r.reduces = r.rooted || notNumber == nil, r.reduces || notNumber != nil && cell != "none" && cell != "-1"
	}
	r.printed = append(r.printed, row)
	return nil
}

// guess names the collective by its columns, and by the factor that the largest row shows.
func (r *reader) guess(factor float64) string {
	switch {
	case r.rooted && r.reduces:
		return "reduce"
	case r.rooted && factor > 0.995:
		return "broadcast"
	case r.reduces && factor > 0.995:
		return "allreduce"
	case r.reduces:
		return "reducescatter"
	case factor > 0.995:
		return "sendrecv"
	case slices.Contains(r.columns, "redop") && !slices.Contains(r.columns, "root"):
		return "alltoall"
	case slices.Contains(r.columns, "redop") || r.rooted:
		return "allgather or alltoall"
	}
	return "allgather"
}

func (r *reader) finish() {
	largest := slices.MaxFunc(r.printed, func(a, b [7]float64) int { return int(math.Copysign(1, a[0]-b[0])) })
	factor := step.Ratio(largest[3], largest[2])
	if r.link.Collective == "" {
		r.link.Collective = r.guess(factor)
	}
	kind := step.AllGather
	switch r.link.Collective {
	case "allreduce":
		kind = step.AllReduce
	case "broadcast", "reduce", "sendrecv":
		kind = step.Broadcast
	}
	// Without its list of devices, the factor that it printed is all there is.
	if worked := kind.BusFactor(r.link.Ranks); r.link.Ranks > 0 && (factor == 0 || math.Abs(worked-factor) < 0.02) {
		factor = worked
	}
	for _, row := range r.printed {
		algorithm := step.Ratio(row[0]/1000, row[1])
		r.link.Rows = append(r.link.Rows, step.LinkRow{Bytes: int64(row[0]), Time: row[1], Algorithm: algorithm, Bus: algorithm * factor})
		r.link.Peak = max(r.link.Peak, algorithm*factor)
		r.link.Average += factor * (algorithm + step.Ratio(row[0]/1000, row[4])) / float64(2*len(r.printed))
	}
	r.out.Link = &r.link
}
