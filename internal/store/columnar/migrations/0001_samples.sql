CREATE TABLE tables (
    id         INTEGER PRIMARY KEY,
    definition TEXT NOT NULL, -- the JSON of sample.Table
    retention  TEXT NOT NULL  -- the JSON of store.Retention
) STRICT;

-- One row: the retention of tables that have none of their own.
CREATE TABLE defaults (retention TEXT NOT NULL) STRICT;
INSERT INTO defaults VALUES ('{}');

-- Rows that are acknowledged and not yet in a file. There is no index by table,
-- which a write to many tables would dirty all over.
CREATE TABLE journal (
    position  INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id  INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    weight    INTEGER NOT NULL, -- about the memory that sorting them takes
    earliest  INTEGER NOT NULL, -- times are UTC nanoseconds
    arrived   INTEGER NOT NULL,
    packed    BLOB NOT NULL     -- by sample.Packer, then S2
) STRICT;

-- A part is tables/TABLE_ID/ID.parquet, ID.hourly.parquet, or both. Any other
-- file there is left from a crash.
CREATE TABLE parts (
    id           INTEGER PRIMARY KEY,
    table_id     INTEGER NOT NULL,
    position     INTEGER NOT NULL, -- unique, and grows with the journal's; the higher wins a merge
    row_count    INTEGER NOT NULL,
    first_time   INTEGER NOT NULL,
    last_time    INTEGER NOT NULL,
    held_until   INTEGER NOT NULL, -- for rows that had expired when they came
    raw_bytes    INTEGER NOT NULL, -- 0 if there is no such file
    hourly_bytes INTEGER NOT NULL
) STRICT
