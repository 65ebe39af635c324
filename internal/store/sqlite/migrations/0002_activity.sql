-- Hours with samples that are yet to be reduced. Times are UTC milliseconds.
CREATE TABLE dirty_hours (
    hour INTEGER NOT NULL,
    node TEXT NOT NULL,
    PRIMARY KEY (hour, node)
) STRICT, WITHOUT ROWID;

CREATE TABLE activity (
    node    TEXT NOT NULL,
    hour    INTEGER NOT NULL,
    watched INTEGER NOT NULL, -- 1 if an agent saw any of it
    sealed  INTEGER NOT NULL, -- 1 once samples that it was made of may be gone
    devices BLOB NOT NULL,    -- by activity.Hour.Encode, then S2
    PRIMARY KEY (node, hour)
) STRICT;
CREATE INDEX activity_by_hour ON activity (hour);
CREATE INDEX watched_nodes ON activity (node) WHERE watched
