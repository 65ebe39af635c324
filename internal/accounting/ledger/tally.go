package ledger

import "github.com/gputally/gputally/internal/model/fleet"

// tally reads the stream of a statement, and hands what it yields to the parts that sum it.
type tally struct {
	stream *Stream
	sheet  *sheet
	meter  *Meter
	notes  *jobNotes
	// demand and capacity are nil if capacity is not worked out, as when there is no node list.
	demand   *Demand
	capacity *capacity

	// listsQueued gives each job that never started a line too.
	listsQueued  bool
	neverStarted int
}

// newTally returns one that leaves out capacity.
func newTally(f *fleet.Fleet, q Query) *tally {
	stream := newStream(f, q, NewStatementPlacer(f, q))
	return &tally{
		stream: stream,
		sheet:  newSheet(stream),
		meter:  NewMeter(stream),
		notes:  &jobNotes{frame: stream.Frame},
	}
}

// includeCapacity makes t work out capacity, if there is a node list.
func (t *tally) includeCapacity() {
	t.demand = NewDemand(t.stream)
	if t.demand != nil {
		t.capacity = newCapacity(t.stream, t.demand, t.sheet)
	}
}

// includeQueued makes t list the jobs that never started, with those that still wait from before the window.
func (t *tally) includeQueued() {
	t.listsQueued = true
	t.stream.withBacklog = true
}

func (t *tally) run() error {
	if err := t.addJobs(); err != nil {
		return err
	}
	if err := t.meter.Join(); err != nil {
		return err
	}
	t.sheet.sumSpending()
	if t.capacity == nil {
		return nil
	}
	return t.capacity.addAll()
}

func (t *tally) addJobs() error {
	for job := range t.stream.Jobs() {
		if job.queued {
			t.addQueued(job)
		}
		for holding := range t.stream.Holdings(job) {
			t.addHolding(holding)
		}
		if t.sheet.lines.tooLarge() {
			return ErrTooManyLines
		}
	}
	return t.stream.Err()
}

func (t *tally) addQueued(job *StreamedJob) {
	t.neverStarted++
	if t.listsQueued {
		t.sheet.lines.cellOf(job.queuedLine, job.queuedPeriod, job)
	}
}

func (t *tally) addHolding(holding *Holding) {
	if t.demand != nil {
		t.demand.Add(holding)
	}
	t.meter.Begin(holding, nil)

	var lastKept *PricedHold
	for piece := range t.stream.Pieces(holding) {
		if !piece.Kept {
			t.meter.Add(piece, nil)
			continue
		}
		line := t.sheet.add(holding, piece)
		t.meter.Add(piece, &line.spending)
		if piece.Hold != lastKept {
			lastKept = piece.Hold
			t.noteHold(holding.Attempt, piece.Hold)
		}
		if t.sheet.lines.tooLarge() {
			return // addJobs reports it
		}
	}
	if lastKept != nil {
		t.notes.noteAttempt(holding.Attempt)
	}
}

func (t *tally) noteHold(a *fleet.Attempt, hold *PricedHold) {
	t.notes.noteSize(a, hold)
	if t.capacity != nil {
		t.notes.noteNode(hold)
	}
}
