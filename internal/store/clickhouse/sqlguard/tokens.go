package sqlguard

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The parser has a lexer too, but that does not decode escapes, and cannot read a quoted name that has a
// quote in it. Tables and columns are named by writers, and may have any characters.

type tokenKind int

const (
	symbolToken tokenKind = iota
	// wordToken is a keyword or a name without quotes.
	wordToken
	quotedNameToken
	stringToken
	numberToken
)

type token struct {
	kind tokenKind
	// value is the text of the token. For a string or a quoted name, the quotes and escapes are decoded.
	value string
	// adjacent is set if no space or comment comes before it.
	adjacent bool
}

func (t token) isName() bool { return t.kind == wordToken || t.kind == quotedNameToken }

// is reports whether the token is one of some symbols or keywords, which must be given in capitals.
func (t token) is(values ...string) bool {
	return (t.kind == symbolToken || t.kind == wordToken) && slices.Contains(values, strings.ToUpper(t.value))
}

// String returns the token as SQL.
func (t token) String() string {
	switch t.kind {
	case quotedNameToken:
		return Identifier(t.value)
	case stringToken:
		return Literal(t.value)
	}
	return t.value
}

type tokens []token

// at returns an empty symbol for an index beyond either end.
func (list tokens) at(i int) token {
	if i < 0 || i >= len(list) {
		return token{}
	}
	return list[i]
}

func (list tokens) startWith(values ...string) bool {
	for i, value := range values {
		if !list.at(i).is(value) {
			return false
		}
	}
	return true
}

var (
	identifierEscapes = strings.NewReplacer(`\`, `\\`, "`", "\\`")
	literalEscapes    = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\x00", `\0`)
)

// Identifier quotes a name.
func Identifier(name string) string { return "`" + identifierEscapes.Replace(name) + "`" }

// Literal quotes text.
func Literal(value string) string { return "'" + literalEscapes.Replace(value) + "'" }

// tokenize splits SQL into tokens, and drops its space and comments.
func tokenize(sql string) (tokens, error) {
	var list tokens
	for {
		start, err := skipSpaceAndComments(sql)
		if err != nil {
			return nil, err
		}
		if start == "" {
			return list, nil
		}
		t, rest, err := nextToken(start)
		if err != nil {
			return nil, err
		}
		t.adjacent = len(list) > 0 && len(start) == len(sql)
		list = append(list, t)
		sql = rest
	}
}

func skipSpaceAndComments(sql string) (string, error) {
	for {
		sql = strings.TrimLeftFunc(sql, unicode.IsSpace)
		switch {
		case strings.HasPrefix(sql, "--"):
			_, sql, _ = strings.Cut(sql, "\n")
		case strings.HasPrefix(sql, "/*"):
			_, rest, closed := strings.Cut(sql[len("/*"):], "*/")
			if !closed {
				return "", syntaxError("a comment is not closed")
			}
			sql = rest
		default:
			return sql, nil
		}
	}
}

var unquotedTokens = []struct {
	kind    tokenKind
	pattern *regexp.Regexp
}{
	{wordToken, regexp.MustCompile(`^[\pL_][\pL\pN_]*`)},
	{numberToken, regexp.MustCompile(`^(0[xX][0-9a-fA-F]+|\d+(\.\d+)?([eE][-+]?\d+)?)`)},
	{symbolToken, regexp.MustCompile(`^(<=>|->|::|<=|>=|<>|!=|==|\|\||[-+*/%=<>()\[\],.;?:])`)},
}

func nextToken(sql string) (_ token, rest string, _ error) {
	switch sql[0] {
	case '\'':
		return nextQuoted(sql, stringToken)
	case '"', '`':
		return nextQuoted(sql, quotedNameToken)
	}
	for _, candidate := range unquotedTokens {
		text := candidate.pattern.FindString(sql)
		if text == "" {
			continue
		}
		t := token{kind: candidate.kind, value: text}
		if len(text) != utf8.RuneCountInString(text) {
			t.kind = quotedNameToken // ClickHouse needs quotes around a name that is not ASCII.
		}
		return t, sql[len(text):], nil
	}
	return token{}, "", syntaxError(fmt.Sprintf("unexpected %.1q", sql))
}

// nextQuoted reads a token that starts with a quote. Inside it, that quote is doubled or escaped.
func nextQuoted(sql string, kind tokenKind) (_ token, rest string, _ error) {
	quote := sql[:1]
	rest = sql[1:]
	var value strings.Builder
	for rest != "" {
		switch {
		case strings.HasPrefix(rest, quote+quote):
			value.WriteString(quote)
			rest = rest[2:]
		case strings.HasPrefix(rest, quote):
			return token{kind: kind, value: value.String()}, rest[1:], nil
		case rest[0] == '\\':
			decoded, length, err := decodeEscape(rest)
			if err != nil {
				return token{}, "", err
			}
			value.WriteByte(decoded)
			rest = rest[length:]
		default:
			value.WriteByte(rest[0])
			rest = rest[1:]
		}
	}
	return token{}, "", syntaxError("a quote is not closed")
}

var escapes = map[string]byte{
	`\n`: '\n', `\t`: '\t', `\r`: '\r', `\0`: 0,
	`\\`: '\\', `\'`: '\'', `\"`: '"', "\\`": '`',
}

// decodeEscape returns the byte that the escape at the start of text stands for, and the escape's length.
// A backslash that starts no known escape stands for itself, so that a pattern such as '\d' works.
func decodeEscape(text string) (decoded byte, length int, _ error) {
	const hexLength = len(`\xff`)
	if decoded, ok := escapes[text[:min(2, len(text))]]; ok {
		return decoded, 2, nil
	}
	if !strings.HasPrefix(text, `\x`) || len(text) < hexLength {
		return '\\', 1, nil
	}
	code, err := strconv.ParseUint(text[2:hexLength], 16, 8)
	if err != nil {
		return 0, 0, syntaxError(`\x needs two hexadecimal digits`)
	}
	return byte(code), hexLength, nil
}
