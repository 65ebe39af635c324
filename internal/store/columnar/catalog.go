package columnar

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Never edit a migration that was released: add another.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

const (
	catalogFile = "catalog.db"
	tablesDir   = "tables"
	scratchDir  = "scratch"
)

// In returns where a data directory has its store.
func In(data string) string { return filepath.Join(data, "samples") }

func (s *Store) load(ctx context.Context) error {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return err
	}
	catalog := filepath.Join(s.dir, catalogFile)
	if _, err := os.Stat(filepath.Join(s.dir, tablesDir)); err == nil {
		// With a new catalog the journal would be gone unnoticed, and every file be deleted as debris.
		if info, err := os.Stat(catalog); err != nil || info.Size() == 0 {
			return fmt.Errorf("%s is missing, though there are tables; restore it, or move %s away", catalogFile, tablesDir)
		}
	}
	if err := sqlitefile.Check(ctx, catalog); err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if s.db, err = sqlitefile.Open(ctx, catalog, migrations, sqlitefile.Shrinkable...); err != nil {
		return err
	}
	// The folder comes second, since it vouches that there was a catalog.
	err = errors.Join(os.MkdirAll(filepath.Join(s.dir, tablesDir), 0o700), syncPaths(s.dir, filepath.Dir(s.dir)))
	if err == nil {
		err = s.readCatalog(ctx)
	}
	if err == nil {
		err = s.removeDebris()
	}
	if err != nil {
		return errors.Join(err, s.db.Close())
	}
	return nil
}

// Identity tells this store from any other. It is drawn when it is first asked for.
func (s *Store) Identity() (string, error) {
	path := s.path("IDENTITY")
	text, err := os.ReadFile(path)
	if len(text) == 0 {
		text = []byte(rand.Text())
		err = errors.Join(os.WriteFile(path, text, 0o600), syncPaths(path, s.dir))
	}
	return string(text), err
}

func (s *Store) readCatalog(ctx context.Context) error {
	var definitions []sample.Table
	byID := map[int64]*table{}
	errNoTable := errors.New(catalogFile + " is damaged: it has rows of a table that it does not list")
	errDefaults := s.db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(jsonColumn{&s.retention}) }, `SELECT retention FROM defaults`)
	errTables := s.db.Each(ctx, func(rows *sql.Rows) error {
		t, definition := new(table), sample.Table{}
		err := rows.Scan(&t.id, jsonColumn{&definition}, jsonColumn{&t.retention})
		t.name, definitions = definition.Name, append(definitions, definition)
		s.tables[t.name], byID[t.id], s.lastID = t, t, max(s.lastID, t.id)
		return err
	}, `SELECT id, definition, retention FROM tables`)
	errJournal := s.db.Each(ctx, func(rows *sql.Rows) error {
		var r record
		var id int64
		if err := rows.Scan(&r.position, &id, &r.rows, &r.weight, &r.earliest, &r.arrived); err != nil || byID[id] == nil {
			return errors.Join(err, errNoTable)
		}
		s.addRecord(byID[id], r)
		return nil
	}, `SELECT position, table_id, row_count, weight, earliest, arrived FROM journal ORDER BY position`)
	errParts := s.db.Each(ctx, func(rows *sql.Rows) error {
		p := new(stored)
		if err := rows.Scan(&p.id, &p.table, &p.position, &p.rows, &p.first, &p.last, &p.heldUntil, &p.rawBytes, &p.hourlyBytes, &p.rawIntegrity.checksum, &p.hourlyIntegrity.checksum); err != nil || byID[p.table] == nil {
			return errors.Join(err, errNoTable)
		}
		byID[p.table].parts, s.lastID = append(byID[p.table].parts, p), max(s.lastID, p.id)
		return nil
	}, `SELECT id, table_id, position, row_count, first_time, last_time, held_until, raw_bytes, hourly_bytes, raw_checksum, hourly_checksum
		FROM parts ORDER BY position, id`)
	s.schema = sample.NewSchema(definitions, s.Limits)
	return errors.Join(errDefaults, errTables, errJournal, errParts)
}

// removeDebris deletes what a crash left between writing a file and listing it,
// or between unlisting it and deleting it.
func (s *Store) removeDebris() error {
	listed := map[string]bool{}
	for _, t := range s.tables {
		for _, p := range t.parts {
			for _, f := range p.files() {
				listed[s.path(f.name())] = true
			}
		}
	}
	err := filepath.WalkDir(filepath.Join(s.dir, tablesDir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if listed[path] {
			return nil
		}
		return os.Remove(path)
	})
	return errors.Join(err, os.RemoveAll(filepath.Join(s.dir, scratchDir)))
}

// jsonColumn scans JSON into a value.
type jsonColumn struct{ into any }

func (c jsonColumn) Scan(text any) error { return json.Unmarshal(fmt.Append(nil, text), c.into) }

func asJSON(value any) string {
	text, _ := json.Marshal(value) // our own plain structs
	return string(text)
}

// tableNamed returns a table of the schema, with a place for what is stored of it.
// The caller holds the mutex.
func (s *Store) tableNamed(name string) *table {
	t := s.tables[name]
	if t == nil {
		definition, _ := s.schema.Table(name)
		t = &table{id: s.nextID(), name: definition.Name, version: 1}
		s.tables[t.name] = t
	}
	return t
}

func (s *Store) nextID() int64 {
	s.lastID++
	return s.lastID
}

// saveTable writes a table's definition if it has changed. It returns what to do
// once that is committed, under the mutex.
func (s *Store) saveTable(ctx context.Context, tx *sql.Tx, t *table) (committed func(), _ error) {
	s.mutex.Lock()
	definition, _ := s.schema.Table(t.name)
	version, retention, unchanged := t.version, t.retention, t.version == t.saved
	s.mutex.Unlock()
	if unchanged {
		return func() {}, nil
	}
	_, err := tx.ExecContext(ctx, `INSERT OR REPLACE INTO tables VALUES (?, ?, ?)`, t.id, asJSON(definition), asJSON(retention))
	return func() { t.saved = max(t.saved, version) }, err
}
