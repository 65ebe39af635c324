package columnar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

const (
	// settleDelay after its end, an hour or a day has most of the rows that it will get.
	settleDelay = 5 * 60 * 1000 * sample.Millisecond
	// manyParts in one hour are merged though it is not over.
	manyParts = 8
	// maxPages bounds the memory of a merge, which holds one for each column of each file.
	maxPages = 1600
)

// compactDue is the background chore.
func (s *Store) compactDue(ctx context.Context) error {
	var errs []error
	for _, t := range s.all() {
		errs = append(errs, s.locked(t, func() error { return cmp.Or(s.expire(ctx, t, false), s.compact(ctx, t, false)) }))
	}
	s.forgetContents()
	s.mutex.Lock()
	needed := s.journal // a record weighs more than it takes on disk
	s.mutex.Unlock()
	if s.journalBytes() > needed+s.reserve()/2 {
		errs = append(errs, s.db.Shrink(ctx))
	}
	return cmp.Or(errs...)
}

// Compact implements store.Samples.
func (s *Store) Compact(ctx context.Context) error {
	for _, t := range s.all() {
		if err := s.flushAll(ctx, t); err != nil {
			return err
		}
		if err := s.locked(t, func() error { return cmp.Or(s.expire(ctx, t, false), s.compact(ctx, t, true)) }); err != nil {
			return err
		}
	}
	return explain(s.db.Shrink(ctx))
}

// locked does work on a table's parts while nothing else removes any.
func (s *Store) locked(t *table, work func() error) error {
	t.compacting.Lock()
	defer t.compacting.Unlock()
	if err := work(); err != nil {
		return fmt.Errorf("%s: %w", t.name, explain(err))
	}
	return nil
}

func (s *Store) rawParts(t *table) []*stored {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return those(t.parts, (*stored).hasRaw)
}

// compact makes one settled part of each day that is over, and of each hour that
// is over in the others. Unless it is asked to now, it waits until rows have
// stopped coming, so that a backfill does not rewrite its day again and again.
func (s *Store) compact(ctx context.Context, t *table, now bool) error {
	clock := s.Now().UnixNano()
	filed := clock // all that came before this is in files
	s.mutex.Lock()
	if len(t.records) > 0 && !now {
		filed = t.records[0].arrived
	}
	s.mutex.Unlock()
	isOver := func(parts []*stored, unit int64) bool {
		return !slices.ContainsFunc(parts, func(p *stored) bool {
			return p.span(unit).last > filed-settleDelay || !now && p.written > clock-settleDelay
		})
	}
	for _, day := range cluster(s.rawParts(t), sample.Day) {
		groups := [][]*stored{day}
		if !isOver(day, sample.Day) {
			groups = cluster(day, sample.Hour)
		}
		for _, group := range groups {
			var err error
			if now || isOver(group, sample.Hour) {
				err = s.settle(ctx, t, group)
			} else if young := youngest(group); len(young) >= manyParts {
				_, err = s.mergeOnce(ctx, t, young)
			}
			if err != nil && !isDamage(err) { // which is reported, and must not hold up the other hours
				return err
			}
		}
	}
	return nil
}

// mergeYoung merges the later parts of each hour, which costs little.
func (s *Store) mergeYoung(ctx context.Context, t *table) error {
	for _, group := range cluster(s.rawParts(t), sample.Hour) {
		if young := youngest(group); len(young) > 1 {
			if _, err := s.mergeOnce(ctx, t, young); err != nil && !isDamage(err) {
				return err
			}
		}
	}
	return nil
}

// youngest leaves out old parts that are larger than all later ones together, so
// that a row is rewritten only a few times.
func youngest(parts []*stored) []*stored {
	var rest int64
	for _, p := range parts {
		rest += p.rows
	}
	for len(parts) > 0 && 2*parts[0].rows > rest {
		rest, parts = rest-parts[0].rows, parts[1:]
	}
	return parts
}

// settle makes one part, with its roll-up, of all the parts of some hours.
func (s *Store) settle(ctx context.Context, t *table, parts []*stored) error {
	if len(parts) == 1 && parts[0].isSettled() {
		return nil
	}
	parts, err := s.reduce(ctx, t, parts)
	if err != nil {
		return err
	}
	return s.rewrite(ctx, t, parts, output{span: always, raw: true, hourly: true})
}

