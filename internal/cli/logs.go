package cli

import (
	"cmp"
	"encoding/json"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/app/remote"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

const (
	logPollPeriod = 500 * time.Millisecond
	// logsPerPoll is how many lines one request gets while following.
	logsPerPoll = 1000
)

type logsCommand struct {
	server command.ServerFlags
	format outputFormat
	// filters are the flags that go to the server as parameters of the same name.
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
		RunE: command.Action(c.run),
	}
	c.server.Register(cmd)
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

func (c *logsCommand) run(cmd *cobra.Command, searchWords []string) error {
	zone, err := process.Zone(c.zone)
	if err != nil {
		return err
	}
	query, err := c.query(searchWords, zone)
	if err != nil {
		return err
	}
	connection, err := c.server.Connect()
	if err != nil {
		return err
	}
	var page store.LogPage
	if err := connection.Get(cmd.Context(), "/api/v1/logs", query, &page); err != nil {
		return err
	}
	if err := c.print(cmd.OutOrStdout(), page.Lines, zone); err != nil || !c.follow {
		return err
	}
	query.Set("after", strconv.FormatInt(page.Next, 10))
	query.Set("limit", strconv.Itoa(logsPerPoll))
	return c.followOn(cmd, connection, query, zone)
}

func (c *logsCommand) query(searchWords []string, zone *time.Location) (url.Values, error) {
	query := url.Values{"q": {strings.Join(searchWords, " ")}, "limit": {strconv.Itoa(c.limit)}}
	for name, value := range c.filters {
		query.Set(name, *value)
	}
	if query.Get("from") == "" && query.Get("to") == "" {
		return query, nil
	}
	zoneName, err := process.ZoneName(zone)
	query.Set("tz", zoneName)
	return query, err
}

// followOn prints lines as they are stored. It outlasts a restart of the server, and warns once of each.
func (c *logsCommand) followOn(
	cmd *cobra.Command, connection *remote.Server, query url.Values, zone *time.Location,
) error {
	isAway := false
	pause := logPollPeriod
	for follow.Sleep(cmd.Context(), pause) {
		pause = logPollPeriod
		var page store.LogPage
		err := connection.Get(cmd.Context(), "/api/v1/logs", query, &page)
		if client.IsTemporary(err) {
			if !isAway {
				warn(cmd, err.Error()+". Still following.")
			}
			isAway = true
			continue
		}
		if err != nil {
			return err
		}
		isAway = false
		if err := c.print(cmd.OutOrStdout(), page.Lines, zone); err != nil {
			return err
		}
		query.Set("after", strconv.FormatInt(page.Next, 10))
		if isFull := len(page.Lines) >= logsPerPoll; isFull {
			pause = 0
		}
	}
	return nil
}

func (c *logsCommand) print(out io.Writer, lines []store.LogLine, zone *time.Location) error {
	for _, line := range lines {
		if err := c.printLogLine(out, line, zone); err != nil {
			return err
		}
	}
	return nil
}

func (c *logsCommand) printLogLine(out io.Writer, line store.LogLine, zone *time.Location) error {
	if c.format.isJSON {
		return json.NewEncoder(out).Encode(line)
	}
	var origin []string
	for _, part := range []*string{line.Namespace, line.Pod, cmp.Or(line.Container, line.Component)} {
		if part != nil {
			origin = append(origin, *part)
		}
	}
	timestamp := line.Time.In(zone).Format("2006-01-02T15:04:05.000Z07:00")
	message := strings.TrimRight(textOr(line.Message, ""), "\r\n")
	return printLine(out, "%s %s %s", timestamp, cmp.Or(strings.Join(origin, "/"), "-"), message)
}
