package clickhouse

import (
	"context"
	"strings"
)

// syncSettings make a table put every new part on disk before it counts. Syncing inserts is not enough: a
// merge replaces parts that were synced, and so does a replica's fetch.
var syncSettings = []string{
	"fsync_after_insert = 1",
	"fsync_part_directory = 1",
	"min_rows_to_fsync_after_merge = 1",
	"min_compressed_bytes_to_fsync_after_fetch = 1",
}

// findSyncing notes which hosts have those settings. ClickHouse 18.16 has none of them.
func (c *cluster) findSyncing(ctx context.Context) error {
	var names []string
	for _, setting := range syncSettings {
		name, _, _ := strings.Cut(setting, " ")
		names = append(names, literal(name))
	}
	for _, h := range c.all {
		found, err := c.count(ctx, h, " FROM system.merge_tree_settings WHERE name IN ("+commaList(names)+")")
		if err != nil {
			return err
		}
		h.canSync = found == uint64(len(names))
	}
	return nil
}

// settingsClause returns the end of a CREATE TABLE statement for the host.
func (h *host) settingsClause() string {
	if !h.canSync {
		return ""
	}
	return " SETTINGS " + commaList(syncSettings)
}

// turnSyncingOn changes the tables that lack a setting, such as those made before their host was upgraded.
func (s *Store) turnSyncingOn(ctx context.Context) error {
	for _, h := range s.all {
		if !h.canSync {
			s.Log.Warn("this ClickHouse is too old to sync what it writes, "+
				"so a power cut there can lose the latest samples; upgrade it", "host", h.address)
			continue
		}
		tables, err := s.unsyncedTables(ctx, h)
		if err != nil {
			return err
		}
		for _, table := range tables {
			sql := "ALTER TABLE " + identifier(table) + " MODIFY SETTING " + commaList(syncSettings)
			if err := s.exec(ctx, h, sql); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) unsyncedTables(ctx context.Context, h *host) ([]string, error) {
	var lacksSetting []string
	for _, setting := range syncSettings {
		lacksSetting = append(lacksSetting, "position(engine_full, "+literal(setting)+") = 0")
	}
	return c.queryStrings(ctx, h, "SELECT name FROM system.tables WHERE database = "+literal(c.database)+
		" AND engine LIKE '%MergeTree' AND match(name, '^(journal|catalog|formats|(raw|hourly)_[0-9]+)$')"+
		" AND ("+strings.Join(lacksSetting, " OR ")+")")
}
