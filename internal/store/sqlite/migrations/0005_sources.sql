-- Who sent the events of one write, and when. Those from before this version have no source.
-- From this version on, each page of the file also ends with a checksum.
CREATE TABLE sources (
    source   INTEGER PRIMARY KEY,
    sender   TEXT NOT NULL,
    received INTEGER NOT NULL, -- UTC milliseconds
    file     TEXT NOT NULL     -- empty unless it was an import
) STRICT;

ALTER TABLE events ADD COLUMN source INTEGER
