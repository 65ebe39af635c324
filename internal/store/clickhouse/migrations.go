package clickhouse

import (
	"context"
	"fmt"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// migrations return the statements that bring a host from one format to the next;
// their count is the format. Never edit one that was released: add another. Each
// must bear being run again, since nothing makes it atomic.
var migrations = []func(c *cluster, h *host) []string{
	func(c *cluster, h *host) []string {
		return append(c.createSharded(h, "journal", `generation Int64, table_id Int64, seq Int64, arrived Int64, series UInt64, time Int64, line Int64, tags Array(String),
			float_columns Array(UInt32), floats Array(Float64), whole_columns Array(UInt32), wholes Array(UInt64), text_columns Array(UInt32), texts Array(String)`,
			"PARTITION BY generation ORDER BY (table_id, time)"),
			c.createTable(h, "catalog", "term Int64, revision Int64, name String, body String", "ReplacingMergeTree", "PARTITION BY term ORDER BY name", "revision"))
	},
}

// placement is what a host has noted of itself.
type placement struct {
	format, shard, shards int64
	replicated            uint8
}

// migrate changes nothing unless every host is as it was left.
func (c *cluster) migrate(ctx context.Context) error {
	noted, inUse := make([]placement, len(c.all)), false
	for i, h := range c.all {
		var entries uint64
		var err error
		if noted[i], entries, err = c.placementOf(ctx, h); err != nil {
			return err
		}
		inUse = inUse || entries > 0
	}
	for i, h := range c.all {
		switch p := noted[i]; {
		case p.format > int64(len(migrations)):
			return fmt.Errorf("the database %s has format %d, from a newer gputally; this one reads up to %d", c.database, p.format, len(migrations))
		case p.format == 0 && inUse:
			return fmt.Errorf("%s has none of the database %s, though other hosts do; restore it, since shards cannot be added", h.address, c.database)
		case p.format > 0 && p != c.placementAt(h, p.format):
			return fmt.Errorf("%s was set up as shard %d of %d with replicated=%t, and that cannot be changed", h.address, p.shard, p.shards, p.replicated == 1)
		}
	}
	for i, h := range c.all {
		for format := noted[i].format; format < int64(len(migrations)); format++ {
			if err := c.applyMigration(ctx, h, format+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) placementAt(h *host, format int64) placement {
	return placement{format, int64(h.shard + 1), int64(len(c.shards)), map[bool]uint8{true: 1}[c.replicated]}
}

func (c *cluster) placementOf(ctx context.Context, h *host) (p placement, entries uint64, err error) {
	var found uint64
	err = c.ask(ctx, h, "SELECT count() FROM system.tables WHERE database = "+literal(c.database)+" AND name = 'formats'", &found)
	if err == nil && found > 0 {
		err = c.ask(ctx, h, "SELECT format, shard, shards, replicated FROM formats ORDER BY format DESC LIMIT 1", &p.format, &p.shard, &p.shards, &p.replicated)
	}
	if err == nil && p.format > 0 && p.format <= int64(len(migrations)) {
		err = c.ask(ctx, h, "SELECT count() FROM catalog", &entries)
	}
	return p, entries, err
}

func (c *cluster) applyMigration(ctx context.Context, h *host, format int64) error {
	// Each replica runs the statements itself, so this table is never replicated.
	formats := "CREATE TABLE IF NOT EXISTS formats (format Int64, shard Int64, shards Int64, replicated UInt8) ENGINE = MergeTree() ORDER BY format" + h.settingsClause()
	for _, sql := range append([]string{formats}, migrations[format-1](c, h)...) {
		if err := c.exec(ctx, h, sql); err != nil {
			return fmt.Errorf("migrating to format %d: %w", format, err)
		}
	}
	p := c.placementAt(h, format)
	return c.insert(ctx, h, "formats", []string{"format", "shard", "shards", "replicated"}, func(batch driver.Batch) error {
		return batch.Append(p.format, p.shard, p.shards, p.replicated)
	})
}
