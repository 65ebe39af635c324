package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
)

// answer prints one as JSON or with table, and then its remarks.
func (s *selection) answer(cmd *cobra.Command, format textOrJSON, answer any, table func() error, said remarks) (err error) {
	if format.json {
		err = export.JSON(cmd.OutOrStdout(), answer)
	} else {
		err = table()
	}
	if err != nil {
		return err
	}
	return said.report(cmd.ErrOrStderr(), s.read.skipBad)
}

func newJobs() *cobra.Command {
	var s selection
	var format textOrJSON
	var id string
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
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			if id != "" {
				return s.showTimeline(cmd, format, id, paths)
			} else if len(paths) > 0 && isNoFile(paths[0]) {
				err := s.showTimeline(cmd, format, paths[0], paths[1:])
				if err != nil && filepath.Ext(paths[0]) != "" {
					err = fmt.Errorf("%s: there is no such file, so it was taken for a job's id: %w", paths[0], err)
				}
				return err
			}
			records, err := s.open(cmd, paths)
			if err != nil {
				return err
			}
			list, err := records.jobs(s.request)
			if err != nil {
				return err
			}
			return s.answer(cmd, format, list, func() error { return export.JobTable(cmd.OutOrStdout(), list) }, remarks{list.Warnings, list.Problems, records.unreadables()})
		}),
	}
	format.register(cmd)
	cmd.Flags().StringVar(&id, "id", "", "the `ID` of a job to show, where a file has that name too")
	s.register(cmd, 1000)
	return cmd
}

func isNoFile(path string) bool {
	_, err := os.Stat(path)
	return path != "-" && err != nil && !errors.Is(err, fs.ErrPermission)
}

func (s *selection) showTimeline(cmd *cobra.Command, format textOrJSON, id string, paths []string) error {
	if !cmd.Flags().Changed("limit") {
		s.request.Limit = 20
	}
	records, err := s.open(cmd, paths)
	if err != nil {
		return err
	}
	list, err := records.timelines(s.request, id)
	if err != nil {
		return err
	} else if list.JobCount == 0 {
		return fmt.Errorf("no job with GPUs has the id %.100q", id)
	}
	return s.answer(cmd, format, list, func() error { return export.Timelines(cmd.OutOrStdout(), list) }, remarks{list.Warnings, list.Problems, records.unreadables()})
}

func newQueues() *cobra.Command {
	var s selection
	var format textOrJSON
	cmd := &cobra.Command{
		Use:   "queues [FILE...]",
		Short: "Show each queue's quota, use and backlog, and how long jobs wait",
		Long: `Shows queues as they are now, and the median and 95th percentile of the waits of the jobs
that started in the window, by queue and by size of job. With no files, it asks the server.`,
		Example: `  gputally queues --since 7d
  gputally queues jobs.txt --month 2026-11 --where queue=train`,
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			records, err := s.open(cmd, paths)
			if err != nil {
				return err
			}
			list, err := records.queues(s.request)
			if err != nil {
				return err
			}
			return s.answer(cmd, format, list, func() error { return export.Queues(cmd.OutOrStdout(), list) }, remarks{list.Warnings, list.Problems, records.unreadables()})
		}),
	}
	format.register(cmd)
	s.register(cmd, 0)
	for _, name := range [...]string{"spread", "until-seen", "rate", "currency"} {
		cmd.Flags().Lookup(name).Hidden = true // they change nothing here
	}
	return cmd
}
