package diagnose

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// The verdicts.
const (
	Rank    = "rank"
	Node    = "node"
	Stage   = "stage"
	Data    = "data"
	Network = "network"
	Hang    = "hang"
	None    = "none"
	Unknown = "unknown"
)

// Options are what a report needs beside the records.
type Options struct {
	Rules Rules
	// Final says that no more lines are expected.
	Final bool
	Link  *step.Link
	Zone  *time.Location
	// Rate returns the price of a GPU-hour at a time, or nil. It may be nil itself.
	Rate     func(fleet.Time) *big.Rat
	Currency pricing.Currency
}

// Report is the verdict on a run: its weightiest finding, and the rest. Its JSON is public.
type Report struct {
	Run string `json:"run"`
	Finding
	Slowdown        *float64            `json:"slowdown" doc:"The latest attempt's time, over that of a replay with nothing wrong."`
	Currency        *string             `json:"currency"`
	Others          []Finding           `json:"other_findings"`
	Advice          []Advice            `json:"advice"`
	Cluster         *string             `json:"cluster"`
	Job             *string             `json:"job"`
	Ranks           int                 `json:"ranks"`
	Attempts        int                 `json:"attempts"`
	Steps           int                 `json:"steps"`
	StepMS          *float64            `json:"step_ms" doc:"The usual of late."`
	Goodput         *Goodput            `json:"goodput"`
	Tokens          *float64            `json:"tokens" doc:"How far the counter rose while it was seen. What was redone counts once."`
	TokensPerSecond *float64            `json:"tokens_per_second" doc:"Null if the run is stuck, as is communication."`
	Communication   *step.Communication `json:"communication"`
	LastLine        *string             `json:"last_line" doc:"When its latest line was written, by the ranks' own clocks. A server dates a line that has no time as it comes."`
	Warnings        []string            `json:"warnings"`
	Problems        []fleet.Problem     `json:"problems"`

	losses []fleet.Losses
}

// Finding is one cause of lost time. Its JSON is public.
type Finding struct {
	Verdict   string   `json:"verdict" enum:"rank,node,stage,data,network,hang,none,unknown"`
	Summary   string   `json:"summary"`
	Culprits  []int    `json:"culprits" doc:"Ranks."`
	Nodes     []string `json:"nodes" doc:"Of the culprits."`
	GPUs      []string `json:"gpus"`
	Stage     *int     `json:"stage"`
	Phase     *string  `json:"phase"`
	Attempt   int64    `json:"attempt"`
	FirstStep *int64   `json:"first_step"`
	LastStep  *int64   `json:"last_step"`
	Since     *string  `json:"since"`
	Ongoing   bool     `json:"ongoing"`
	ExcessMS  *float64 `json:"excess_ms" doc:"In a step that it touches."`
	// Lasting is the slowdown while it lasted.
	Lasting    *float64 `json:"slowdown_while_it_lasted"`
	Share      *float64 `json:"share" doc:"Its part of the time that the attempt lost."`
	GPUSeconds *string  `json:"gpu_seconds" doc:"That it cost all the ranks."`
	Cost       *string  `json:"cost" doc:"Of those, at the price when it was last seen. Null is unpriced."`
	Evidence   []string `json:"evidence"`
	NextStep   string   `json:"next_step"`
	Waiting    []int    `json:"waiting" doc:"In a hang, the ranks that wait for the culprits."`
	Stacks     []Stack  `json:"stacks"`

	lost     float64 // milliseconds of the wall clock
	ranks    int
	from, to int64
	minor    bool // it goes after the others, whatever it cost
}

// Stack is where some ranks are, innermost frame last.
type Stack struct {
	Ranks  []int    `json:"ranks"`
	Frames []string `json:"frames"`
	Role   string   `json:"role,omitempty" enum:"culprit,waiting" doc:"That of all these ranks. Absent if it is not known."`
}

// Advice is something to look at, which blames nobody.
type Advice struct {
	Kind    string `json:"kind" enum:"communication-bound,low-gpu-use,input-bound,memory-pressure,memory-growth,slower-than-history"`
	Message string `json:"message"`
}

// Span is when it lasted, which is empty if the steps have no times.
func (f *Finding) Span() fleet.Span {
	if f.from == 0 {
		return fleet.Span{}
	}
	return fleet.Span{From: fleet.Time(f.from), To: fleet.Time(max(f.to, f.from+1))}
}

func newFinding(verdict string) *Finding {
	return &Finding{Verdict: verdict, Culprits: []int{}, Nodes: []string{}, GPUs: []string{}, Evidence: []string{}, Waiting: []int{}, Stacks: []Stack{}}
}

func newReport(run string) *Report {
	return &Report{Run: run, Finding: *newFinding(Unknown), Others: []Finding{}, Advice: []Advice{}, Warnings: []string{}, Problems: []fleet.Problem{}}
}

func (f *Finding) note(format string, args ...any) {
	f.Evidence = append(f.Evidence, fmt.Sprintf(format, args...))
}

func (f *Finding) subject() string {
	text := "R" + rankList(f.Culprits)[1:]
	if len(f.Nodes) > 0 {
		text += " on " + words.List(f.Nodes, 3)
	}
	return text
}

