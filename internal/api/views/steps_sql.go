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

// stepPeriod is what an attempt has in an hour or a minute.
type stepPeriod struct {
	stepExtent
	First, Last time.Time
}

// stepPeriods reads raw rows only of the last hour or so, whose roll-up is not ready made.
func (s *Samples) stepPeriods(ofRun string, now time.Time) ([]stepPeriod, error) {
	recent := now.Add(-10 * time.Minute).Truncate(time.Hour)
	const format = `SELECT attempt, min(%s) AS _FirstRank, max(%[1]s) AS _LastRank, min(%s) AS _FirstStep, max(%s) AS _LastStep, min(%s) AS _first, max(%s) AS _last
		FROM %s WHERE %s GROUP BY attempt, %s`
	hours, err := rowsOf[stepPeriod](s, store.Query{Until: recent.Add(-time.Second),
		SQL: fmt.Sprintf(format, s.whole("rank"), "step_min", "step_max", "first_ts", "last_ts", stepsTable+sample.HourlySuffix, ofRun, "ts")})
	if err != nil {
		return nil, err
	}
	minutes, err := rowsOf[stepPeriod](s, store.Query{Since: recent,
		SQL: fmt.Sprintf(format, s.whole("rank"), "step", "step", "ts", "ts", stepsTable, ofRun, s.divided(s.seconds, 60))})
	return append(hours, minutes...), err
}

// extentsOf returns those of the latest attempts, oldest first.
func extentsOf(periods []stepPeriod) (extents []stepExtent) {
	slices.SortFunc(periods, func(a, b stepPeriod) int {
		return cmp.Or(cmp.Compare(len(a.Attempt), len(b.Attempt)), cmp.Compare(a.Attempt, b.Attempt))
	})
	for _, p := range periods {
		if len(extents) == 0 || extents[len(extents)-1].Attempt != p.Attempt {
			extents = append(extents, p.stepExtent)
		}
		e := &extents[len(extents)-1]
		*e = stepExtent{e.Attempt, min(e.FirstRank, p.FirstRank), max(e.LastRank, p.LastRank), min(e.FirstStep, p.FirstStep), max(e.LastStep, p.LastStep)}
	}
	return extents[max(0, len(extents)-maxAttempts):]
}

// MapSteps compares each rank with its peers as verdicts do, by step time less wait and what is set aside.
func (s *Samples) MapSteps(choice StepChoice, now time.Time) (*StepMap, error) {
	m := NoSteps()
	if !s.has(stepsTable, "step") || !s.has(stepsTable, "step_ms") {
		return m, nil
	}
	ofRun := fmt.Sprintf("run = %s AND kind = 'step' AND %s", s.quoted(choice.Run), s.ofAttempts(choice.Origins))
	periods, err := s.stepPeriods(ofRun, now)
	if err != nil || !m.frame(extentsOf(periods), choice) {
		return m, err
	}
	q := stepQueries{Samples: s, m: m, steps: s.worked(fmt.Sprintf("%s AND attempt = %s AND step BETWEEN %d AND %d", ofRun, s.quoted(m.Attempt), m.FirstStep, m.LastStep))}
	periods = slices.DeleteFunc(periods, func(p stepPeriod) bool {
		return p.Attempt != m.Attempt || p.LastStep < m.FirstStep || p.FirstStep > m.LastStep
	})
	if len(periods) > 0 {
		q.since = slices.MinFunc(periods, func(a, b stepPeriod) int { return a.First.Compare(b.First) }).First
		q.until = slices.MaxFunc(periods, func(a, b stepPeriod) int { return a.Last.Compare(b.Last) }).Last.Add(time.Second) // 18.16 has whole seconds
	}
	if found, err := q.fillColumns(); err != nil || !found { // the roll-up outlives the steps
		return &StepMap{Attempts: m.Attempts, Excess: [][]*float64{}, Columns: []*Phases{}, Slowest: []RankPhases{}}, err
	} else if err := q.fillCells(); err != nil {
		return nil, err
	}
	return m, q.fillRanks()
}

// maxAttempts is how many of the latest a map offers.
const maxAttempts = 100

