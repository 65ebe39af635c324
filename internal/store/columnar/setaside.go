package columnar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/gputally/gputally/internal/store"
)

// damagedDir holds the files that were set aside. Nothing reads or deletes them.
const damagedDir = "damaged"

// SetAside implements store.Samples.
func (s *Store) SetAside(ctx context.Context) ([]store.SetAside, error) {
	if err := s.scrub(ctx, alwaysRead); err != nil {
		return nil, err
	}
	var done []store.SetAside
	for _, t := range s.allTables() {
		err := s.withCompactionLock(t, func() error {
			for _, p := range s.partsWhere(t, func(p *storedPart) bool { return len(p.damages()) > 0 }) {
				files, err := s.setAsidePart(ctx, t, p)
				if err != nil {
					return err
				}
				done = append(done, files...)
			}
			return nil
		})
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// setAsidePart moves a part's damaged files away, and keeps as much of the part as it can.
func (s *Store) setAsidePart(ctx context.Context, t *table, p *storedPart) ([]store.SetAside, error) {
	s.mutex.Lock()
	damages := p.damages()
	lost := p.lossFromDamage()
	s.mutex.Unlock()

	var done []store.SetAside
	for _, damage := range damages {
		done = append(done, store.SetAside{
			Damage: damage,
			Lost:   lost,
			KeptAs: s.keepDamagedFile(p, damage.File),
		})
	}
	if p.hasRaw() && lost != store.LostNothing {
		if err := s.announceDeletion(ctx, t, p.first, p.last+1); err != nil {
			return nil, err
		}
	}

	switch lost {
	case store.LostNothing: // The roll-up is made again from the raw rows.
		return done, s.rewrite(ctx, t, []*storedPart{p}, settledOutput(allTime))
	case store.LostRawRows:
		return done, s.keepOnlyRollUp(ctx, t, p)
	default:
		return done, s.replace(ctx, t, replacement{removed: []*storedPart{p}})
	}
}

// lossFromDamage returns a value for store.SetAside.Lost. The caller holds the mutex.
func (p *storedPart) lossFromDamage() string {
	switch {
	case p.hasRaw() && p.rawIntegrity.damage == nil:
		return store.LostNothing
	case p.hasHourly() && p.hourlyIntegrity.damage == nil:
		return store.LostRawRows
	default:
		return store.LostAll
	}
}

// keepDamagedFile puts a file in damagedDir, and returns its name there. It returns "" if the file is
// missing or cannot be read.
func (s *Store) keepDamagedFile(p *storedPart, name string) string {
	kept := filepath.Join(damagedDir, fmt.Sprintf("%d-%s", p.tableID, filepath.Base(name)))
	if err := linkOrCopy(s.path(name), s.path(kept)); err != nil && !errors.Is(err, fs.ErrExist) {
		return ""
	}
	return kept
}
