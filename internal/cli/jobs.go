package cli

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/cli/command"
)

const (
	defaultJobLimit      = 1000
	defaultTimelineLimit = 20
)

type jobsCommand struct {
	selection
	format outputFormat
	id     string
}

func newJobs() *cobra.Command {
	var c jobsCommand
	cmd := &cobra.Command{
		Use:   "jobs [ID] [FILE...]",
		Short: "List the jobs behind a statement, or show where one job's time went",
		Long: `Lists jobs, dearest first. It takes the same files and filters as statement, and with no
files it asks the server.

A first argument that is no file is the id of a job or a pod. Its timeline is shown: each
phase across its attempts, and why it waited.`,
		Example: `  gputally jobs jobs.txt --month 2026-11 --account vision --rate 2.50
  gputally jobs --where outcome=pending --limit 20 --offset 20
  gputally jobs 4711
  gputally jobs vision/train --format json`,
		RunE: command.Action(c.run),
	}
	c.format.register(cmd)
	cmd.Flags().StringVar(&c.id, "id", "", "the `ID` of a job to show, where a file has that name too")
	c.registerCost(cmd)
	c.registerSpread(cmd)
	c.register(cmd, defaultJobLimit)
	return cmd
}

func (c *jobsCommand) run(cmd *cobra.Command, args []string) error {
	if c.id != "" {
		return c.showTimelines(cmd, c.id, args)
	}
	if len(args) == 0 || !isNoFile(args[0]) {
		return c.list(cmd, args)
	}
	err := c.showTimelines(cmd, args[0], args[1:])
	if looksLikeFile := filepath.Ext(args[0]) != ""; err != nil && looksLikeFile {
		return fmt.Errorf("%s: there is no such file, so it was taken for a job's id: %w", args[0], err)
	}
	return err
}

func (c *jobsCommand) list(cmd *cobra.Command, paths []string) error {
	from, err := c.open(cmd, paths)
	if err != nil {
		return err
	}
	list, err := from.Jobs(cmd.Context(), c.request)
	if err != nil {
		return err
	}
	if err := c.format.print(cmd, list, func(out io.Writer) error { return export.JobTable(out, list) }); err != nil {
		return err
	}
	return c.printRemarks(cmd, list.Warnings, list.Problems)
}

func (c *jobsCommand) showTimelines(cmd *cobra.Command, id string, paths []string) error {
	if !cmd.Flags().Changed("limit") {
		c.request.Limit = defaultTimelineLimit
	}
	from, err := c.open(cmd, paths)
	if err != nil {
		return err
	}
	list, err := from.Timelines(cmd.Context(), c.request, id)
	if err != nil {
		return err
	}
	if err := c.format.print(cmd, list, func(out io.Writer) error { return export.Timelines(out, list) }); err != nil {
		return err
	}
	return c.printRemarks(cmd, list.Warnings, list.Problems)
}

type queuesCommand struct {
	selection
	format outputFormat
}

func newQueues() *cobra.Command {
	var c queuesCommand
	cmd := &cobra.Command{
		Use:   "queues [FILE...]",
		Short: "Show each queue's quota, use and backlog, and how long jobs wait",
		Long: `Shows queues as they are now, and the median and 95th percentile of the waits of the jobs
that started in the window, by queue and by size of job. With no files, it asks the server.`,
		Example: `  gputally queues --since 7d
  gputally queues jobs.txt --month 2026-11 --where queue=train`,
		RunE: command.Action(c.run),
	}
	c.format.register(cmd)
	// Queues have no cost, but a price book says how much of a card a slice is.
	registerPriceBook(cmd, &c.prices)
	c.register(cmd, 0)
	return cmd
}

func (c *queuesCommand) run(cmd *cobra.Command, paths []string) error {
	from, err := c.open(cmd, paths)
	if err != nil {
		return err
	}
	list, err := from.Queues(cmd.Context(), c.request)
	if err != nil {
		return err
	}
	if err := c.format.print(cmd, list, func(out io.Writer) error { return export.Queues(out, list) }); err != nil {
		return err
	}
	return c.printRemarks(cmd, list.Warnings, list.Problems)
}
