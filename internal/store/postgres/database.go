// Package postgres keeps the books in a PostgreSQL database, and lets one of the
// servers that share it lead.
package postgres

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gputally/gputally/internal/store/migration"
)

// Each file takes the books from one format version to the next. Never edit
// one that was released: add another.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// Database is where the books are. Nothing is connected until it is led.
type Database struct {
	config     *pgxpool.Config
	migrations []string
}

// At takes a postgres:// URL. What it leaves out comes from the PG* variables and ~/.pgpass.
func At(url string) (*Database, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errors.New("the books' address must start with postgres://")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // whose text may quote the password
		return nil, errors.New("the books' address cannot be read; it is postgres://USER@HOST:PORT/DATABASE?OPTION=VALUE, with %XX for special characters, and any file that it names must exist")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 16
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 3*time.Second)
	settings := config.ConnConfig.RuntimeParams
	settings["search_path"], settings["application_name"] = "gputally", cmp.Or(settings["application_name"], "gputally")
	settings["default_transaction_isolation"] = "read committed" // a fence must see the latest term
	migrations, err := migration.Read(migrationFiles)
	return &Database{config, migrations}, err
}

// String has no password.
func (d *Database) String() string {
	c := d.config.ConnConfig
	return fmt.Sprintf("postgres://%s:%d/%s", c.Host, c.Port, c.Database)
}

// Refusal is an error that trying again does not mend.
type Refusal struct{ error }

// installation is the one row that says whose turn it is.
type installation struct {
	format int
	term   int64
	stage  string
}

// The stages of an installation.
const (
	fresh   = "new"
	copying = "copying" // embedded books are on their way in
	copied  = "copied"
	serving = "serving"
)

func (d *Database) readInstallation(ctx context.Context, conn *pgx.Conn) (i installation, _ error) {
	var exists bool
	if err := conn.QueryRow(ctx, `SELECT to_regclass('gputally.installation') IS NOT NULL`).Scan(&exists); err != nil || !exists {
		return installation{stage: fresh}, err
	}
	err := conn.QueryRow(ctx, `SELECT format, term, stage FROM installation`).Scan(&i.format, &i.term, &i.stage)
	if err == nil && i.format > len(d.migrations) {
		err = Refusal{migration.TooNew(i.format, len(d.migrations))}
	}
	return i, err
}

// upgrade applies the missing migrations.
func (d *Database) upgrade(ctx context.Context, tx pgx.Tx, from int) error {
	if from == 0 {
		// Where an administrator made the schema, we may lack the right to make one.
		_, err := tx.Exec(ctx, `DO $$ BEGIN IF to_regnamespace('gputally') IS NULL THEN CREATE SCHEMA gputally; END IF; END $$;
			CREATE TABLE installation (format integer NOT NULL, term bigint NOT NULL, stage text NOT NULL);
			INSERT INTO installation VALUES (0, 0, '`+fresh+`')`)
		if err != nil {
			return fmt.Errorf("making the schema gputally: %w", err)
		}
	}
	for version := from; version < len(d.migrations); version++ {
		if _, err := tx.Exec(ctx, d.migrations[version]); err != nil {
			return fmt.Errorf("upgrading to format %d: %w", version+1, err)
		}
	}
	_, err := tx.Exec(ctx, `UPDATE installation SET format = $1`, len(d.migrations))
	return err
}
