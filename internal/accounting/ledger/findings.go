package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// The kinds of finding. Those of training runs are fleet's causes.
const (
	KindIdle      = "idle"
	KindPartial   = "partial_use"
	KindOversized = "oversized"
	KindSlowStart = "slow_start"
	KindCrashLoop = "crash_loop"
	KindFault     = "fault"
	KindStranded  = "stranded"
)

// Kinds lists them in the order in which they take a second that several could.
var Kinds = []string{
	KindSlowStart, KindFault, KindCrashLoop, fleet.CauseHang, fleet.CauseStraggler, fleet.CauseInput, fleet.CauseImbalance, fleet.CauseNetwork,
	KindIdle, KindPartial, KindOversized, KindStranded,
}

// The statuses of a finding.
const (
	Open         = "open"
	Acknowledged = "acknowledged"
	Muted        = "muted"
)

// FindingList is the time that a window lost, dearest first. Its JSON is public.
type FindingList struct {
	From         *string         `json:"from"`
	To           *string         `json:"to"`
	Zone         string          `json:"zone"`
	Currency     *string         `json:"currency"`
	Total        Loss            `json:"total" doc:"Of the allocated time, whatever the kinds and statuses that are listed. It leaves out stranded GPUs, which nobody held."`
	Allocated    string          `json:"allocated_gpu_seconds"`
	Kinds        []KindLoss      `json:"kinds" doc:"Those that have a finding, dearest first."`
	Findings     []Finding       `json:"findings"`
	FindingCount int             `json:"finding_count" doc:"Before offset and limit."`
	Muted        int             `json:"muted" doc:"Findings that are left out because they are."`
	Warnings     []string        `json:"warnings"`
	Problems     []fleet.Problem `json:"problems"`
}

// Loss is some lost time, at the price that its holder pays.
type Loss struct {
	GPUSeconds         string  `json:"gpu_seconds"`
	Cost               *string `json:"cost" doc:"Null if none of the time has a price."`
	CostPrecise        *string `json:"cost_precise"`
	UnpricedGPUSeconds string  `json:"unpriced_gpu_seconds"`
}

// KindLoss is the sum of one kind.
type KindLoss struct {
	Kind     string `json:"kind"`
	Findings int    `json:"findings"`
	Loss
}

// Finding is the time that one job lost to one cause, or that one pool stranded.
type Finding struct {
	ID      string `json:"id" doc:"The same in every window."`
	Kind    string `json:"kind" enum:"slow_start,fault,crash_loop,hang,straggler,input_stall,imbalance,network,idle,partial_use,oversized,stranded"`
	Summary string `json:"summary"`
	Loss
	Owner    string   `json:"owner" doc:"Who pays for it: the account, or else the user; for stranded GPUs, the pool."`
	Account  *string  `json:"account"`
	User     *string  `json:"user"`
	Job      *JobName `json:"job"`
	Run      *string  `json:"run"`
	Cause    string   `json:"cause" enum:"job,hardware,driver,scheduler,unknown" doc:"Where the remedy lies."`
	Nodes    []string `json:"nodes" doc:"That are to blame, or on which the culprits ran."`
	GPUs     []string `json:"gpus"`
	Fault    *string  `json:"fault" doc:"The id of the fault."`
	From     string   `json:"from" doc:"Its first moment in the window."`
	To       string   `json:"to"`
	Ongoing  *string  `json:"ongoing_since" doc:"Null unless it still lasted at the end of the window, or now."`
	Evidence []string `json:"evidence"`
	NextStep string   `json:"next_step"`
	Status   string   `json:"status" enum:"open,acknowledged,muted"`
	Review   *Review  `json:"review"`
}

// Review is what someone said of a finding. Its JSON is public, and is stored.
type Review struct {
	ID     string `json:"id"`
	Status string `json:"status" enum:"open,acknowledged,muted"`
	Reason string `json:"reason"`
	By     string `json:"by"`
	At     string `json:"at"`
}

// Rules say what counts as a finding. Closed periods store their JSON.
type Rules struct {
	// IdleAfter is the least time for which a job must leave a GPU idle.
	IdleAfter fleet.Millis `json:"idle_after_ms"`
	// SlowStart is the least time from being bound to running that is slow.
	SlowStart fleet.Millis `json:"slow_start_ms"`
	// CheckpointEvery, if it is not 0, bounds the work that a fault is taken to cost a job
	// which reports no checkpoints.
	CheckpointEvery fleet.Millis `json:"checkpoint_every_ms"`
}

// DefaultRules are what holds unless it is configured.
var DefaultRules = Rules{IdleAfter: 5 * fleet.Minute, SlowStart: 5 * fleet.Minute}

// Choice says which findings to list.
type Choice struct {
	Kinds    []string // none is all
	Statuses []string // none is all but muted
	ID       string
	// Ongoing leaves out those that are over.
	Ongoing bool
	Reviews map[string]Review
}

// ParseChoice reads lists with commas. The status "all" stands for every one.
func ParseChoice(kinds, statuses string) (c Choice, err error) {
	statusNames := []string{Open, Acknowledged, Muted}
	if c.Kinds, err = parseNames("kind", kinds, Kinds); err == nil && fleet.Fold(statuses) == "all" {
		c.Statuses = statusNames
	} else if err == nil {
		c.Statuses, err = parseNames("status", statuses, statusNames)
	}
	return c, err
}

func parseNames(what, list string, known []string) (names []string, _ error) {
	for _, name := range fleet.SplitList(list) {
		if name = strings.NewReplacer("-", "_", " ", "_").Replace(fleet.Fold(strings.TrimSpace(name))); !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s: there is no %.40q; %s", what, name, words.Suggest(name, known))
		}
		names = append(names, name)
	}
	return names, nil
}

func (c *Choice) wants(kind string) bool { return len(c.Kinds) == 0 || slices.Contains(c.Kinds, kind) }
