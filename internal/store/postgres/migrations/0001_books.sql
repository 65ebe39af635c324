-- The tables are those of the embedded books. Text is bytea, since users' text may hold
-- any byte and must sort the same under any locale. An index entry holds under 3 KB, so
-- names are indexed by their digests. Times are UTC milliseconds.

CREATE TABLE versions (
    version bigint PRIMARY KEY,
    id      bytea NOT NULL,
    digest  bytea NOT NULL UNIQUE,
    account bytea, -- folded; NULL for all but jobs
    body    bytea NOT NULL
);

-- One writer at a time numbers these, so they become visible in order.
CREATE TABLE events (
    position bigint PRIMARY KEY,
    version  bigint NOT NULL,
    observed bigint NOT NULL,
    UNIQUE (version, observed)
);

CREATE TABLE notes (
    file        bytea NOT NULL,
    covers_from bigint NOT NULL,
    covers_to   bigint NOT NULL,
    warnings    bytea NOT NULL
);

CREATE TABLE price_books (
    position bigint PRIMARY KEY,
    text     bytea NOT NULL
);

CREATE TABLE states (
    name bytea NOT NULL,
    body bytea NOT NULL
);
CREATE UNIQUE INDEX states_key ON states (sha256(name));
CREATE INDEX states_by_start ON states (substr(name, 1, 256));

CREATE TABLE filings (
    name bytea PRIMARY KEY,
    body bytea NOT NULL
);

CREATE TABLE dirty_hours (
    hour bigint NOT NULL,
    node bytea NOT NULL
);
CREATE UNIQUE INDEX dirty_hours_key ON dirty_hours (sha256(node), hour);

CREATE TABLE activity (
    node    bytea NOT NULL,
    hour    bigint NOT NULL,
    watched bigint NOT NULL,
    sealed  bigint NOT NULL,
    devices bytea NOT NULL
);
CREATE UNIQUE INDEX activity_key ON activity (sha256(node), hour);
CREATE INDEX activity_by_hour ON activity (hour);
CREATE INDEX watched_nodes ON activity (sha256(node)) WHERE watched = 1
