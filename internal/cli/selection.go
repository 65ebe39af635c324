package cli

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/ledger"
	"github.com/gputally/gputally/internal/pricing"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/kernellog"
)

// selection is the flags with which statement, jobs and queues choose records and prices.
type selection struct {
	request ledger.Request
	nodes   []string
	read    readFlags
	prices  priceFlags
	server  serverFlags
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
	s.read.register(cmd)
	s.server.register(cmd)
	flags.SortFlags = false
	complete(cmd, "month", "last", "this")
}

// records answers requests, from files or from a server.
type records interface {
	statement(ledger.Request) (*ledger.Statement, error)
	jobs(ledger.Request) (*ledger.JobList, error)
	timelines(r ledger.Request, id string) (*ledger.Timelines, error)
	queues(ledger.Request) (*ledger.QueueList, error)
	unreadables() int
}

// open reads the files or, if there are none, prepares to ask the server.
func (s *selection) open(cmd *cobra.Command, paths []string) (records, error) {
	options, err := s.read.options()
	if err != nil {
		return nil, err
	}
	files := &fileRecords{options: options, now: fleet.At(time.Now())}
	query, err := files.query(s.request)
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

type fileRecords struct {
	options source.Options
	now     fleet.Time
	book    *pricing.Book
	fleet   *fleet.Fleet
	remarks remarks
}

func (f *fileRecords) read(cmd *cobra.Command, paths, nodeLists []string) error {
	defer relaxCollector()()
	var all fleet.Records
	for i, path := range slices.Concat(paths, nodeLists) {
		options := f.options
		options.WantNodes = i >= len(paths)
		file, err := readFile(cmd, path, options)
		switch {
		case err != nil:
			return err
		case options.WantNodes && len(file.Records.Nodes) == 0 && file.Unreadables == 0:
			return fmt.Errorf("%s: --nodes takes a node list, but this file (%s) has no nodes", path, file.Kind)
		case file.IsTelemetry || file.Kind == kernellog.Kind:
			return fmt.Errorf("%s: this is telemetry (%s), and a statement is drawn from job records; `gputally inspect` reads it", path, file.Kind)
		case file.Training != nil:
			return fmt.Errorf("%s: this is of a training run (%s), and a statement is drawn from job records; `gputally diagnose` reads it", path, file.Kind)
		case file.PriceBook != nil && f.book != nil:
			return usage(fmt.Errorf("%s is a price book, but prices are given already", path))
		case file.PriceBook != nil:
			if f.book, err = pricing.Parse(path, file.PriceBook, options.Zone); err != nil {
				return err
			}
		}
		all.Append(file.Records)
		f.remarks.add(&file.Report)
	}
	f.fleet = fleet.Settle(all)
	return nil
}

func (f *fileRecords) query(request ledger.Request) (ledger.Query, error) {
	query, err := request.Query(f.options.Zone, f.options.OriginOrEpoch(), f.now)
	query.Prices = f.book
	return query, err
}

func (f *fileRecords) statement(request ledger.Request) (*ledger.Statement, error) {
	query, err := f.query(request)
	if err != nil {
		return nil, err
	}
	s, err := ledger.Draw(f.fleet, query)
	if err == nil {
		f.remarks.addTo(&s.Warnings, &s.Problems)
	}
	return s, err
}

func (f *fileRecords) jobs(request ledger.Request) (*ledger.JobList, error) {
	query, err := f.query(request)
	if err != nil {
		return nil, err
	}
	list, err := ledger.ListJobs(f.fleet, query)
	if err == nil {
		f.remarks.addTo(&list.Warnings, &list.Problems)
	}
	return list, err
}

func (f *fileRecords) timelines(request ledger.Request, id string) (*ledger.Timelines, error) {
	query, err := f.query(request)
	if err != nil {
		return nil, err
	}
	list, err := ledger.ListTimelines(f.fleet, query, id)
	if err == nil {
		f.remarks.addTo(&list.Warnings, &list.Problems)
	}
	return list, err
}

func (f *fileRecords) queues(request ledger.Request) (*ledger.QueueList, error) {
	query, err := f.query(request)
	if err != nil {
		return nil, err
	}
	list, err := ledger.ListQueues(f.fleet, query)
	if err == nil {
		f.remarks.addTo(&list.Warnings, &list.Problems)
	}
	return list, usage(err)
}

func (f *fileRecords) unreadables() int { return f.remarks.unreadables }

type serverRecords struct {
	cmd    *cobra.Command
	client *client
	fixed  url.Values
}

func (s *selection) openServer(cmd *cobra.Command, zone *time.Location, prices []byte) (records, error) {
	for _, flag := range [...]string{"nodes", "map", "columns", "cluster", "dates", "decimal"} {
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

func (s *serverRecords) get(path string, r ledger.Request, answer any) error {
	query := url.Values{
		"month": {r.Month}, "since": {r.Since}, "from": {r.From}, "to": {r.To}, "by": {r.By}, "where": r.Where, "account": r.Accounts,
		"until_seen": {strconv.FormatBool(r.UntilSeen)},
		"spread":     {strconv.FormatBool(r.Spread)}, "offset": {strconv.Itoa(r.Offset)}, "limit": {strconv.Itoa(r.Limit)},
	}
	maps.Copy(query, s.fixed)
	return s.client.call(s.cmd.Context(), path, query, nil, answer)
}

func (s *serverRecords) statement(request ledger.Request) (*ledger.Statement, error) {
	statement := new(ledger.Statement)
	return statement, s.get("/api/v1/statement", request, statement)
}

func (s *serverRecords) jobs(request ledger.Request) (*ledger.JobList, error) {
	list := new(ledger.JobList)
	return list, s.get("/api/v1/jobs", request, list)
}

func (s *serverRecords) timelines(request ledger.Request, id string) (*ledger.Timelines, error) {
	list := new(ledger.Timelines)
	// Dots are escaped too, or an id of two would climb out of the path.
	return list, s.get("/api/v1/jobs/"+strings.ReplaceAll(url.PathEscape(id), ".", "%2E"), request, list)
}

func (s *serverRecords) queues(request ledger.Request) (*ledger.QueueList, error) {
	list := new(ledger.QueueList)
	return list, s.get("/api/v1/queues", request, list)
}

func (s *serverRecords) unreadables() int { return 0 }
