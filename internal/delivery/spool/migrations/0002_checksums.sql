-- No table changes. From this version on each page of the file ends with a checksum, which an
-- earlier release would not keep up.
SELECT 1
