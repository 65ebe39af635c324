-- Who sent the events of one write, and when. Those from before this version have no source.
CREATE TABLE sources (
    source   bigint PRIMARY KEY,
    sender   bytea NOT NULL,
    received bigint NOT NULL,
    file     bytea NOT NULL -- empty unless it was an import
);

-- Two imports may each have a version as observed at one time, since either may be withdrawn.
ALTER TABLE events ADD COLUMN source bigint, DROP CONSTRAINT events_version_observed_key;
CREATE INDEX events_by_version ON events (version, observed);

CREATE INDEX versions_by_id ON versions (sha256(id))
