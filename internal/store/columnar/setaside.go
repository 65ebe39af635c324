package columnar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/store"
)

// damagedDir has the files that were set aside. Nothing reads or deletes them.
const damagedDir = "damaged"

// SetAside implements store.Samples.
func (s *Store) SetAside(ctx context.Context) (done []store.SetAside, _ error) {
	if err := s.scrub(ctx, 0); err != nil {
		return nil, err
	}
	for _, t := range s.all() {
		err := s.locked(t, func() error {
			s.mutex.Lock()
			damaged := those(t.parts, func(p *stored) bool { return len(p.damages()) > 0 })
			s.mutex.Unlock()
			for _, p := range damaged {
				more, err := s.setAside(ctx, t, p)
				if err != nil {
					return err
				}
				done = append(done, more...)
			}
			return nil
		})
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// damages needs the store's mutex.
func (p *stored) damages() (all []store.Damage) {
	for _, f := range p.files() {
		if damage := f.integrity().damage; damage != nil {
			all = append(all, *damage)
		}
	}
	return all
}

// setAside keeps what it can of a part: raw rows give their roll-up again, and a roll-up outlives its raw rows.
func (s *Store) setAside(ctx context.Context, t *table, p *stored) (done []store.SetAside, _ error) {
	s.mutex.Lock()
	damages := p.damages()
	s.mutex.Unlock()
	isWhole := func(f file) bool {
		return f.size() > 0 && !slices.ContainsFunc(damages, func(d store.Damage) bool { return d.File == f.name() })
	}

	var lost string
	var replace func() error
	switch {
	case isWhole(p.rawFile()):
		lost = store.LostNothing
		replace = func() error { return s.rewrite(ctx, t, []*stored{p}, output{span: always, raw: true, hourly: true}) }
	case isWhole(p.hourlyFile()):
		lost = store.LostRawRows
		replace = func() error { return s.keepOnlyRollUp(ctx, t, p) }
	default:
		lost = store.LostAll
		replace = func() error { return s.replace(ctx, t, nil, []*stored{p}, nil) }
	}

	for _, damage := range damages {
		kept := filepath.Join(damagedDir, fmt.Sprintf("%d-%s", p.table, filepath.Base(damage.File)))
		// A file that is missing or cannot be read has nothing to keep.
		if err := linkOrCopy(s.path(damage.File), s.path(kept)); err != nil && !errors.Is(err, fs.ErrExist) {
			kept = ""
		}
		done = append(done, store.SetAside{Damage: damage, Lost: lost, KeptAs: kept})
	}
	if p.hasRaw() && lost != store.LostNothing {
		if err := s.announceDeletion(ctx, t, p.first, p.last+1); err != nil {
			return nil, err
		}
	}
	return done, replace()
}
