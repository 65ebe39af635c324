package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/words"
)

func newInspect() *cobra.Command {
	var read readFlags
	var format textOrJSON
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Say what a file is, what was read and what was not",
		Example: `  gputally inspect jobs.txt
  nvidia-smi -q -x | gputally inspect -
  dmesg -T | gputally inspect -
  gputally inspect export.csv --map gpus=cards --format json`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			options, err := read.options()
			if err != nil {
				return err
			}
			file, unusable := readFile(cmd, paths[0], options)
			if file == nil {
				return unusable
			}
			if problem := (fleet.Problem{}); errors.As(unusable, &problem) {
				file.Problems, file.Unreadables = slices.Insert(file.Problems, 0, problem), file.Unreadables+1
			}
			if format.json {
				err = export.JSON(cmd.OutOrStdout(), file.Report)
			} else {
				err = describe(cmd.OutOrStdout(), &file.Report)
			}
			switch {
			case err != nil || unusable != nil:
				return errors.Join(err, unusable)
			case file.Unreadables > 0 && !read.skipBad:
				return errors.New(words.Count(file.Unreadables, "record") + " could not be read")
			}
			return nil
		}),
	}
	format.register(cmd)
	read.register(cmd)
	read.registerSamples(cmd)
	return cmd
}

func describe(w io.Writer, r *source.Report) error {
	var out strings.Builder
	say := func(applies bool, name, value string) {
		if applies {
			fmt.Fprintf(&out, "%-10s %s\n", name, words.Printable(value))
		}
	}
	say(true, "File", r.File)
	say(true, "Kind", strings.Join(append([]string{r.Kind}, r.Layout...), ", "))
	say(true, "Read", words.Count(r.Records, "record"))
	say(r.Attempts > 0, "Jobs", words.Count(r.Attempts, "attempt")+" that held or asked for GPUs")
	say(r.Nodes > 0, "Nodes", words.Count(r.Nodes, "node")+" with "+words.Group(r.GPUs)+" GPUs")
	say(r.Samples > 0, "Samples", words.Count(r.Samples, "row")+" for "+words.List(r.Tables, 12))
	say(r.Steps > 0, "Steps", words.Group(fmt.Sprint(r.Steps))+", of all ranks; `gputally diagnose` judges them")
	if l := r.Link; l != nil {
		say(true, "Link", fmt.Sprintf("%s on %s: bus bandwidth up to %.2f GB/s, and %.2f on average", l.Collective, words.Count(l.Ranks, "rank"), l.Peak, l.Average))
	}
	if p := r.Profile; p != nil {
		say(p.Kernels > 0, "Kernels", fmt.Sprintf("%s, busy for %.1f ms; NCCL for %.1f ms, of which compute hides all but %.1f", words.Group(fmt.Sprint(p.Kernels)), float64(p.Busy)/1e6, float64(p.NCCL)/1e6, float64(p.Exposed)/1e6))
	}
	for _, reason := range slices.Sorted(maps.Keys(r.Skipped)) {
		say(true, "Skipped", reason+": "+words.Group(fmt.Sprint(r.Skipped[reason])))
	}
	if r.From != nil {
		say(true, "Times", *r.From+" to "+*r.To)
	}
	var used []string
	for _, field := range slices.Sorted(maps.Keys(r.Columns)) {
		used = append(used, field+"="+r.Columns[field])
	}
	say(len(used) > 0, "Columns", strings.Join(used, ", "))
	say(len(r.Unused) > 0, "Not used", words.List(r.Unused, 12))
	for _, warning := range r.Warnings {
		say(true, "Warning", strings.TrimPrefix(warning, r.File+": "))
	}
	for _, problem := range r.Problems {
		say(true, "Not read", problem.Error())
	}
	say(r.Unreadables > len(r.Problems), "Not read", "and "+words.Count(r.Unreadables-len(r.Problems), "more record"))
	_, err := io.WriteString(w, out.String())
	return errors.Join(err, export.Devices(w, r.Devices), export.Faults(w, r.Faults))
}
