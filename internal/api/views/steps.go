package views

import "github.com/gputally/gputally/internal/model/sample"

const (
	stepsTable = sample.StepsTable
	mapRows    = 128
	mapColumns = 120
	// maxRankSteps bounds the ranks times the steps that one answer reads. Earlier steps are left out.
	maxRankSteps = 1_000_000
	// maxAttempts is how many of a run's latest attempts a map offers.
	maxAttempts  = 100
	slowestRanks = 5
)

// StepMap is a heat map of each rank's own work in each step of a run. Own work is the step's time,
// less waiting for other ranks, checkpoints, evaluation and compilation. Its JSON is public.
type StepMap struct {
	Attempts       []string     `json:"attempts" doc:"The latest 100 that have steps, oldest first."`
	Attempt        string       `json:"attempt"`
	FirstRank      int64        `json:"first_rank"`
	LastRank       int64        `json:"last_rank"`
	FirstStep      int64        `json:"first_step"`
	LastStep       int64        `json:"last_step"`
	EarlierSteps   bool         `json:"earlier_steps" doc:"Earlier steps were left out, to read at most a million rows. Ask for them with last_step."`
	RanksPerRow    int64        `json:"ranks_per_row"`
	StepsPerColumn int64        `json:"steps_per_column"`
	Excess         [][]*float64 `json:"excess_percent" doc:"At most 128 rows of 120: how far own work is above the median of its step and stage. A cell has the mean over its steps, for the worst of its ranks. Null is not known."`
	Columns        []*Phases    `json:"columns" doc:"The mean step of all ranks in each column."`
	FocusFrom      int64        `json:"focus_first_step" doc:"The first of the steps that typical and slowest describe."`
	FocusTo        int64        `json:"focus_last_step"`
	Typical        *Phases      `json:"typical" doc:"The mean step of the rank in the middle."`
	Slowest        []RankPhases `json:"slowest" doc:"The five ranks with the most own work, compared with their peers."`
}

// Phases are the parts of a mean step, in milliseconds. A part that the run does not report is null.
type Phases struct {
	Step      *float64 `json:"step_ms"`
	Data      *float64 `json:"data_ms"`
	Forward   *float64 `json:"forward_ms"`
	Backward  *float64 `json:"backward_ms"`
	Optimizer *float64 `json:"optimizer_ms"`
	Wait      *float64 `json:"wait_ms"`
	Aside     *float64 `json:"aside_ms" doc:"Checkpoints, evaluation and compilation."`
}

// RankPhases is one rank's mean step.
type RankPhases struct {
	Rank   int64    `json:"rank"`
	Host   *string  `json:"host"`
	Excess *float64 `json:"excess_percent" doc:"The median over its steps."`
	Phases
}

// StepChoice narrows a StepMap. A negative bound is no bound, and the attempt "" is the latest.
type StepChoice struct {
	Run, Attempt                             string
	FirstRank, LastRank, FirstStep, LastStep int64
	FocusFrom, FocusTo                       int64
	// Origins has the origin of each of the run's attempts, which tells its rows from those of other
	// runs with the same name. If it is nil, all rows with the name count.
	Origins map[int64]string
}

// stepExtent is the ranks and the steps that an attempt has.
type stepExtent struct {
	Attempt                                  string
	FirstRank, LastRank, FirstStep, LastStep int64
}

func (e *stepExtent) widen(other stepExtent) {
	e.FirstRank = min(e.FirstRank, other.FirstRank)
	e.LastRank = max(e.LastRank, other.LastRank)
	e.FirstStep = min(e.FirstStep, other.FirstStep)
	e.LastStep = max(e.LastStep, other.LastStep)
}

// NoSteps returns the map of a run that has no steps.
func NoSteps() *StepMap {
	return &StepMap{
		Attempts: []string{},
		Excess:   [][]*float64{},
		Columns:  []*Phases{},
		Slowest:  []RankPhases{},
	}
}

// setAxes chooses the map's attempt, ranks and steps. It reports whether the choice leaves any.
func (m *StepMap) setAxes(extents []stepExtent, choice StepChoice) bool {
	var chosen *stepExtent
	for i, extent := range extents {
		m.Attempts = append(m.Attempts, extent.Attempt)
		if choice.Attempt == "" || choice.Attempt == extent.Attempt {
			chosen = &extents[i]
		}
	}
	if chosen == nil {
		return false
	}

	m.Attempt = chosen.Attempt
	m.FirstRank = max(choice.FirstRank, chosen.FirstRank)
	m.LastRank = upperBound(choice.LastRank, chosen.LastRank)
	m.FirstStep = max(choice.FirstStep, chosen.FirstStep)
	m.LastStep = upperBound(choice.LastStep, chosen.LastStep)
	if m.FirstRank > m.LastRank || m.FirstStep > m.LastStep {
		return false
	}

	// Every rank is read for the medians, even if only some are shown.
	allRanks := chosen.LastRank - chosen.FirstRank + 1
	maxSteps := max(maxRankSteps/allRanks, 1)
	if m.LastStep-m.FirstStep >= maxSteps {
		m.FirstStep = m.LastStep - maxSteps + 1
		m.EarlierSteps = true
	}

	m.FocusFrom = max(choice.FocusFrom, m.FirstStep)
	m.FocusTo = upperBound(choice.FocusTo, m.LastStep)
	if m.FocusFrom > m.FocusTo {
		m.FocusFrom = m.FirstStep
		m.FocusTo = m.LastStep
	}

	m.RanksPerRow = ceilDiv(m.LastRank-m.FirstRank+1, mapRows)
	m.StepsPerColumn = ceilDiv(m.LastStep-m.FirstStep+1, mapColumns)
	return true
}

// upperBound returns the bound that was asked for, unless it is negative or beyond the last.
func upperBound(asked, last int64) int64 {
	if asked < 0 {
		return last
	}
	return min(asked, last)
}
