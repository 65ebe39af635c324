-- Simulated books as format 1 wrote them. Never edit: every release must open them.
BEGIN TRANSACTION;
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL REFERENCES versions,
    observed INTEGER NOT NULL, -- UTC milliseconds; the least integer if not known
    UNIQUE (version, observed)
) STRICT;
INSERT INTO "events" VALUES(1,1,1793530800500);
INSERT INTO "events" VALUES(2,2,1798761600000);
INSERT INTO "events" VALUES(3,3,60000);
CREATE TABLE notes (
    file        TEXT NOT NULL,
    covers_from INTEGER NOT NULL,
    covers_to   INTEGER NOT NULL,
    warnings    TEXT NOT NULL, -- a JSON list
    PRIMARY KEY (file, covers_from, covers_to)
) STRICT;
INSERT INTO "notes" VALUES('jobs.csv',0,60001,'["jobs.csv: times are plain numbers, read as seconds from 1970-01-01T00:00:00Z. Use --origin to put them on the calendar."]');
CREATE TABLE price_books (
    position INTEGER PRIMARY KEY,
    text     BLOB NOT NULL
) STRICT
;
INSERT INTO "price_books" VALUES(1,X'63757272656E63793A2022555344220A7072696365733A0A20202D20726174653A20322E350A');
CREATE TABLE versions (
    version INTEGER PRIMARY KEY,
    id      TEXT NOT NULL,
    digest  BLOB NOT NULL,
    account TEXT, -- folded; NULL for a node, which belongs to no account
    body    TEXT NOT NULL,
    -- id leads so that a dump, which is in order of id, writes few pages.
    UNIQUE (id, digest)
) STRICT;
INSERT INTO "versions" VALUES(1,'13',X'3CFA449F0E175AA9E45A5BCDAE0C2FE3','vision','{"kind":"job","cluster":"c","id":"13","job":{"status":"final","source":"slurm","alias":"7_0","name":"\u003ctrain\u003e","account":"Vision","user":"u","namespace":"ns","queue":"q","pool":"p","qos":"low","state":"COMPLETED","labels":{"a":"b"},"nodes":"n1","gpus":[{"model":"a100","slice":"1g.5gb","count":"2"}],"claim":{"tflops_request":"1.5","tflops_limit":"0","vram_bytes_request":"1024","vram_bytes_limit":"0"},"submit":"2026-11-01T09:00:00Z","start":"2026-11-01T10:00:00Z","running":"2026-11-01T10:01:00Z","end":"2026-11-01T11:00:00.5Z","elapsed_seconds":"3000","limit_seconds":"7200"}}');
INSERT INTO "versions" VALUES(2,'n1',X'9F541A72D3545040F1BC2F2B016B46CE',NULL,'{"kind":"node","cluster":"c","id":"n1","node":{"pools":["p"],"gpus":[{"model":"a100","count":"8"}],"slices":{"shared":32},"unit":"shared","from":"2026-01-01T00:00:00Z","to":"2027-01-01T00:00:00Z","unavailable_gpus":"1","unavailable_since":"2026-06-01T00:00:00Z"}}');
INSERT INTO "versions" VALUES(3,'a',X'424C4066646BAC8AC92AF8655DEA1596','','{"kind":"job","id":"a","job":{"status":"final","source":"other","gpus":[{"count":"0.5"}],"start":"1970-01-01T00:00:00Z","end":"1970-01-01T00:01:00Z"}}');
COMMIT;
PRAGMA user_version = 1;
