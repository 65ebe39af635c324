package sqlguard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var engine = Engine{
	Databases:      []string{"system", "gputally", "information_schema"},
	TableFunctions: []string{"url", "remote", "merge", "numbers", "null"},
	Functions:      []string{"abs", "file"},
	HasDateTime64:  true,
}

// rendered checks a query, and renders it with <name> as the definition of each table.
func rendered(sql string) (string, error) {
	q, err := Check(sql, engine)
	if err != nil {
		return "", err
	}
	selects := map[string]string{}
	for _, table := range q.Tables {
		selects[table] = "<" + table + ">"
	}
	out, err := q.Render(selects)
	return strings.TrimSpace(out), err
}

var passing = []struct{ sql, want string }{
	{"select * from m -- why", "select * from (<m>) AS `m`"},
	{
		`SELECT a.x FROM "train.tokens" a, b JOIN c USING x`,
		"SELECT a.x FROM (<train.tokens>) a , (<b>) AS `b` JOIN (<c>) AS `c` USING x",
	},
	{
		"WITH w AS (SELECT 1 FROM m) SELECT 1 FROM w;",
		"WITH `_with_w` AS ( SELECT 1 FROM (<m>) AS `m` ) SELECT 1 FROM `_with_w` AS `w`",
	},
	{"SELECT extract(day FROM ts), 'it''s /* */ \\d'", `SELECT extract( day FROM ts ) , 'it\'s /* */ \\d'`},
	{"SELECT 1 - -1, 2 /**/ / /**/ *", "SELECT 1 - - 1 , 2 / *"},
	{"SELECT x FROM m ARRAY JOIN a, b", "SELECT x FROM (<m>) AS `m` ARRAY JOIN a , b"},
	{"SELECT TIMESTAMP '2026-01-02 03:04:05.678'", "SELECT toDateTime64('2026-01-02 03:04:05.678', 6, 'UTC')"},
	{"SELECT 1 FROM Information_Schema.Tables", "SELECT 1 FROM (<information_schema.tables>) AS `Tables`"},
}

func TestTablesAreReplacedAndTheRestIsWrittenOutAgain(t *testing.T) {
	for _, c := range passing {
		if got, err := rendered(c.sql); got != c.want {
			t.Errorf("%s\n got %s (%v)\nwant %s", c.sql, got, err, c.want)
		}
	}
}

var ordinary = []string{
	"SELECT node, max(t) FROM m WHERE ts > now() - INTERVAL 1 HOUR GROUP BY 1 ORDER BY 2 DESC NULLS LAST LIMIT 5",
	"SELECT ts - INTERVAL 5 MINUTES, ts + INTERVAL '1 hour', ts + INTERVAL n DAY, DATE '2026-01-02' FROM m",
	"SELECT h.account, avg(g.v) FROM m g LEFT JOIN holds h ON g.node = h.node AND g.ts >= h.started GROUP BY ALL",
	"SELECT user, name, cluster, key, step, timestamp, date, end, range, é, `a``b` FROM m events ORDER BY ALL",
	"SELECT count(DISTINCT a), count(*) FILTER (WHERE a > 1), quantile(0.9)(v), sumIf(v, a), uniqArrayIf(l, a) FROM m",
	"SELECT CASE WHEN a IS NULL THEN -1 WHEN a BETWEEN 1 AND 2 THEN .5 ELSE a % 2 END, a ? 1 : 2, a || 'x' FROM m",
	"SELECT CAST(NULL AS Nullable(Float64)), CAST(a, 'String'), a::Decimal(9, 2), CAST(a AS DateTime64(3, 'UTC'))",
	"SELECT arraySort((_, place) -> place, groupArray([a, b]), groupArray(c))[1], (1, 2).1, arrayMap(abs, l) FROM m",
	"SELECT sum(v) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM m",
	"SELECT rank() OVER w AS r FROM m WINDOW w AS (ORDER BY v)",
	"SELECT * FROM m QUALIFY row_number() OVER (ORDER BY v) = 1",
	"SELECT k FROM m GROUP BY k WITH TOTALS HAVING count() > 1 ORDER BY k WITH FILL STEP 1 LIMIT 1 BY k LIMIT 2, 3",
	"SELECT k IN ('a', NULL), k NOT IN (-1), (k, v) IN ((1, 2)), k IN [1], k GLOBAL IN (SELECT * FROM m) FROM m",
	"SELECT * FROM m WHERE EXISTS (SELECT * FROM n) AND NOT (a IS DISTINCT FROM b) AND k NOT ILIKE '%a'",
	"(SELECT 1 FROM m) UNION ALL SELECT 2 FROM n EXCEPT SELECT 3 FROM n",
	"WITH 5 AS five, (SELECT max(v) FROM m) AS top_v SELECT five, top_v",
	"SELECT m.*, * EXCEPT (a), COLUMNS('^v') FROM m NATURAL JOIN n CROSS JOIN numbers(2 * 5)",
	"SELECT trim(BOTH ' ' FROM k), substring(k FROM 2 FOR 3), left(k, 1), replace(k, 'a', 'b'), any(k) FROM m",
}

func TestOrdinaryQueriesPass(t *testing.T) {
	for _, sql := range ordinary {
		if _, err := rendered(sql); err != nil {
			t.Errorf("%s: %v", sql, err)
		}
	}
}

