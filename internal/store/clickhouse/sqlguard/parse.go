package sqlguard

import (
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strings"

	"github.com/AfterShip/clickhouse-sql-parser/parser"
)

// The parser is given an outline of the query: the same tokens, with every name, string and number replaced
// by a plain one. For example,
//
//	SELECT "a b", f(1.5) FROM m WHERE k = 'x'
//
// becomes
//
//	SELECT n , n ( 0 ) FROM n WHERE n = ''
//
// So the parser only decides the structure, and its own ideas of quoting and of keywords do not matter. The
// position of a node in the outline leads back to the real token.

// keywords are the words that the parser is shown as they are. Any other word can only be a name.
var keywords = setOf(`
	SELECT WITH DISTINCT TOP AS FROM FINAL SAMPLE PREWHERE WHERE HAVING LIMIT OFFSET
	JOIN ON USING INNER LEFT RIGHT FULL OUTER CROSS ANY ALL ASOF SEMI ANTI GLOBAL ARRAY
	GROUP BY CUBE ROLLUP GROUPING SETS TOTALS
	ORDER ASC DESC ASCENDING DESCENDING FILL TO STEP STALENESS INTERPOLATE
	WINDOW OVER PARTITION ROWS RANGE UNBOUNDED PRECEDING FOLLOWING CURRENT ROW
	UNION EXCEPT INTERSECT REPLACE
	AND OR NOT IN IS NULL LIKE ILIKE REGEXP BETWEEN CASE WHEN THEN ELSE END CAST
	EXTRACT TRIM BOTH LEADING TRAILING SUBSTRING FOR OVERLAY PLACING
	INTERVAL MILLISECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR`)

// refusedKeywords start clauses that are never allowed. They are refused wherever they stand, because
// ClickHouse could take them for keywords where the parser sees a name.
var refusedKeywords = []string{"SETTINGS", "FORMAT", "INTO", "EXPLAIN", "PARALLEL"}

// substitutions cover syntax that ClickHouse has and the parser lacks. The outline has something of the same
// structure in its place, or nothing. None of it can name a table or a function.
var substitutions = []struct {
	phrase  []string
	outline string
}{
	{strings.Fields("NULLS FIRST"), ""},
	{strings.Fields("NULLS LAST"), ""},
	{strings.Fields("RESPECT NULLS"), ""},
	{strings.Fields("IGNORE NULLS"), ""},
	{strings.Fields("WITH TIES"), ""},
	{strings.Fields("WITH RECURSIVE"), "WITH"},
	{strings.Fields("NATURAL JOIN"), "JOIN"},
	{strings.Fields("PASTE JOIN"), "JOIN"},
	{strings.Fields("QUALIFY"), "HAVING"},
	{strings.Fields("IS DISTINCT FROM"), "="},
	{strings.Fields("IS NOT DISTINCT FROM"), "="},
	{strings.Fields("<=>"), "="},
	{strings.Fields("FILTER ( WHERE"), "+ ("},
	{strings.Fields("EXISTS ( SELECT"), "( SELECT"},
}

var intervalUnit = regexp.MustCompile(`(?i)^((nano|micro|milli)?second|minute|hour|day|week|month|quarter|year)s?$`)

const (
	outlineName   = "n"
	outlineString = "''"
	outlineNumber = "0"
)

// outlineOf returns what the parser is shown for the first few of some tokens, and how many those are.
func outlineOf(list tokens) (outline string, count int) {
	for _, s := range substitutions {
		if list.startWith(s.phrase...) {
			return s.outline, len(s.phrase)
		}
	}
	first := list[0]
	second := list.at(1)
	third := list.at(2)
	hasValue := second.kind == stringToken || second.kind == numberToken
	switch {
	case first.is("INTERVAL") && hasValue && third.kind == wordToken && intervalUnit.MatchString(third.value):
		return "INTERVAL 0 DAY", 3 // The parser knows only some units, and no plurals.
	case first.is("INTERVAL", "TIMESTAMP", "DATE") && second.kind == stringToken:
		return outlineString, 2
	case first.is("COLLATE") && second.kind == stringToken:
		return "", 2
	case first.kind == stringToken:
		return outlineString, 1
	case first.kind == numberToken:
		return outlineNumber, 1
	case first.kind == symbolToken, first.kind == wordToken && keywords[strings.ToUpper(first.value)]:
		return strings.ToUpper(first.value), 1
	}
	return outlineName, 1
}

// syntaxTree is a parsed outline, and the way from its positions back to the tokens.
type syntaxTree struct {
	root parser.Expr
	// pieces are the parts of the outline, in order.
	pieces []outlinePiece
}

type outlinePiece struct {
	text string
	// position is its offset in the outline, and token is the index of the first token that it stands for.
	position parser.Pos
	token    int
}

// tokenIndex returns the index of the token at a position in the outline.
func (t *syntaxTree) tokenIndex(position parser.Pos) int {
	next := sort.Search(len(t.pieces), func(i int) bool { return t.pieces[i].position > position })
	return t.pieces[max(0, next-1)].token
}

// parse parses the tokens of one statement.
func parse(list tokens) (*syntaxTree, error) {
	if err := screen(list); err != nil {
		return nil, err
	}
	tree := &syntaxTree{}
	var outline strings.Builder
	add := func(text string, token int) {
		tree.pieces = append(tree.pieces, outlinePiece{text: text, position: parser.Pos(outline.Len()), token: token})
		outline.WriteString(text + " ")
	}
	for i := 0; i < len(list); {
		text, count := outlineOf(list[i:])
		add(text, i)
		i += count
	}
	add(";", len(list))

	statements, err := parseOutline(outline.String())
	if failure, ok := errors.AsType[*parser.ParseError](err); ok {
		return nil, unexpected(list, tree.tokenIndex(failure.Pos))
	}
	if err != nil || len(statements) != 1 {
		return nil, syntaxError("the query cannot be parsed")
	}
	tree.root = statements[0]
	return tree, nil
}

func parseOutline(outline string) (_ []parser.Expr, err error) {
	// A bug in the parser must not let a user's text stop the server.
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	return parser.NewParser(outline).ParseStmts()
}

// maxBrackets bounds how deeply brackets are nested, and so the parser's recursion.
const maxBrackets = 200

// screen refuses what the parser must not be given.
func screen(list tokens) error {
	depth := 0
	for _, t := range list {
		switch {
		case t.is(refusedKeywords...):
			return refuse("%s is not allowed; a column of that name needs double quotes", t.value)
		case t.is("(", "["):
			depth++
		case t.is(")", "]"):
			depth--
		}
		if depth > maxBrackets {
			return errTooComplex
		}
	}
	return nil
}

func unexpected(list tokens, index int) error {
	if index >= len(list) {
		return syntaxError("the query ends too early")
	}
	return syntaxError(fmt.Sprintf("unexpected %.80s after %.80s", list[index], list.at(index-1)))
}

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
