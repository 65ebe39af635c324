package views

import (
	"fmt"
	"strings"
)

const (
	stepsTable = "training_steps"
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
}

type stepExtent struct {
	Attempt                                  string
	FirstRank, LastRank, FirstStep, LastStep int64
}

// NoSteps is the map of a run that has none.
func NoSteps() *StepMap {
	return &StepMap{Attempts: []string{}, Excess: [][]*float64{}, Columns: []*Phases{}, Slowest: []RankPhases{}}
}

// MapSteps compares each rank with its peers as verdicts do, by step time less wait and what is set aside.
func (s *Samples) MapSteps(choice StepChoice) (*StepMap, error) {
	m := NoSteps()
	if !s.has(stepsTable, "step") || !s.has(stepsTable, "step_ms") {
		return m, nil
	}
	ofRun := fmt.Sprintf("%s WHERE run = %s AND kind = 'step'", stepsTable, quoted(choice.Run))
	extents, err := rowsOf[stepExtent](s, `FROM (SELECT attempt, min(rank::BIGINT) AS FirstRank, max(rank::BIGINT) AS LastRank, min(step) AS FirstStep, max(step) AS LastStep
		FROM `+ofRun+` GROUP BY 1 ORDER BY attempt::BIGINT DESC LIMIT 100) ORDER BY attempt::BIGINT`)
	if err != nil || !m.frame(extents, choice) {
		return m, err
	}
	steps := s.stepsWithExcess(fmt.Sprintf("%s AND attempt = %s AND step BETWEEN %d AND %d", ofRun, quoted(m.Attempt), m.FirstStep, m.LastStep), m)
	if err := s.fillCells(m, steps); err != nil {
		return nil, err
	}
	return m, s.fillPhases(m, steps)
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

// stepsWithExcess is a WITH clause for the table compared. Medians are of all ranks, whichever are shown.
func (s *Samples) stepsWithExcess(rows string, m *StepMap) string {
	columns := strings.NewReplacer(s.stepColumns()...)
	return columns.Replace(`WITH given AS NOT MATERIALIZED (
		SELECT rank::BIGINT AS rank, step, stage, {host}::VARCHAR AS host, step_ms, {data_ms} AS data_ms, {forward_ms} AS forward_ms, {backward_ms} AS backward_ms, {optimizer_ms} AS optimizer_ms,
			coalesce({checkpoint_ms}, 0) + coalesce({eval_ms}, 0) + coalesce({compile_ms}, 0) AS aside_ms,
			coalesce({wait_ms}, step_ms - least(step_ms, aside_ms) - {forward_ms} - {backward_ms} - coalesce({data_ms}, 0) - coalesce({optimizer_ms}, 0)) AS waited
		FROM `) + rows + fmt.Sprintf(`),
	worked AS NOT MATERIALIZED (SELECT *, CASE WHEN waited < 0 THEN 0 ELSE waited END AS wait_ms, step_ms - wait_ms - aside_ms AS own FROM given),
	peers AS (SELECT step, stage, median(own) AS usual FROM worked GROUP BY ALL),
	compared AS NOT MATERIALIZED (SELECT *, (step - %d) // %d AS x, (rank - %d) // %d AS y, CASE WHEN usual > 0 THEN 100 * (own / usual - 1) END AS excess
		FROM worked JOIN peers USING (step, stage))`, m.FirstStep, m.StepsPerColumn, m.FirstRank, m.RanksPerRow)
}

// stepColumns pairs each optional column's placeholder with its name, or with null if no line had it.
func (s *Samples) stepColumns() (pairs []string) {
	for _, name := range []string{"host", "data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "checkpoint_ms", "eval_ms", "compile_ms"} {
		column := "NULL::DOUBLE"
		if s.has(stepsTable, name) {
			column = stepsTable + "." + name
		}
		pairs = append(pairs, "{"+name+"}", column)
	}
	return pairs
}

func (s *Samples) fillCells(m *StepMap, steps string) error {
	cells, err := rowsOf[struct {
		X, Y   int
		Excess float64
	}](s, fmt.Sprintf(`%s SELECT x, y, round(max(excess), 1) AS excess
		FROM (SELECT x, y, avg(excess) AS excess FROM compared WHERE rank BETWEEN %d AND %d AND isfinite(excess) GROUP BY x, y, rank) GROUP BY x, y`, steps, m.FirstRank, m.LastRank))
	m.Columns = make([]*Phases, (m.LastStep-m.FirstStep)/m.StepsPerColumn+1)
	for range (m.LastRank-m.FirstRank)/m.RanksPerRow + 1 {
		m.Excess = append(m.Excess, make([]*float64, len(m.Columns)))
	}
	for _, cell := range cells {
		m.Excess[cell.Y][cell.X] = &cell.Excess
	}
	return err
}

func (s *Samples) fillPhases(m *StepMap, steps string) error {
	var means []string
	for _, name := range []string{"step_ms", "data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "aside_ms"} {
		means = append(means, fmt.Sprintf("round(avg(%[1]s), 2) AS %[1]s", name))
	}
	phases := strings.Join(means, ", ")
	rows, err := rowsOf[struct {
		X      *int
		Place  int
		Middle bool
		RankPhases
	}](s, steps+fmt.Sprintf(`, ranks AS (
			SELECT rank, any_value(host) AS host, round(median(excess), 1) AS excess_percent, %[1]s FROM compared WHERE step BETWEEN %d AND %d GROUP BY rank)
		FROM (SELECT *, row_number() OVER (ORDER BY excess_percent DESC NULLS LAST, rank) AS place, place = count(*) OVER () // 2 + 1 AS middle FROM ranks)
		WHERE middle OR place <= %d
		UNION ALL BY NAME SELECT (step - %d) // %d AS x, %[1]s FROM worked GROUP BY x ORDER BY place`,
		phases, m.FocusFrom, m.FocusTo, slowestRanks, m.FirstStep, m.StepsPerColumn))
	for _, row := range rows {
		if row.X != nil {
			m.Columns[*row.X] = &row.Phases
			continue
		}
		if row.Middle {
			m.Typical = &row.Phases
		}
		if row.Place <= slowestRanks {
			m.Slowest = append(m.Slowest, row.RankPhases)
		}
	}
	return err
}
