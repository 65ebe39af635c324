CREATE TABLE batches (
    position  INTEGER PRIMARY KEY AUTOINCREMENT,
    row_count INTEGER NOT NULL,
    packed    BLOB NOT NULL -- by sample.Packer, then S2
) STRICT
