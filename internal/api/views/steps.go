package views

import "github.com/gputally/gputally/internal/model/sample"

const (
	stepsTable = sample.StepsTable
	mapRows    = 128
	mapColumns = 120
	// maxMapCells bounds the steps of ranks that one answer reads. Earlier steps are left out.
	maxMapCells  = 1_000_000
	slowestRanks = 5
)

// StepMap is a run's own work by rank and step. Its JSON is public.
type StepMap struct {
	Attempts       []string     `json:"attempts" doc:"The latest 100 that have steps, oldest first."`
	Attempt        string       `json:"attempt"`
	FirstRank      int64        `json:"first_rank"`
	LastRank       int64        `json:"last_rank"`
	FirstStep      int64        `json:"first_step"`
	LastStep       int64        `json:"last_step"`
	EarlierSteps   bool         `json:"earlier_steps" doc:"Some were left out, to read at most a million. Ask for them with last_step."`
	RanksPerRow    int64        `json:"ranks_per_row"`
	StepsPerColumn int64        `json:"steps_per_column"`
	Excess         [][]*float64 `json:"excess_percent" doc:"At most 128 rows of 120: how far own work is above the median of its step and stage. A cell has the mean over its steps, for the worst of its ranks. Null is not known."`
	Columns        []*Phases    `json:"columns" doc:"The mean step of all ranks in each column."`
	FocusFrom      int64        `json:"focus_first_step" doc:"The steps that typical and slowest are of."`
	FocusTo        int64        `json:"focus_last_step"`
	Typical        *Phases      `json:"typical" doc:"The mean step of the rank in the middle."`
	Slowest        []RankPhases `json:"slowest" doc:"The five with the most own work beside their peers."`
}

// Phases are the parts of a mean step, in milliseconds. What no line gives is null.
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

// StepChoice narrows a StepMap. A bound under 0 is none, and the attempt "" is the latest.
type StepChoice struct {
	Run, Attempt                             string
	FirstRank, LastRank, FirstStep, LastStep int64
	FocusFrom, FocusTo                       int64
	// Origins has that of each of the run's attempts, which tells its rows from those of other runs
	// of its name. If it is nil, all rows of the name count.
	Origins map[int64]string
}

type stepExtent struct {
	Attempt                                  string
	FirstRank, LastRank, FirstStep, LastStep int64
}

// NoSteps is the map of a run that has none.
func NoSteps() *StepMap {
	return &StepMap{Attempts: []string{}, Excess: [][]*float64{}, Columns: []*Phases{}, Slowest: []RankPhases{}}
}

// frame reports whether the choice leaves any steps.
func (m *StepMap) frame(extents []stepExtent, choice StepChoice) bool {
	var all *stepExtent
	for i, extent := range extents {
		if m.Attempts = append(m.Attempts, extent.Attempt); choice.Attempt == "" || choice.Attempt == extent.Attempt {
			all = &extents[i]
		}
	}
	if all == nil {
		return false
	}
	upTo := func(bound, most int64) int64 {
		if bound < 0 {
			return most
		}
		return min(bound, most)
	}
	m.Attempt = all.Attempt
	m.FirstRank, m.LastRank = max(choice.FirstRank, all.FirstRank), upTo(choice.LastRank, all.LastRank)
	m.FirstStep, m.LastStep = max(choice.FirstStep, all.FirstStep), upTo(choice.LastStep, all.LastStep)
	if m.FirstRank > m.LastRank || m.FirstStep > m.LastStep {
		return false
	}
	if most := max(maxMapCells/(all.LastRank-all.FirstRank+1), 1); m.LastStep-m.FirstStep >= most {
		m.FirstStep, m.EarlierSteps = m.LastStep-most+1, true
	}
	if m.FocusFrom, m.FocusTo = max(choice.FocusFrom, m.FirstStep), upTo(choice.FocusTo, m.LastStep); m.FocusFrom > m.FocusTo {
		m.FocusFrom, m.FocusTo = m.FirstStep, m.LastStep
	}
	m.RanksPerRow, m.StepsPerColumn = ceilDiv(m.LastRank-m.FirstRank+1, mapRows), ceilDiv(m.LastStep-m.FirstStep+1, mapColumns)
	return true
}
