package cli

import (
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// selection is the flags with which commands choose records and prices.
type selection struct {
	request   ledger.Request
	nodes     []string
	idleAfter string
	read      readFlags
	prices    priceFlags
	server    serverFlags
}

func (s *selection) register(cmd *cobra.Command, limit int) {
	flags := cmd.Flags()
	flags.StringVar(&s.request.Month, "month", "", "`YYYY-MM`, this or last (default: all the records)")
	flags.StringVar(&s.request.From, "from", "", "`TIME` at which the window starts")
	flags.StringVar(&s.request.To, "to", "", "first `TIME` after the window")
	flags.StringVar(&s.request.Since, "since", "", "only the last `DURATION`, such as 15m or 2d")
	flags.StringArrayVar(&s.request.Where, "where", nil, "keep only `KEY=VALUE`; repeat it for more values or keys")
	flags.StringSliceVar(&s.request.Accounts, "account", nil, "keep only these `ACCOUNTS`")
	flags.IntVar(&s.request.Limit, "limit", limit, "show at most `N` lines; 0 is all")
	flags.IntVar(&s.request.Offset, "offset", 0, "skip the first `N` lines")
	s.prices.register(cmd)
	flags.StringArrayVar(&s.nodes, "nodes", nil, "node list, for capacity: a `FILE` from scontrol show node, sinfo or kubectl get nodes, or a CSV")
	flags.BoolVar(&s.request.Spread, "spread", false, "add the cost of unallocated GPUs to the lines, in proportion")
	flags.BoolVar(&s.request.UntilSeen, "until-seen", false, "count a job with no end only up to when it was last seen, not to the end of the window")
	flags.BoolVar(&s.request.Live, "live", false, "use what the server knows now, even of a month that is closed")
	s.read.register(cmd)
	s.server.register(cmd)
	flags.SortFlags = false
	complete(cmd, "month", "last", "this")
}

// registerTelemetry adds the flags of the commands whose answers telemetry bears on.
func (s *selection) registerTelemetry(cmd *cobra.Command) {
	s.read.registerSamples(cmd)
	cmd.Flags().StringVar(&s.idleAfter, "idle-after", "", "`TIME` for which a GPU in the files must be under 5% busy to be idle (default 5m)")
}

// records answers requests, from files or from a server.
type records interface {
	statement(ledger.Request) (*ledger.Statement, error)
	jobs(ledger.Request) (*jobs.JobList, error)
	timelines(r ledger.Request, id string) (*jobs.Timelines, error)
	queues(ledger.Request) (*jobs.QueueList, error)
	findings(ledger.Request, findings.Choice) (*findings.FindingList, error)
	nodes(ledger.Request) (*findings.NodeList, error)
	unreadables() int
}

// open reads the files or, if there are none, prepares to ask the server.
func (s *selection) open(cmd *cobra.Command, paths []string) (records, error) {
	options, err := s.read.options()
	if err != nil {
		return nil, err
	}
	files := &fileRecords{options: options, idle: activity.DefaultRules, now: fleet.At(time.Now())}
	query, err := files.query(s.request)
	if err == nil && s.idleAfter != "" {
		files.idle.After, err = activity.ParseAfter(s.idleAfter)
	}
	if err != nil {
		return nil, usage(err)
	}
	var priceText []byte
	if files.book, priceText, err = s.prices.load(options.Zone); err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return s.openServer(cmd, options.Zone, priceText)
	}
	for _, key := range slices.Concat(query.By, slices.Collect(maps.Keys(query.Where))) {
		if name, isLabel := strings.CutPrefix(string(key), source.LabelPrefix); isLabel {
			files.options.Labels = append(files.options.Labels, name)
		}
	}
	return files, files.read(cmd, paths, s.nodes)
}

type serverRecords struct {
	cmd    *cobra.Command
	client *client
	fixed  url.Values
}

func (s *selection) openServer(cmd *cobra.Command, zone *time.Location, prices []byte) (records, error) {
	for _, flag := range [...]string{"nodes", "map", "columns", "cluster", "dates", "decimal", "node", "time", "precision", "idle-after"} {
		if cmd.Flags().Changed(flag) {
			return nil, usage(errors.New("--" + flag + " is for reading files, but no job file is given; a server takes files through `gputally import`"))
		}
	}
	zoneName, err := zoneForServer(zone)
	if err != nil {
		return nil, err
	}
	client, err := s.server.client()
	return &serverRecords{cmd, client, url.Values{"tz": {zoneName}, "origin": {s.read.Origin}, "prices": {string(prices)}}}, err
}

func (s *serverRecords) get(path string, r ledger.Request, answer any, more ...url.Values) error {
	query := url.Values{
		"month": {r.Month}, "since": {r.Since}, "from": {r.From}, "to": {r.To}, "by": {r.By}, "where": r.Where, "account": r.Accounts,
		"until_seen": {strconv.FormatBool(r.UntilSeen)},
		"spread":     {strconv.FormatBool(r.Spread)}, "offset": {strconv.Itoa(r.Offset)}, "limit": {strconv.Itoa(r.Limit)},
	}
	// An older server knows neither.
	for name, wanted := range map[string]bool{"live": r.Live, "unallocated": r.Unallocated} {
		if wanted {
			query.Set(name, "true")
		}
	}
	for _, values := range append(more, s.fixed) {
		maps.Copy(query, values)
	}
	return s.client.call(s.cmd.Context(), path, query, nil, answer)
}

func (s *serverRecords) statement(request ledger.Request) (*ledger.Statement, error) {
	statement := new(ledger.Statement)
	return statement, s.get("/api/v1/statement", request, statement)
}

func (s *serverRecords) jobs(request ledger.Request) (*jobs.JobList, error) {
	list := new(jobs.JobList)
	return list, s.get("/api/v1/jobs", request, list)
}

func (s *serverRecords) timelines(request ledger.Request, id string) (*jobs.Timelines, error) {
	list := new(jobs.Timelines)
	// Dots are escaped too, or an id of two would climb out of the path.
	return list, s.get("/api/v1/jobs/"+strings.ReplaceAll(url.PathEscape(id), ".", "%2E"), request, list)
}

func (s *serverRecords) queues(request ledger.Request) (*jobs.QueueList, error) {
	list := new(jobs.QueueList)
	return list, s.get("/api/v1/queues", request, list)
}

func (s *serverRecords) findings(request ledger.Request, c findings.Choice) (*findings.FindingList, error) {
	list := new(findings.FindingList)
	return list, s.get("/api/v1/findings", request, list, url.Values{"kind": {strings.Join(c.Kinds, ",")}, "status": {strings.Join(c.Statuses, ",")}, "id": {c.ID}})
}

func (s *serverRecords) nodes(request ledger.Request) (*findings.NodeList, error) {
	list := new(findings.NodeList)
	return list, s.get("/api/v1/nodes", request, list)
}

func (s *serverRecords) unreadables() int { return 0 }
