package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// judgeFlags are those of any command that gives a verdict itself.
type judgeFlags struct {
	rules       diagnose.Rules
	prices      priceFlags
	link, model string
}

func (f *judgeFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.prices.register(cmd)
	flags.StringVar(&f.model, "model", "", "`NAME` of the GPUs in the price book (default: as the steps say)")
	flags.StringVar(&f.link, "link", "", "nccl-tests output in `FILE`, or the bus bandwidth in GB/s, to hold collectives against")
	flags.DurationVar(&f.rules.Hang, "hang", 0, "least `TIME` without progress that is a hang (default 30s, or three steps)")
	flags.DurationVar(&f.rules.Patience, "patience", 0, "the same `TIME` for warm-up, compilation, evaluation and checkpoints (default 30m)")
}

// evidence is what some files say of runs.
type evidence struct {
	flags   *judgeFlags
	options diagnose.Options
	book    *pricing.Book
	runs    map[string]*diagnose.Run
	ops     []step.Op
	dumps   []step.Dump
	said    remarks
	// sizes and traced are what files that name no run have said.
	sizes  map[string]int
	traced map[[2]int64]bool
}

func (f *judgeFlags) newEvidence(cmd *cobra.Command, read source.Options) (e *evidence, err error) {
	e = &evidence{flags: f, runs: map[string]*diagnose.Run{}, sizes: map[string]int{}, traced: map[[2]int64]bool{}, options: diagnose.Options{Zone: read.Zone, Final: true}}
	if f.rules.Hang < 0 || f.rules.Patience < 0 {
		return nil, usage(errors.New("--hang and --patience cannot be negative"))
	} else if e.book, _, err = f.prices.load(read.Zone); err != nil || f.link == "" {
		return e, err
	}
	if gbps, err := strconv.ParseFloat(f.link, 64); err == nil && gbps > 0 && !math.IsInf(gbps, 0) {
		e.options.Link = &step.Link{Rows: []step.LinkRow{{Bus: gbps}}}
		return e, nil
	}
	file, err := readFile(cmd, f.link, read)
	if err == nil && file.Link == nil {
		err = fmt.Errorf("%s: --link needs the output of nccl-tests, and this is %s", f.link, file.Kind)
	} else if err == nil {
		e.options.Link = file.Link
	}
	return e, err
}

func (e *evidence) addStep(_ int, l *step.Line) error {
	if e.runs[l.Run] == nil {
		e.runs[l.Run] = &diagnose.Run{Rules: e.flags.rules}
	}
	return e.runs[l.Run].Add(l)
}

// read takes a folder's files of training, and passes over its others.
func (e *evidence) read(cmd *cobra.Command, path string, options source.Options) error {
	options.Steps = e.addStep
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		file, err := readFile(cmd, path, options)
		if err == nil && file.Training == nil {
			err = fmt.Errorf("%s: this is %s, and not steps, a trace, a dump or nccl-tests output", file.File, file.Kind)
		}
		if err != nil {
			return err
		}
		return e.keep(file)
	}
	var others []string
	err := filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != path && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return filepath.SkipDir
		case hidden || entry.IsDir():
			return nil
		}
		// Opening a pipe would wait for ever.
		if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
			return err
		}
		switch file, err := readFile(cmd, name, options); {
		case file != nil && file.Training == nil:
			others = append(others, entry.Name())
		case err != nil:
			problem := fleet.Problem{File: name, Message: err.Error()}
			errors.As(err, &problem)
			e.said.add(&source.Report{Problems: []fleet.Problem{problem}, Unreadables: 1})
		default:
			return e.keep(file)
		}
		return nil
	})
	if len(others) > 0 {
		e.said.warnings = append(e.said.warnings, fmt.Sprintf("%s: passed over, as no steps, traces or dumps: %s.", path, words.List(others, 3)))
	}
	return err
}

func (e *evidence) keep(file *source.Result) error {
	if e.said.add(&file.Report); e.contradicts(file) {
		return fmt.Errorf("%s: this is not of the same run as a file before it; give one run's files at a time", file.File)
	}
	e.ops = append(e.ops, file.Training.Ops...)
	if file.Link != nil && e.flags.link == "" {
		e.options.Link = file.Link
	}
	if dump := file.Training.Dump; dump != nil && dump.Rank < 0 {
		return fmt.Errorf("%s: a dump's rank is only in its file's name; call it, say, rank_3", file.File)
	} else if dump != nil {
		e.dumps = append(e.dumps, *dump)
	}
	return nil
}

// contradicts reports whether a file that names no run says otherwise than one that was read.
func (e *evidence) contradicts(file *source.Result) (differs bool) {
	differsIn := func(what string, value int) {
		before, known := e.sizes[what]
		e.sizes[what], differs = value, differs || known && before != value
	}
	if p := file.Profile; p != nil && p.World != nil {
		differsIn("world", *p.World)
	}
	if dump := file.Training.Dump; dump != nil {
		differsIn(fmt.Sprint("dump ", dump.Rank), len(dump.Entries))
	}
	counts := map[[2]int64]int{}
	for _, op := range file.Training.Ops {
		counts[[2]int64{int64(op.Rank), op.Step}]++
	}
	for key, count := range counts {
		differsIn(fmt.Sprint("operations ", key), count)
	}
	// A trace and the timeline that was drawn from it have the same operations.
	file.Training.Ops = slices.DeleteFunc(file.Training.Ops, func(op step.Op) bool { return e.traced[[2]int64{int64(op.Rank), op.Step}] })
	for key := range counts {
		e.traced[key] = true
	}
	return differs
}

func (e *evidence) priced(model string) diagnose.Options {
	o := e.options
	if e.flags.model != "" {
		model = e.flags.model
	}
	o.PriceBy(e.book, model)
	return o
}

// judge goes by the dumps if they show a hang, since that ends whatever the steps say.
func (e *evidence) judge(name string) (report *diagnose.Report, _ error) {
	names := slices.Sorted(maps.Keys(e.runs))
	switch {
	case name == "" && len(names) > 1:
		return nil, usage(fmt.Errorf("the files have %d runs; choose one with --run: %s", len(names), words.List(names, 10)))
	case name != "" && e.runs[name] == nil:
		return nil, fmt.Errorf("the files have no run %.100q; %s", name, words.Suggest(name, names))
	case name == "" && len(names) == 1:
		name = names[0]
	}
	if len(e.dumps) > 0 {
		report = diagnose.Dumps(source.UnnamedRun, e.dumps, e.options)
	}
	switch run := e.runs[name]; {
	case report != nil && report.Verdict == diagnose.Hang:
	case run != nil:
		report = run.Judge(e.priced(run.Model))
	case len(e.ops) > 0:
		report = diagnose.Pipeline(source.UnnamedRun, e.ops, e.priced(""))
	case report == nil:
		report = new(diagnose.Run).Judge(e.options)
		report.Run, report.NextStep = source.UnnamedRun, "Give step files, profiler traces, pipeline traces or the flight recorder's dumps."
	}
	e.said.addTo(&report.Warnings, &report.Problems)
	return report, nil
}
