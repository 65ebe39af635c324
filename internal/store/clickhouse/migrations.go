package clickhouse

import (
	"context"
	"fmt"
)

// migrations each return the statements that bring a host from one format to the next, so their count is the
// newest format. Never edit one that was released: add another. Each must be safe to run again, since
// nothing makes it atomic.
var migrations = []func(c *cluster, h *host) []string{createJournalAndCatalog}

func createJournalAndCatalog(c *cluster, h *host) []string {
	journal := tableDefinition{
		name: journalTable,
		columns: `generation Int64, table_id Int64, seq Int64, arrived Int64,
			series UInt64, time Int64, line Int64, tags Array(String),
			float_columns Array(UInt32), floats Array(Float64),
			whole_columns Array(UInt32), wholes Array(UInt64),
			text_columns Array(UInt32), texts Array(String)`,
		engine: "MergeTree",
		keys:   "PARTITION BY generation ORDER BY (table_id, time)",
	}
	catalog := tableDefinition{
		name:            catalogTable,
		columns:         "term Int64, revision Int64, name String, body String",
		engine:          "ReplacingMergeTree",
		engineArguments: []string{"revision"},
		keys:            "PARTITION BY term ORDER BY name",
	}
	return append(c.createShardedSQL(h, journal), c.createTableSQL(h, catalog))
}

// placement is a row of a host's formats table: a format, and where in the cluster the host was at the time.
type placement struct {
	format int64
	// shard counts from 1.
	shard, shards int64
	replicated    uint8
}

func (c *cluster) placementFor(h *host, format int64) placement {
	p := placement{
		format: format,
		shard:  int64(h.shard + 1),
		shards: int64(len(c.shards)),
	}
	if c.replicated {
		p.replicated = 1
	}
	return p
}

// migrate brings every host to the newest format. It changes nothing unless all hosts are where they were.
func (c *cluster) migrate(ctx context.Context) error {
	stored := map[*host]placement{}
	inUse := false
	for _, h := range c.all {
		p, hasEntries, err := c.readPlacement(ctx, h)
		if err != nil {
			return err
		}
		stored[h] = p
		inUse = inUse || hasEntries
	}
	for _, h := range c.all {
		if err := c.checkPlacement(h, stored[h], inUse); err != nil {
			return err
		}
	}
	for _, h := range c.all {
		for format := stored[h].format + 1; format <= int64(len(migrations)); format++ {
			if err := c.applyMigration(ctx, h, format); err != nil {
				return err
			}
		}
	}
	return nil
}

// readPlacement returns a host's latest placement, which is zero if it has none, and whether its catalog has
// any entries.
func (c *cluster) readPlacement(ctx context.Context, h *host) (p placement, hasEntries bool, _ error) {
	tables, err := c.count(ctx, h, " FROM system.tables WHERE database = "+literal(c.database)+" AND name = 'formats'")
	if err != nil || tables == 0 {
		return p, false, err
	}
	const latest = "SELECT format, shard, shards, replicated FROM formats ORDER BY format DESC LIMIT 1"
	if err := c.queryRow(ctx, h, latest, &p.format, &p.shard, &p.shards, &p.replicated); err != nil {
		return p, false, err
	}
	if p.format == 0 || p.format > int64(len(migrations)) {
		return p, false, nil // The host may have no catalog that we can read.
	}
	entries, err := c.count(ctx, h, " FROM catalog")
	return p, entries > 0, err
}

func (c *cluster) checkPlacement(h *host, stored placement, inUse bool) error {
	switch {
	case stored.format > int64(len(migrations)):
		return fmt.Errorf("the database %s has format %d, from a newer gputally; this one reads up to %d",
			c.database, stored.format, len(migrations))
	case stored.format == 0 && inUse:
		return fmt.Errorf("%s has none of the database %s, though other hosts do; "+
			"restore it, since shards cannot be added", h.address, c.database)
	case stored.format > 0 && stored != c.placementFor(h, stored.format):
		return fmt.Errorf("%s was set up as shard %d of %d with replicated=%t, and that cannot be changed",
			h.address, stored.shard, stored.shards, stored.replicated == 1)
	}
	return nil
}

// applyMigration brings a host to a format from the one before.
func (c *cluster) applyMigration(ctx context.Context, h *host, format int64) error {
	// Each replica runs the migrations itself, so this table is never replicated.
	createFormats := "CREATE TABLE IF NOT EXISTS formats (format Int64, shard Int64, shards Int64, replicated UInt8)" +
		" ENGINE = MergeTree() ORDER BY format" + h.settingsClause()
	for _, sql := range append([]string{createFormats}, migrations[format-1](c, h)...) {
		if err := c.exec(ctx, h, sql); err != nil {
			return fmt.Errorf("migrating to format %d: %w", format, err)
		}
	}
	p := c.placementFor(h, format)
	columns := []string{"format", "shard", "shards", "replicated"}
	return c.insertRows(ctx, h, "formats", columns, [][]any{{p.format, p.shard, p.shards, p.replicated}})
}
