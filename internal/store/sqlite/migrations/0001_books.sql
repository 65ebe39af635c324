-- The content of each distinct event, without the time it was observed.
CREATE TABLE versions (
    version INTEGER PRIMARY KEY,
    id      TEXT NOT NULL,
    digest  BLOB NOT NULL,
    account TEXT, -- folded; NULL for a node, which belongs to no account
    body    TEXT NOT NULL,
    -- id leads so that a dump, which is in order of id, writes few pages.
    UNIQUE (id, digest)
) STRICT;

-- The log. A version appears again only when it is observed later than before.
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL REFERENCES versions,
    observed INTEGER NOT NULL, -- UTC milliseconds; the least integer if not known
    UNIQUE (version, observed)
) STRICT;

CREATE TABLE notes (
    file        TEXT NOT NULL,
    covers_from INTEGER NOT NULL,
    covers_to   INTEGER NOT NULL,
    warnings    TEXT NOT NULL, -- a JSON list
    PRIMARY KEY (file, covers_from, covers_to)
) STRICT;

CREATE TABLE price_books (
    position INTEGER PRIMARY KEY,
    text     BLOB NOT NULL
) STRICT
