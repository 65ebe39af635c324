CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    body     BLOB NOT NULL -- the JSON of fleet.Event
) STRICT;

-- One row: what the writer needs to go on from its last event.
CREATE TABLE state (body BLOB) STRICT;
INSERT INTO state VALUES (NULL)