// finish ends the summary with what the finding cost.
func (f *Finding) finish(o *Options) {
	if f.from > 0 {
		f.Since = new(fleet.Time(f.from).Format(o.Zone))
	}
	if lost := gpuMS(f.lost, f.ranks); lost > 0 {
		f.GPUSeconds = new(seconds(lost))
		if f.Lasting != nil {
			verb := "took"
			if f.Ongoing {
				verb = "takes"
			}
			f.Summary += fmt.Sprintf(", so the run %s %.2fx as long as it need", verb, *f.Lasting)
		}
		f.Summary += ": " + gpuTime(lost) + f.price(o, lost, fleet.Time(f.to))
		if f.Ongoing && !o.Final {
			f.Summary += soFar
		}
	}
	f.Summary += "."
}

const soFar = " so far"

// price sets the cost of some GPU-milliseconds, and returns it as the summary has it.
func (f *Finding) price(o *Options, lost int64, at fleet.Time) string {
	f.Cost = nil
	if o.Rate == nil {
		return ""
	}
	rate := o.Rate(at)
	if rate == nil {
		return ""
	}
	cost := new(big.Rat).Mul(rate, big.NewRat(lost, int64(fleet.Hour)))
	f.Cost = new(o.Currency.Format(o.Currency.Round(cost.Num(), cost.Denom())))
	return ", " + words.Group(*f.Cost) + " " + o.Currency.Code
}

// PricedAt returns the time at whose price each finding is, the weightiest first.
func (r *Report) PricedAt() []fleet.Time {
	times := []fleet.Time{fleet.Time(r.to)}
	for i := range r.Others {
		times = append(times, fleet.Time(r.Others[i].to))
	}
	return times
}

// Reprice gives a copy of a report other prices. It takes the time for each finding, as PricedAt has them.
func (r *Report) Reprice(o *Options, pricedAt func(finding int) fleet.Time) {
	r.Currency = nil
	if o.Rate != nil {
		r.Currency = orNull(o.Currency.Code)
	}
	r.reprice(o, pricedAt(0))
	r.Others = slices.Clone(r.Others)
	for i := range r.Others {
		r.Others[i].reprice(o, pricedAt(i+1))
	}
}

func (f *Finding) reprice(o *Options, at fleet.Time) {
	if f.GPUSeconds == nil {
		return
	}
	exact, _ := new(big.Rat).SetString(*f.GPUSeconds) // it is our own
	lost := exact.Mul(exact, big.NewRat(1000, 1)).Num().Int64()
	amount := ": " + gpuTime(lost)
	cost := f.price(o, lost, at)
	if i := strings.LastIndex(f.Summary, amount); i >= 0 {
		ending := "."
		if strings.HasSuffix(f.Summary, soFar+".") {
			ending = soFar + "."
		}
		f.Summary = f.Summary[:i] + amount + cost + ending
	}
}

func rounded(value float64) float64 { return math.Round(value*1e4) / 1e4 }

func percent(part float64) string { return strconv.FormatFloat(100*part, 'f', 0, 64) + "%" }

// figure has two or three digits that count.
func figure(value float64) string {
	if value < 10 {
		return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
	}
	return words.Group(strconv.FormatFloat(value, 'f', 0, 64))
}

func lengthOf(ms float64) string {
	switch {
	case ms < 1000:
		return figure(ms) + " ms"
	case ms < 120_000:
		return figure(ms/1000) + " s"
	case ms < 7_200_000:
		return figure(ms/60_000) + " minutes"
	}
	return figure(ms/3_600_000) + " hours"
}

func gpuTime(ms int64) string {
	if ms < int64(fleet.Hour) {
		return figure(float64(ms)/1000) + " GPU-seconds"
	}
	return figure(float64(ms)/float64(fleet.Hour)) + " GPU-hours"
}

// RankRanges spells rising numbers as "0-3, 7 and 9".
func RankRanges(ranks []int) string {
	var parts []string
	for from, to := 0, 1; from < len(ranks); from, to = to, to+1 {
		for to < len(ranks) && ranks[to] == ranks[to-1]+1 {
			to++
		}
		if to-from < 3 {
			parts, to = append(parts, strconv.Itoa(ranks[from])), from+1
		} else {
			parts = append(parts, fmt.Sprint(ranks[from], "-", ranks[to-1]))
		}
	}
	return words.List(parts, 8)
}

func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + RankRanges(ranks)
	}
	return "ranks " + RankRanges(ranks)
}

// PriceBy sets the price to a book's for a model. The book may be nil.
func (o *Options) PriceBy(book *pricing.Book, model string) {
	if book == nil {
		return
	}
	periods := book.Rates(pricing.Item{Model: model, Pools: []string{""}})
	o.Currency, o.Rate = book.Currency, func(at fleet.Time) *big.Rat {
		// With no time, the latest price applies.
		for i, period := range periods {
			if period.Price != nil && (at > 0 && period.Contains(at) || at <= 0 && i == len(periods)-1) {
				return period.Price.PerHour
			}
		}
		return nil
	}
}

// The states of a run on a server.
const (
	Running  = "running"
	Silent   = "silent"
	Finished = "finished"
)

// Standing is a run's report on a server. Its JSON is public.
type Standing struct {
	Report
	State   string  `json:"state" enum:"running,silent,finished" doc:"Silent runs have not said that they ended, and send nothing."`
	Heard   string  `json:"heard" doc:"When the server last got a line."`
	Account *string `json:"account" doc:"Of its job."`
}
