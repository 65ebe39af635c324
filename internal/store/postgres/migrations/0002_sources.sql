-- Who sent the events of one write, and when. Those from before this version have no source.
CREATE TABLE sources (
    source   bigint PRIMARY KEY,
    sender   bytea NOT NULL,
    received bigint NOT NULL,
    file     bytea NOT NULL -- empty unless it was an import
);

ALTER TABLE events ADD COLUMN source bigint;

CREATE INDEX versions_by_id ON versions (sha256(id))
