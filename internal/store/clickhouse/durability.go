package clickhouse

import (
	"context"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// syncSettings make a table put every new part on disk before it counts. Syncing inserts is not
// enough: a merge replaces parts that were synced, and so does a replica's fetch.
var syncSettings = []string{
	"fsync_after_insert = 1",
	"fsync_part_directory = 1",
	"min_rows_to_fsync_after_merge = 1",
	"min_compressed_bytes_to_fsync_after_fetch = 1",
}

// findSyncing notes which hosts have those settings. 18.16 has none.
func (c *cluster) findSyncing(ctx context.Context) error {
	var names []string
	for _, setting := range syncSettings {
		name, _, _ := strings.Cut(setting, " ")
		names = append(names, literal(name))
	}
	for _, h := range c.all {
		var found uint64
		if err := c.ask(ctx, h, "SELECT count() FROM system.merge_tree_settings WHERE name IN ("+strings.Join(names, ", ")+")", &found); err != nil {
			return err
		}
		h.syncs = found == uint64(len(names))
	}
	return nil
}

// settingsClause ends the definition of a table on the host.
func (h *host) settingsClause() string {
	if !h.syncs {
		return ""
	}
	return " SETTINGS " + strings.Join(syncSettings, ", ")
}

// turnSyncingOn changes the tables that lack a setting, such as those made before the host was upgraded.
func (s *Store) turnSyncingOn(ctx context.Context) error {
	for _, h := range s.all {
		if !h.syncs {
			s.Log.Warn("this ClickHouse is too old to sync what it writes, so a power cut there can lose the latest samples; upgrade it", "host", h.address)
			continue
		}
		tables, err := s.unsyncedTables(ctx, h)
		if err != nil {
			return err
		}
		for _, table := range tables {
			if err := s.exec(ctx, h, "ALTER TABLE "+identifier(table)+" MODIFY SETTING "+strings.Join(syncSettings, ", ")); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) unsyncedTables(ctx context.Context, h *host) (tables []string, _ error) {
	var lacks []string
	for _, setting := range syncSettings {
		lacks = append(lacks, "position(engine_full, "+literal(setting)+") = 0")
	}
	sql := "SELECT name FROM system.tables WHERE database = " + literal(c.database) +
		" AND engine LIKE '%MergeTree' AND match(name, '^(journal|catalog|formats|(raw|hourly)_[0-9]+)$')" +
		" AND (" + strings.Join(lacks, " OR ") + ")"
	err := c.each(ctx, h, statement{sql: sql}, func(rows driver.Rows) error {
		var name string
		err := rows.Scan(&name)
		tables = append(tables, name)
		return err
	})
	return tables, err
}