// ofAttempts is the condition for the rows of some attempts, each from its own origin.
func (s *Samples) ofAttempts(origins map[int64]string) string {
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
		terms = append(terms, fmt.Sprintf("attempt = '%d' AND %s = %s", attempt, origin, s.quoted(origins[attempt])))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

var phaseNames = []string{"step_ms", "data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "aside_ms"}

// worked selects steps with their own work. Each phase has __ before its name, so that its mean can have _.
func (s *Samples) worked(where string) string {
	pairs := []string{"{rank}", s.whole("rank"), "{host}", map[bool]string{true: "host", false: "nullIf(run, run)"}[s.has(stepsTable, "host")]}
	for _, name := range []string{"data_ms", "forward_ms", "backward_ms", "optimizer_ms", "wait_ms", "checkpoint_ms", "eval_ms", "compile_ms"} {
		pairs = append(pairs, "{"+name+"}", map[bool]string{true: name, false: s.noFloat}[s.has(stepsTable, name)])
	}
	return strings.NewReplacer(pairs...).Replace(`SELECT {rank} AS _rank, coalesce(step, 0) AS _step, coalesce(stage, 0) AS _stage, {host} AS __host, step_ms AS __step_ms,
		{data_ms} AS __data_ms, {forward_ms} AS __forward_ms, {backward_ms} AS __backward_ms, {optimizer_ms} AS __optimizer_ms,
		coalesce({checkpoint_ms}, 0) + coalesce({eval_ms}, 0) + coalesce({compile_ms}, 0) AS __aside_ms,
		coalesce({wait_ms}, step_ms - least(step_ms, __aside_ms) - {forward_ms} - {backward_ms} - coalesce({data_ms}, 0) - coalesce({optimizer_ms}, 0)) AS _waited,
		(_waited + abs(_waited)) / 2 AS __wait_ms, step_ms - __wait_ms - __aside_ms AS _own FROM `) + stepsTable + " WHERE " + where
}

// stepQueries fill in a map that has its frame.
type stepQueries struct {
	*Samples
	m            *StepMap
	steps        string
	since, until time.Time
}

func (q stepQueries) query(format string, args ...any) store.Query {
	return store.Query{SQL: fmt.Sprintf(format, args...), Since: q.since, Until: q.until}
}

func (q stepQueries) column() string {
	return q.divided(fmt.Sprint("_step - ", q.m.FirstStep), q.m.StepsPerColumn)
}

// compared is a FROM for excess. Medians are of all ranks, whichever are shown.
func (q stepQueries) compared() string {
	return fmt.Sprintf(`(%s) AS steps JOIN (SELECT _step, _stage, median(_own) AS _usual FROM (%[1]s) AS alike GROUP BY _step, _stage) AS peers USING (_step, _stage)`, q.steps)
}

const excess = "100 * (_own / nullIf((_usual + abs(_usual)) / 2, 0) - 1)"

func meanPhases() string {
	var means []string
	for _, name := range phaseNames {
		means = append(means, fmt.Sprintf("round(avg(__%[1]s), 2) AS _%[1]s", name))
	}
	return strings.Join(means, ", ")
}

func (q stepQueries) fillColumns() (found bool, _ error) {
	columns, err := rowsOf[struct {
		X int
		Phases
	}](q.Samples, q.query(`SELECT %s AS _x, %s FROM (%s) AS steps GROUP BY _x`, q.column(), meanPhases(), q.steps))
	q.m.Columns = make([]*Phases, (q.m.LastStep-q.m.FirstStep)/q.m.StepsPerColumn+1)
	for _, column := range columns {
		q.m.Columns[column.X] = &column.Phases
	}
	return len(columns) > 0, err
}

func (q stepQueries) fillCells() error {
	m := q.m
	cells, err := rowsOf[struct {
		X, Y   int
		Excess float64
	}](q.Samples, q.query(`SELECT _x, %s AS _y, round(max(_mean), 1) AS _excess
		FROM (SELECT %s AS _x, _rank, avg(%s) AS _mean FROM %s WHERE _rank BETWEEN %d AND %d AND isFinite(%[3]s) GROUP BY _x, _rank) AS ranks GROUP BY _x, _y`,
		q.divided(fmt.Sprint("_rank - ", m.FirstRank), m.RanksPerRow), q.column(), excess, q.compared(), m.FirstRank, m.LastRank))
	for range (m.LastRank-m.FirstRank)/m.RanksPerRow + 1 {
		m.Excess = append(m.Excess, make([]*float64, len(m.Columns)))
	}
	for _, cell := range cells {
		m.Excess[cell.Y][cell.X] = &cell.Excess
	}
	return err
}

func (q stepQueries) fillRanks() error {
	ranks, err := rowsOf[RankPhases](q.Samples, q.query(`SELECT _rank, min(__host) AS _host, round(median(%s), 1) AS _excess_percent, %s FROM %s WHERE _step BETWEEN %d AND %d GROUP BY _rank`,
		excess, meanPhases(), q.compared(), q.m.FocusFrom, q.m.FocusTo))
	if len(ranks) == 0 {
		return err
	}
	least := new(math.Inf(-1))
	slices.SortFunc(ranks, func(a, b RankPhases) int {
		return cmp.Or(cmp.Compare(*cmp.Or(b.Excess, least), *cmp.Or(a.Excess, least)), cmp.Compare(a.Rank, b.Rank))
	})
	q.m.Typical, q.m.Slowest = &ranks[len(ranks)/2].Phases, ranks[:min(len(ranks), slowestRanks)]
	return nil
}
