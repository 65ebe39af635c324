package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

type logsCommand struct {
	server  serverFlags
	format  textOrJSON
	filters map[string]*string
	zone    string
	limit   int
	follow  bool
}

func newLogs() *cobra.Command {
	c := logsCommand{filters: map[string]*string{}}
	cmd := &cobra.Command{
		Use:   "logs [WORDS...]",
		Short: "Search a server's logs",
		Long: `Prints the latest log lines that have all the words, oldest first. A word matches whole
and in any letter case; one that ends with * is the start of a word.`,
		Example: `  gputally logs nccl timeout --since 2h
  gputally logs 'err*' --namespace vision --follow`,
		RunE: action(c.run),
	}
	c.server.register(cmd)
	c.format.register(cmd)
	flags := cmd.Flags()
	for _, column := range []string{"component", "container", "namespace", "pod", "stream"} {
		c.filters[column] = flags.String(column, "", "only lines of the "+column+" `NAME`")
	}
	c.filters["since"] = flags.String("since", "", "only lines of the last `DURATION`, such as 15m or 2d")
	c.filters["from"] = flags.String("from", "", "only lines from `TIME` on")
	c.filters["to"] = flags.String("to", "", "only lines before `TIME`")
	flags.StringVar(&c.zone, "tz", "", "`ZONE` of those times, and of the output (default: the local zone)")
	flags.IntVarP(&c.limit, "limit", "n", 100, "print the last `N` lines, at most 10,000")
	flags.BoolVarP(&c.follow, "follow", "f", false, "go on to print lines as they are stored")
	return cmd
}

const (
	followPeriod = 500 * time.Millisecond
	followLimit  = 1000
)

func (c *logsCommand) run(cmd *cobra.Command, search []string) error {
	zone, err := zoneNamed(c.zone)
	if err != nil {
		return usage(err)
	}
	query := url.Values{"q": {strings.Join(search, " ")}, "limit": {strconv.Itoa(c.limit)}}
	for name, value := range c.filters {
		query.Set(name, *value)
	}
	if query.Get("from")+query.Get("to") != "" {
		name, err := zoneForServer(zone)
		if query.Set("tz", name); err != nil {
			return err
		}
	}
	client, err := c.server.client()
	if err != nil {
		return err
	}
	for lost := false; ; {
		var page store.LogPage
		err := client.call(cmd.Context(), "/api/v1/logs", query, nil, &page)
		switch passing := errors.As(err, new(passingError)) && query.Has("after"); {
		case passing && !lost:
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", words.Printable(err.Error())+". Still following.")
		case err != nil && !passing:
			return err
		case err == nil:
			if err := c.print(cmd.OutOrStdout(), page.Lines, zone); err != nil || !c.follow {
				return err
			}
			query.Set("after", strconv.FormatInt(page.Next, 10))
			query.Set("limit", strconv.Itoa(followLimit))
		}
		if lost = err != nil; len(page.Lines) < followLimit {
			select {
			case <-time.After(followPeriod):
			case <-cmd.Context().Done():
				return nil
			}
		}
	}
}

func (c *logsCommand) print(w io.Writer, lines []store.LogLine, zone *time.Location) error {
	for _, line := range lines {
		var err error
		if c.format.json {
			err = json.NewEncoder(w).Encode(line)
		} else {
			var origin []string
			for _, part := range []*string{line.Namespace, line.Pod, cmp.Or(line.Container, line.Component)} {
				if part != nil {
					origin = append(origin, *part)
				}
			}
			text := cmp.Or(strings.Join(origin, "/"), "-") + " " + strings.TrimRight(*cmp.Or(line.Message, new("")), "\r\n")
			_, err = fmt.Fprintln(w, line.Time.In(zone).Format("2006-01-02T15:04:05.000Z07:00"), words.Printable(text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
