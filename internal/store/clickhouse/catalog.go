package clickhouse

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// The catalog is a set of named entries, and every shard has all of it. A server starts its term by copying
// all entries into that term, in one insert. The latest term that got so far is the one that counts.
const (
	// defaultsEntry holds the retention for all tables, and identityEntry the store's identity.
	defaultsEntry = "defaults"
	identityEntry = "identity"
	// tablePrefix and a table's name hold the JSON of an entry, or nothing if the table was dropped.
	tablePrefix = "table "
	// claimPrefix and a random text mark the start of a term.
	claimPrefix = "claim "
)

var catalogColumns = []string{"term", "revision", "name", "body"}

// entry is what the catalog says about a table. Its JSON is stored. Its slices are never changed in place,
// so a copy of it is a snapshot.
type entry struct {
	sample.Table
	ID        int64           `json:"id"`
	Retention store.Retention `json:"retention"`
	Slots     []slot          `json:"slots"`
	Segments  []segment       `json:"segments"`
	// Settled is the first generation of the journal whose rows are not in the segments.
	Settled int64 `json:"settled"`
}

// segment is a partition of a table's merged rows, and of their roll-up, which never changes. Its span is
// whole hours of one day. Raw segments never overlap, and a day has at most one expired segment.
type segment struct {
	span
	ID int64 `json:"id"`
	// Expired is set if the raw rows are gone, and there is only the roll-up.
	Expired bool  `json:"expired,omitempty"`
	Rows    int64 `json:"rows,omitempty"`
	// HeldUntil is the time until which backfilled rows are kept, though they are past the retention.
	HeldUntil int64 `json:"held_until,omitempty"`
	// Origin is the name of the store.Piece that it was made of, if it was moved here from another store.
	Origin string `json:"origin,omitempty"`
}

func (seg segment) hasRawRowsIn(times span) bool { return !seg.Expired && seg.overlaps(times) }

// load starts a term, reads the catalog and the journal's contents, and saves the catalog into the new term.
func (s *Store) load(ctx context.Context) error {
	if err := s.claimTerm(ctx); err != nil {
		return err
	}
	bodies, err := s.readEntries(ctx)
	if err != nil {
		return err
	}
	if err := s.decodeEntries(bodies); err != nil {
		return err
	}

	for _, definition := range s.schema.Tables() {
		s.syncWithSchema(definition.Name)
	}
	s.markChanged(defaultsEntry)
	s.markChanged(identityEntry)
	s.generation = s.nextNumber()
	s.committedSeq = s.generation
	if err := s.surveyJournal(ctx); err != nil {
		return err
	}
	return s.saveAndCheckTerm(ctx)
}

// readEntries returns the bodies of the entries by name. It takes the newest revision of each from any
// shard, since a save may have reached only some shards.
func (s *Store) readEntries(ctx context.Context) (map[string]string, error) {
	// A term that has the defaults has got as far as copying all entries.
	term, err := s.latestTerm(ctx, s.writers(), "name = "+literal(defaultsEntry))
	if err != nil {
		return nil, err
	}
	bodies := map[string]string{}
	revisions := map[string]int64{}
	query := longQuery(fmt.Sprint("SELECT revision, name, body FROM catalog WHERE term = ", term))
	for _, h := range s.writers() {
		err := s.queryHost(ctx, h, query, func(rows driver.Rows) error {
			var revision int64
			var name, body string
			if err := rows.Scan(&revision, &name, &body); err != nil {
				return err
			}
			if revision > revisions[name] {
				bodies[name] = body
				revisions[name] = revision
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return bodies, nil
}

func (s *Store) decodeEntries(bodies map[string]string) error {
	s.identity = cmp.Or(bodies[identityEntry], rand.Text())
	var definitions []sample.Table
	for name, body := range bodies {
		switch {
		case name == defaultsEntry:
			if err := json.Unmarshal([]byte(body), &s.defaultRetention); err != nil {
				return err
			}
		case strings.HasPrefix(name, tablePrefix) && body != "":
			t := &table{}
			if err := json.Unmarshal([]byte(body), &t.entry); err != nil {
				return err
			}
			s.tables[t.Name] = t
			definitions = append(definitions, t.Table)
		}
	}
	s.schema = sample.NewSchema(definitions, s.Limits)
	return nil
}

// encodeEntry returns the body of an entry. The caller holds the mutex.
func (s *Store) encodeEntry(name string) string {
	var value any
	switch name {
	case identityEntry:
		return s.identity
	case defaultsEntry:
		value = s.defaultRetention
	default:
		t, ok := s.tables[strings.TrimPrefix(name, tablePrefix)]
		if !ok {
			return "" // The table was dropped.
		}
		value = t.entry
	}
	body, _ := json.Marshal(value) // Our own plain structs always encode.
	return string(body)
}

// markChanged notes that an entry is to be saved. The caller holds the mutex.
func (s *Store) markChanged(entryName string) { s.unsaved[entryName] = s.nextNumber() }

func (s *Store) markTableChanged(name string) { s.markChanged(tablePrefix + name) }

// syncWithSchema gives a table's entry the definition that the schema has, and creates the entry if need be.
// The caller holds the mutex.
func (s *Store) syncWithSchema(name string) {
	if definition, ok := s.schema.Table(name); ok {
		if s.tables[name] == nil {
			s.tables[name] = &table{entry: entry{ID: s.nextNumber()}}
		}
		s.tables[name].Table = definition
	}
	s.markTableChanged(name)
}

// save stores the entries that have changed. If it fails, the next call tries again. Until one succeeds, the
// stored catalog may be the old or the new one, so nothing that the old one listed may be deleted.
func (s *Store) save(ctx context.Context) error {
	s.mutex.Lock()
	saving := maps.Clone(s.unsaved)
	revision := s.nextNumber()
	bodies := map[string]string{}
	for name := range saving {
		bodies[name] = s.encodeEntry(name)
	}
	s.mutex.Unlock()
	if len(bodies) == 0 {
		return nil
	}
	if err := s.putEntries(ctx, revision, bodies); err != nil {
		return err
	}

	// An entry that has changed again meanwhile stays unsaved.
	s.mutex.Lock()
	defer s.mutex.Unlock()
	maps.DeleteFunc(s.unsaved, func(name string, change int64) bool { return saving[name] == change })
	return nil
}

// saveAndCheckTerm returns nil only if every later server will see the entries that it saved.
func (s *Store) saveAndCheckTerm(ctx context.Context) error {
	if err := s.save(ctx); err != nil {
		return err
	}
	return s.checkTerm(ctx)
}

func (s *Store) putEntries(ctx context.Context, revision int64, bodies map[string]string) error {
	var rows [][]any
	for name, body := range bodies {
		rows = append(rows, []any{s.term, revision, name, body})
	}
	return onEach(s.writers(), func(h *host) error { return s.insertRows(ctx, h, catalogTable, catalogColumns, rows) })
}
