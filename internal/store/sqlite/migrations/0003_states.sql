-- What is replaced in place, and so is no event: each cluster's feed, and the recorder's cursor.
CREATE TABLE states (
    name TEXT PRIMARY KEY,
    body BLOB NOT NULL
) STRICT