func (s *Store) definitionOf(t *table) sample.Table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	definition, _ := s.schema.Table(t.name)
	return definition
}

// fanIn is how many files can be read at once.
func fanIn(shape *part.Shape) int { return max(2, min(100, maxPages/(1+len(shape.Columns)))) }

// reduce merges parts until they are few enough to be read at once.
func (s *Store) reduce(ctx context.Context, t *table, parts []*stored) (_ []*stored, err error) {
	for most := fanIn(part.ShapeOf(s.definitionOf(t))); len(parts) > most; {
		var fewer []*stored
		for group := range slices.Chunk(parts, most) {
			if group, err = s.mergeOnce(ctx, t, group); err != nil {
				return nil, err
			}
			fewer = append(fewer, group...)
		}
		parts = fewer
	}
	return parts, nil
}

// mergeOnce merges the first of parts, between which no other that overlaps them
// was written, and returns what stands for parts afterwards.
func (s *Store) mergeOnce(ctx context.Context, t *table, parts []*stored) ([]*stored, error) {
	if len(parts) == 1 {
		return parts, nil
	}
	n := min(len(parts), fanIn(part.ShapeOf(s.definitionOf(t))))
	merged, err := s.writeMerged(ctx, t, parts[:n], output{span: always, raw: true})
	if err != nil {
		return nil, err
	}
	return append([]*stored{merged}, parts[n:]...), s.replace(ctx, t, []*stored{merged}, parts[:n], nil)
}

// output is a part to be made of the rows in a span.
type output struct {
	span
	raw, hourly bool
}

var always = span{sample.MinTime, sample.MaxTime}

func (s *Store) rewrite(ctx context.Context, t *table, parts []*stored, outputs ...output) error {
	var added []*stored
	for _, o := range outputs {
		p, err := s.writeMerged(ctx, t, parts, o)
		if err != nil {
			s.discard(added)
			return err
		}
		if p.rows > 0 {
			added = append(added, p)
		}
	}
	return s.replace(ctx, t, added, parts, nil)
}

// writeMerged returns a part that is not yet listed. If it has no rows it has no files.
func (s *Store) writeMerged(ctx context.Context, t *table, inputs []*stored, o output) (*stored, error) {
	// A merge of a damaged file would give its wrong values a good checksum.
	if err := s.verify(ctx, filesOf(inputs, (*stored).rawFile)); err != nil {
		return nil, err
	}
	p, err := s.newPart(t, inputs[len(inputs)-1].position)
	if err != nil {
		return nil, err
	}
	var paths []string
	var size int64
	p.fresh = !slices.ContainsFunc(inputs, func(input *stored) bool { return !input.fresh })
	for _, input := range inputs {
		paths, size = append(paths, s.path(input.rawPath())), size+input.rawBytes
		p.heldUntil, p.written = max(p.heldUntil, input.heldUntil), max(p.written, input.written)
	}
	if free, total := sqlitefile.DiskSpace(s.dir); o.raw && total > 0 && free < size+size/4 {
		return nil, store.ErrFull
	}
	definition := s.definitionOf(t)
	shape := part.ShapeOf(definition)
	rows := part.Merge(ctx, shape, paths...).Between(o.first, o.last+1)
	layout, err := part.Survey(shape, rows)
	if err != nil || layout.Rows == 0 {
		return p, err
	}
	p.rows, p.first, p.last = layout.Rows, layout.From, layout.To

	var writer *part.Writer
	var roller *part.Roller
	if o.raw {
		if writer, err = part.Create(s.path(p.rawPath()), shape, layout); err != nil {
			return nil, err
		}
	}
	if o.hourly {
		roller, err = part.NewRoller(s.path(p.hourlyPath()), definition)
	}
	if err == nil {
		err = rows(func(run part.Run) (err error) {
			if writer != nil {
				err = writer.Add(run)
			}
			if roller != nil {
				err = errors.Join(err, roller.Add(run))
			}
			return err
		})
	}
	if roller != nil {
		p.hourlyBytes, err = roller.Finish(ctx, err)
	}
	if writer != nil {
		p.rawBytes, err = writer.Finish(err)
	}
	if err != nil {
		s.discard([]*stored{p})
		return nil, err
	}
	return p, nil
}
