-- Who sent the events of one write, and when. Those from before this version have no source.
-- From this version on, each page of the file also ends with a checksum.
CREATE TABLE sources (
    source   INTEGER PRIMARY KEY,
    sender   TEXT NOT NULL,
    received INTEGER NOT NULL, -- UTC milliseconds
    file     TEXT NOT NULL     -- empty unless it was an import
) STRICT;

-- A version appears again if it is observed later, or if an import has it, since that may be withdrawn.
CREATE TABLE sourced_events (
    position INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL REFERENCES versions,
    observed INTEGER NOT NULL, -- UTC milliseconds; the least integer if not known
    source   INTEGER
) STRICT;

INSERT INTO sourced_events SELECT position, version, observed, NULL FROM events;
DROP TABLE events;
ALTER TABLE sourced_events RENAME TO events;
CREATE INDEX events_by_version ON events (version, observed)