var refused = map[string][]string{
	"only one SELECT": {
		"ALTER TABLE m DELETE WHERE 1", "SYSTEM SHUTDOWN", "SET readonly = 0", "SELECT 1; SELECT 2",
		"KILL QUERY WHERE 1", "SHOW DATABASES",
	},
	"not allowed": {
		"SELECT * FROM url('x')", "SELECT * FROM m, `remote`('x')", "SELECT * FROM m JOIN merge('a', '.') USING x",
		"SELECT file('x')", "SELECT dictGet('d', 'a', 1)", "SELECT dictGetOrNull('d', 'a', 1)",
		"SELECT 1 SETTINGS readonly = 0", "SELECT 1 INTO OUTFILE 'x'", "SELECT 1 FORMAT CSV",
		"SELECT in(1, t)", "SELECT globalIn(1, t)", "SELECT sleep(3)", "SELECT 1 IN (url('x'))",
		"SELECT hasColumnInTable('h', 'd', 't', 'c')", "SELECT getSetting('x')", "SELECT addressToLine(1)",
		"SELECT aFunctionOfALaterRelease(1)", "SELECT CAST(1, file('x'))", "SELECT * FROM numbers(sleep(1))",
		"SELECT arrayMap(file, ['x'])", "SELECT 1 FROM m ORDER BY a WITH FILL TO sleep(1)", "SELECT ?",
	},
	"no schema": {
		"SELECT * FROM system.users", `SELECT * FROM "system"."users"`, "SELECT * FROM information_schema.views",
		"SELECT `system.one`",
	},
	"IN takes a list": {
		"SELECT 1 IN journal", "SELECT 1 IN (journal)", "SELECT 1 IN (system.one, 1)", "SELECT 1 NOT IN ((journal))",
		"SELECT 1 IN (+journal)", "SELECT ALL in(1, journal)",
	},
	"syntax error": {
		"SELECT 'a", "SELECT (1", "SELECT 1)", "SELECT 1 /* a", "SELECT * FROM 'a.csv'", "SELECT {x:String}",
		"SELECT $$a$$", "SELECT 1 # a", `SELECT '\xzz'`,
		"SELECT 1. FROM journal", "SELECT * FROM m JOIN n ON a = b, journal", "SELECT * APPLY(sleep) FROM m",
		"WITH 1 AS a INSERT m",
	},
	"too complex": {
		"SELECT " + strings.Repeat("increase(", 12) + "v" + strings.Repeat(", ts)", 12),
		"SELECT " + strings.Repeat("(", 1000) + "1" + strings.Repeat(")", 1000),
		"SELECT 1" + strings.Repeat("+1", 20_000),
	},
}

func TestWhatCouldReachFurtherIsRefused(t *testing.T) {
	for why, queries := range refused {
		for _, sql := range queries {
			if _, err := rendered(sql); !strings.Contains(fmt.Sprint(err), why) {
				t.Errorf("%.200s: %v, want %s", sql, err, why)
			}
		}
	}
}

// A name that is listed in Tables is looked up among the users' tables, and so cannot reach our own.
func TestAWithNameHidesATableOnlyInItsScope(t *testing.T) {
	for sql, want := range map[string][]string{
		"WITH a AS (SELECT 1), b AS (SELECT * FROM a) SELECT * FROM (SELECT * FROM b)": nil,
		"WITH RECURSIVE a AS (SELECT 1 UNION ALL SELECT * FROM a) SELECT * FROM a":     nil,
		"WITH journal AS (SELECT * FROM journal) SELECT * FROM journal":                {"journal"},
		"SELECT * FROM (WITH journal AS (SELECT 1) SELECT 1), journal":                 {"journal"},
	} {
		q, err := Check(sql, engine)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		if !slices.Equal(q.Tables, want) {
			t.Errorf("%s reads %v, want %v", sql, q.Tables, want)
		}
	}
}

func TestOnlyNamedColumnsAreReadUnlessAllAre(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT v FROM m":                    true,
		"SELECT * FROM m":                    true,
		"SELECT m.* FROM m":                  true,
		"SELECT COLUMNS('^x') FROM m":        true,
		"SELECT 1 FROM m NATURAL JOIN n":     true,
		"SELECT count(*), a * b, 'v' FROM m": false,
	} {
		q, err := Check(sql, engine)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		if q.Reads("v") != want {
			t.Errorf("%s: reads v is %t", sql, !want)
		}
	}
}

// ClickHouse must see the tokens that were checked, so writing them out again may change none.
func FuzzSpellingKeepsTheTokens(f *testing.F) {
	for _, c := range passing {
		f.Add(c.sql)
	}
	for _, sql := range ordinary {
		f.Add(sql)
	}
	isExpanded := func(t token) bool { return t.is("TIMESTAMP", "INCREASE") }
	isSame := func(a, b token) bool { return a.kind == b.kind && a.value == b.value }
	f.Fuzz(func(t *testing.T, sql string) {
		q, err := Check(sql, engine)
		if err != nil || slices.ContainsFunc(q.tokens, isExpanded) {
			return
		}
		q.references = nil
		out, err := q.Render(nil)
		again, errAgain := tokenize(out)
		if err != nil || errAgain != nil || !slices.EqualFunc(q.tokens, again, isSame) {
			t.Errorf("%q became %q: %v, %v", sql, out, err, errAgain)
		}
	})
}
