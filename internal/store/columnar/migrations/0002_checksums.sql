-- The XXH64 of each whole file, with its lowest bit set. It is 0 for a file from before this
-- version, until that is first checked.
ALTER TABLE parts ADD COLUMN raw_checksum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE parts ADD COLUMN hourly_checksum INTEGER NOT NULL DEFAULT 0
