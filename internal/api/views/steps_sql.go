package views

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// MapSteps returns the heat map of a run. It compares each rank's own work with that of its peers,
// as verdicts do.
func (s *Samples) MapSteps(choice StepChoice, now time.Time) (*StepMap, error) {
	m := NoSteps()
	if !s.has(stepsTable, "step") || !s.has(stepsTable, "step_ms") {
		return m, nil
	}
	runCondition := fmt.Sprintf("run = %s AND kind = 'step' AND %s",
		s.quote(choice.Run), s.attemptsCondition(choice.Origins))
	periods, err := s.stepPeriods(runCondition, now)
	if err != nil {
		return nil, err
	}
	if hasSteps := m.setAxes(attemptExtents(periods), choice); !hasSteps {
		return m, nil
	}

	q := s.newStepQueries(m, runCondition, periods)
	found, err := q.fillColumns()
	if err != nil {
		return nil, err
	}
	if !found { // The steps have expired, and only their roll-up is left.
		empty := NoSteps()
		empty.Attempts = m.Attempts
		return empty, nil
	}
	if err := q.fillCells(); err != nil {
		return nil, err
	}
	return m, q.fillRanks()
}

// attemptsCondition returns the SQL that picks the rows of a run's latest attempts, each from its own origin.
func (s *Samples) attemptsCondition(origins map[int64]string) string {
	if origins == nil {
		return "1 = 1"
	}
	origin := "''"
	if s.has(stepsTable, "origin") {
		origin = "coalesce(origin, '')"
	}
	attempts := slices.Sorted(maps.Keys(origins))
	var terms []string
	for _, attempt := range attempts[max(0, len(attempts)-maxAttempts):] {
		terms = append(terms, fmt.Sprintf("attempt = '%d' AND %s = %s", attempt, origin, s.quote(origins[attempt])))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// stepPeriod is the ranks and steps that an attempt has in one hour or minute. It tells which time
// must be read to find some steps.
type stepPeriod struct {
	stepExtent
	First, Last time.Time
}

// rollUpDelay is how long after an hour's end its roll-up is taken to be ready.
const rollUpDelay = 10 * time.Minute

// stepPeriods reads the hourly roll-up, and raw rows only for the last hour or so.
func (s *Samples) stepPeriods(runCondition string, now time.Time) ([]stepPeriod, error) {
	rawFrom := now.Add(-rollUpDelay).Truncate(time.Hour)
	ranks := fmt.Sprintf("min(%[1]s) AS _FirstRank, max(%[1]s) AS _LastRank", s.toInteger("rank"))

	hours, err := queryRows[stepPeriod](s, store.Query{
		Until: rawFrom.Add(-time.Second),
		SQL: fmt.Sprintf(
			`SELECT attempt, %s, min(step_min) AS _FirstStep, max(step_max) AS _LastStep,
				min(first_ts) AS _first, max(last_ts) AS _last
			FROM %s WHERE %s GROUP BY attempt, ts`,
			ranks, stepsTable+sample.HourlySuffix, runCondition),
	})
	if err != nil {
		return nil, err
	}
	minutes, err := queryRows[stepPeriod](s, store.Query{
		Since: rawFrom,
		SQL: fmt.Sprintf(
			`SELECT attempt, %s, min(step) AS _FirstStep, max(step) AS _LastStep, min(ts) AS _first, max(ts) AS _last
			FROM %s WHERE %s GROUP BY attempt, %s`,
			ranks, stepsTable, runCondition, s.divide(s.unixSeconds, 60)),
	})
	return append(hours, minutes...), err
}

// attemptExtents returns the extents of the latest attempts, oldest first. It sorts the periods.
func attemptExtents(periods []stepPeriod) []stepExtent {
	slices.SortFunc(periods, func(a, b stepPeriod) int { return compareNumbered(a.Attempt, b.Attempt) })
	var extents []stepExtent
	for i, period := range periods {
		if i == 0 || period.Attempt != periods[i-1].Attempt {
			extents = append(extents, period.stepExtent)
		}
		extents[len(extents)-1].widen(period.stepExtent)
	}
	return extents[max(0, len(extents)-maxAttempts):]
}

// stepQueries fills in a map whose axes are set.
type stepQueries struct {
	samples *Samples
	m       *StepMap
	// steps is a query for the map's steps, with a row for each step of each rank.
	steps string
	// since and until bound the times of those steps, so that the store reads few files.
	since, until time.Time
}

func (s *Samples) newStepQueries(m *StepMap, runCondition string, periods []stepPeriod) stepQueries {
	condition := fmt.Sprintf("%s AND attempt = %s AND step BETWEEN %d AND %d",
		runCondition, s.quote(m.Attempt), m.FirstStep, m.LastStep)
	q := stepQueries{samples: s, m: m, steps: s.selectOwnWork() + " FROM " + stepsTable + " WHERE " + condition}

	periods = slices.DeleteFunc(periods, func(period stepPeriod) bool {
		return period.Attempt != m.Attempt || period.LastStep < m.FirstStep || period.FirstStep > m.LastStep
	})
	if len(periods) > 0 {
		first := slices.MinFunc(periods, func(a, b stepPeriod) int { return a.First.Compare(b.First) })
		last := slices.MaxFunc(periods, func(a, b stepPeriod) int { return a.Last.Compare(b.Last) })
		q.since = first.First
		q.until = last.Last.Add(time.Second) // ClickHouse 18.16 has only whole seconds.
	}
	return q
}

// ownWorkSQL selects a step's phases and its own work. Each {name} is a column that may not exist.
// A phase's alias starts with __, which leaves the one with _ for its mean.
//
// If a rank does not report its wait, the wait is what its other phases leave of the step.
// (x + abs(x)) / 2 is x or 0, whichever is more, but stays null if x is.
const ownWorkSQL = `SELECT
	{rank} AS _rank, coalesce(step, 0) AS _step, coalesce(stage, 0) AS _stage, {host} AS __host,
	step_ms AS __step_ms, {data_ms} AS __data_ms, {forward_ms} AS __forward_ms,
	{backward_ms} AS __backward_ms, {optimizer_ms} AS __optimizer_ms,
	coalesce({checkpoint_ms}, 0) + coalesce({eval_ms}, 0) + coalesce({compile_ms}, 0) AS __aside_ms,
	coalesce({wait_ms}, step_ms - least(step_ms, __aside_ms) - {forward_ms} - {backward_ms}
		- coalesce({data_ms}, 0) - coalesce({optimizer_ms}, 0)) AS _waited,
	(_waited + abs(_waited)) / 2 AS __wait_ms,
	step_ms - __wait_ms - __aside_ms AS _own`

var optionalPhaseColumns = []string{
	"data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "checkpoint_ms", "eval_ms", "compile_ms",
}

// selectOwnWork returns ownWorkSQL, with null in place of each column that the table lacks.
func (s *Samples) selectOwnWork() string {
	columnOr := func(column, null string) string {
		if s.has(stepsTable, column) {
			return column
		}
		return null
	}
	const nullText = "nullIf(run, run)"
	replacements := []string{"{rank}", s.toInteger("rank"), "{host}", columnOr("host", nullText)}
	for _, column := range optionalPhaseColumns {
		replacements = append(replacements, "{"+column+"}", columnOr(column, s.nullFloat))
	}
	return strings.NewReplacer(replacements...).Replace(ownWorkSQL)
}

func (q stepQueries) query(format string, args ...any) store.Query {
	return store.Query{SQL: fmt.Sprintf(format, args...), Since: q.since, Until: q.until}
}

// columnSQL is the index of a step's column on the map.
func (q stepQueries) columnSQL() string {
	return q.samples.divide(fmt.Sprint("_step - ", q.m.FirstStep), q.m.StepsPerColumn)
}

// rowSQL is the index of a rank's row on the map.
func (q stepQueries) rowSQL() string {
	return q.samples.divide(fmt.Sprint("_rank - ", q.m.FirstRank), q.m.RanksPerRow)
}

// stepsWithMedians joins each step with _usual, which is the median own work of all the ranks of
// its pipeline stage, whichever ranks are shown.
func (q stepQueries) stepsWithMedians() string {
	return fmt.Sprintf(
		`(%[1]s) AS steps
		JOIN (SELECT _step, _stage, median(_own) AS _usual FROM (%[1]s) AS alike GROUP BY _step, _stage) AS peers
		USING (_step, _stage)`,
		q.steps)
}

// excessSQL is how far own work is above the median, in percent. It is null unless the median is over 0.
const excessSQL = "100 * (_own / nullIf((_usual + abs(_usual)) / 2, 0) - 1)"

// phaseNames are the JSON names of the fields of Phases.
var phaseNames = []string{"step_ms", "data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "aside_ms"}

func meanPhasesSQL() string {
	var means []string
	for _, name := range phaseNames {
		means = append(means, fmt.Sprintf("round(avg(__%[1]s), 2) AS _%[1]s", name))
	}
	return strings.Join(means, ", ")
}

// fillColumns sets the mean step of each column, and reports whether there were any steps.
func (q stepQueries) fillColumns() (found bool, _ error) {
	type mapColumn struct {
		X int
		Phases
	}
	columns, err := queryRows[mapColumn](q.samples, q.query(
		`SELECT %s AS _x, %s FROM (%s) AS steps GROUP BY _x`,
		q.columnSQL(), meanPhasesSQL(), q.steps))
	if err != nil {
		return false, err
	}
	q.m.Columns = make([]*Phases, (q.m.LastStep-q.m.FirstStep)/q.m.StepsPerColumn+1)
	for _, column := range columns {
		q.m.Columns[column.X] = &column.Phases
	}
	return len(columns) > 0, nil
}

// fillCells gives each cell the mean excess over its steps, of the worst of its ranks.
func (q stepQueries) fillCells() error {
	type mapCell struct {
		X, Y   int
		Excess float64
	}
	m := q.m
	meansByRank := fmt.Sprintf(
		`SELECT %s AS _x, _rank, avg(%s) AS _mean FROM %s
		WHERE _rank BETWEEN %d AND %d AND isFinite(%s) GROUP BY _x, _rank`,
		q.columnSQL(), excessSQL, q.stepsWithMedians(), m.FirstRank, m.LastRank, excessSQL)
	cells, err := queryRows[mapCell](q.samples, q.query(
		`SELECT _x, %s AS _y, round(max(_mean), 1) AS _excess FROM (%s) AS ranks GROUP BY _x, _y`,
		q.rowSQL(), meansByRank))
	if err != nil {
		return err
	}

	rowCount := (m.LastRank-m.FirstRank)/m.RanksPerRow + 1
	for range rowCount {
		m.Excess = append(m.Excess, make([]*float64, len(m.Columns)))
	}
	for _, cell := range cells {
		m.Excess[cell.Y][cell.X] = &cell.Excess
	}
	return nil
}

// fillRanks finds the slowest ranks and the typical one, over the steps in focus.
func (q stepQueries) fillRanks() error {
	ranks, err := queryRows[RankPhases](q.samples, q.query(
		`SELECT _rank, min(__host) AS _host, round(median(%s), 1) AS _excess_percent, %s
		FROM %s WHERE _step BETWEEN %d AND %d GROUP BY _rank`,
		excessSQL, meanPhasesSQL(), q.stepsWithMedians(), q.m.FocusFrom, q.m.FocusTo))
	if err != nil || len(ranks) == 0 {
		return err
	}

	excessOf := func(rank RankPhases) float64 {
		if rank.Excess == nil {
			return math.Inf(-1)
		}
		return *rank.Excess
	}
	slices.SortFunc(ranks, func(a, b RankPhases) int {
		return cmp.Or(cmp.Compare(excessOf(b), excessOf(a)), cmp.Compare(a.Rank, b.Rank))
	})
	q.m.Slowest = ranks[:min(len(ranks), slowestRanks)]
	q.m.Typical = &ranks[len(ranks)/2].Phases
	return nil
}
