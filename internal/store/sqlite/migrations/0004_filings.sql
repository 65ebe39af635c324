-- What is never changed or removed: closed periods, the activity that they pin, and adjustments.
-- From this version on, the runs in activity may also hold the peak of memory.
CREATE TABLE filings (
    name TEXT PRIMARY KEY,
    body BLOB NOT NULL
) STRICT
