package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	gpuusage "github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/kernellog"
	stepfile "github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// fileRecords answers from files alone.
type fileRecords struct {
	options source.Options
	idle    activity.Rules
	now     fleet.Time
	book    *pricing.Book
	fleet   *fleet.Fleet
	usage   gpuusage.Source // nil without telemetry
	remarks remarks
}

// readings takes the samples of files.
type readings struct{ *activity.Collector }

// maxReadings take about 1.5 GiB.
const maxReadings = 40_000_000

func (r readings) Add(row *sample.Row) error {
	if r.AddAny(row); r.Points > maxReadings {
		return fmt.Errorf("the files have more than %s of GPUs; import them into a server", words.Count(maxReadings, "reading"))
	}
	return nil
}

func (readings) Flush() error { return nil }

func (f *fileRecords) read(cmd *cobra.Command, paths, nodeLists []string) error {
	defer relaxCollector()()
	var all fleet.Records
	var telemetry []string
	var aloneIsWrong error
	samples, training := readings{activity.NewCollector(nil)}, evidence{flags: new(judgeFlags), runs: map[string]*diagnose.Run{}}
	for i, path := range slices.Concat(paths, nodeLists) {
		options := f.options
		options.WantNodes, options.Steps = i >= len(paths), training.addStep
		options.Samples.Open = func(*source.Samples) (source.SampleWriter, error) { return samples, nil }
		file, err := readFile(cmd, path, options)
		switch {
		case err != nil:
		case options.WantNodes && len(file.Records.Nodes)+len(file.Outages) == 0 && file.Unreadables == 0:
			err = fmt.Errorf("%s: --nodes takes a node list, but this file (%s) has no nodes", path, file.Kind)
		case file.IsTelemetry:
			telemetry = append(telemetry, path)
		case file.Kind == kernellog.Kind:
			file.Records.Faults, err = kernellog.Faults(file, options)
		case file.Training != nil && file.Kind != stepfile.Kind && file.Kind != stepfile.KindTable:
			err = fmt.Errorf("%s: this (%s) names no job, and so has no place in a statement; `gputally diagnose` reads it", path, file.Kind)
		case file.PriceBook != nil && f.book != nil:
			err = usage(fmt.Errorf("%s is a price book, but prices are given already", path))
		case file.PriceBook != nil:
			f.book, err = pricing.Parse(path, file.PriceBook, options.Zone)
		}
		if err != nil {
			return err
		}
		if file.IsTelemetry {
			aloneIsWrong = fmt.Errorf("%s: this is telemetry (%s), and says nothing of who held a GPU; give job records too, or see `gputally inspect`", path, file.Kind)
		} else if file.Training != nil {
			aloneIsWrong = fmt.Errorf("%s: this is of a training run (%s); give job records too, or see `gputally diagnose`", path, file.Kind)
		}
		all.Append(file.Records)
		f.remarks.add(&file.Report)
	}
	for _, name := range slices.Sorted(maps.Keys(training.runs)) {
		all.Losses = append(all.Losses, training.runs[name].Judge(diagnose.Options{Zone: f.options.Zone, Final: true}).Losses()...)
	}
	if len(telemetry) > 0 {
		f.reduce(samples.Collector, telemetry, &all)
	}
	if len(all.Attempts)+len(all.Marks)+len(all.Nodes)+len(all.Faults) == 0 && f.remarks.unreadables == 0 && aloneIsWrong != nil {
		return aloneIsWrong
	}
	f.fleet = fleet.Settle(all)
	return nil
}

// reduce adds to the records what a server would make of the samples.
func (f *fileRecords) reduce(samples *activity.Collector, paths []string, all *fleet.Records) {
	hours, faults := samples.ReduceAll(f.idle.Below)
	f.usage, all.Faults = gpuusage.OfHours(f.idle, hours, f.now), append(all.Faults, faults...)
	switch names := words.List(paths, 3); {
	case samples.Points == 0:
		f.remarks.warnings = append(f.remarks.warnings, names+": no sample is of a GPU's utilisation, memory or power, so how the time was spent is unknown.")
	case len(hours) == 0:
		f.remarks.warnings = append(f.remarks.warnings, names+": each GPU was read only once, which says nothing of any length of time, so how the time was spent is unknown.")
	case len(all.Attempts)+len(all.Marks) == 0:
		all.Append(activity.Unscheduled(hours, f.now))
	}
}

func (f *fileRecords) query(request ledger.Request) (ledger.Query, error) {
	query, err := request.Query(f.options.Zone, f.options.OriginOrEpoch(), f.now)
	query.Prices, query.Usage = f.book, f.usage
	return query, err
}

func (f *fileRecords) rules() findings.Rules {
	rules := findings.DefaultRules
	rules.IdleAfter = f.idle.After
	return rules
}

// fromFiles has the ledger answer a request, and adds what there is to say of the files.
func fromFiles[T any](f *fileRecords, request ledger.Request, list func(*fleet.Fleet, ledger.Query) (*T, error), said func(*T) (*[]string, *[]fleet.Problem)) (*T, error) {
	query, err := f.query(request)
	if err != nil {
		return nil, err
	}
	answer, err := list(f.fleet, query)
	if err == nil {
		f.remarks.addTo(said(answer))
	}
	return answer, err
}

func (f *fileRecords) statement(r ledger.Request) (*ledger.Statement, error) {
	return fromFiles(f, r, ledger.Draw, func(s *ledger.Statement) (*[]string, *[]fleet.Problem) { return &s.Warnings, &s.Problems })
}

func (f *fileRecords) jobs(r ledger.Request) (*jobs.JobList, error) {
	return fromFiles(f, r, jobs.List, func(l *jobs.JobList) (*[]string, *[]fleet.Problem) { return &l.Warnings, &l.Problems })
}

func (f *fileRecords) timelines(r ledger.Request, id string) (*jobs.Timelines, error) {
	list := func(f *fleet.Fleet, q ledger.Query) (*jobs.Timelines, error) { return jobs.ListTimelines(f, q, id) }
	return fromFiles(f, r, list, func(l *jobs.Timelines) (*[]string, *[]fleet.Problem) { return &l.Warnings, &l.Problems })
}

func (f *fileRecords) queues(r ledger.Request) (*jobs.QueueList, error) {
	list, err := fromFiles(f, r, jobs.ListQueues, func(l *jobs.QueueList) (*[]string, *[]fleet.Problem) { return &l.Warnings, &l.Problems })
	return list, usage(err)
}

func (f *fileRecords) findings(r ledger.Request, choice findings.Choice) (*findings.FindingList, error) {
	list := func(all *fleet.Fleet, q ledger.Query) (*findings.FindingList, error) {
		return findings.List(all, q, f.rules(), choice)
	}
	return fromFiles(f, r, list, func(l *findings.FindingList) (*[]string, *[]fleet.Problem) { return &l.Warnings, &l.Problems })
}

func (f *fileRecords) nodes(r ledger.Request) (*findings.NodeList, error) {
	list := func(all *fleet.Fleet, q ledger.Query) (*findings.NodeList, error) {
		return findings.ListNodes(all, q, f.rules())
	}
	return fromFiles(f, r, list, func(l *findings.NodeList) (*[]string, *[]fleet.Problem) { return &l.Warnings, &l.Problems })
}

func (f *fileRecords) unreadables() int { return f.remarks.unreadables }
