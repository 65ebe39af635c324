package sqlguard

import "strings"

// maxRenderedBytes bounds the SQL that a short query can grow into, through the definitions of its tables
// and through increase, which repeats its arguments.
const maxRenderedBytes = 8 << 20

// withPrefix is put before the name of each WITH subquery. None of our tables in ClickHouse starts with it,
// so if ClickHouse thinks that such a name is out of scope, it finds no table instead.
const withPrefix = "_with_"

// Render returns the SQL for ClickHouse. It takes the SELECT that defines each of q.Tables.
func (q *Query) Render(selects map[string]string) (string, error) {
	r := renderer{Query: q, selects: selects}
	return r.render(0, len(q.tokens))
}

type renderer struct {
	*Query
	selects map[string]string
}

// render writes out the tokens from one index up to, but not including, another.
func (r renderer) render(from, to int) (string, error) {
	var out strings.Builder
	for i := from; i < to; {
		if r.needsSpaceBefore(i) {
			out.WriteByte(' ')
		}
		text, count, err := r.renderAt(i)
		if err != nil {
			return "", err
		}
		out.WriteString(text)
		if out.Len() > maxRenderedBytes {
			return "", errTooComplex
		}
		i += count
	}
	return out.String(), nil
}

// needsSpaceBefore keeps two tokens from being read as one, such as - and - as a comment. Only a dot and the
// bracket of a call stay attached, if they were so in the query.
func (r renderer) needsSpaceBefore(i int) bool {
	t := r.tokens[i]
	mayAttach := t.is(".", "(") || r.tokens.at(i-1).is(".")
	return !t.adjacent || !mayAttach
}

// renderAt returns the SQL for what starts at a token, and how many tokens that covers.
func (r renderer) renderAt(i int) (text string, count int, _ error) {
	t, next := r.tokens[i], r.tokens.at(i+1)
	if ref, ok := r.references[i]; ok {
		return r.renderReference(ref, r.tokens[i+ref.length-1].value), ref.length, nil
	}
	if t.is("TIMESTAMP") && next.kind == stringToken {
		return r.timestamp(next.value), 2, nil
	}
	if t.is("INCREASE") && next.is("(") {
		return r.renderIncrease(i)
	}
	return t.String(), 1, nil
}

func (r renderer) renderReference(ref reference, alias string) string {
	text := "(" + r.selects[ref.name] + ")"
	if ref.isWithName {
		text = Identifier(withPrefix + ref.name)
	}
	if ref.needsAlias {
		text += " AS " + Identifier(alias)
	}
	return text
}

// timestamp reads a TIMESTAMP literal as UTC. ClickHouse's own would be in the server's zone, and could have
// no fraction of a second.
func (r renderer) timestamp(value string) string {
	if r.engine.HasDateTime64 {
		return "toDateTime64(" + Literal(value) + ", 6, 'UTC')"
	}
	wholeSeconds, _, _ := strings.Cut(value, ".")
	return "toDateTime(" + Literal(wholeSeconds) + ", 'UTC')"
}

// renderIncrease expands increase(value, time), given the index of its name.
func (r renderer) renderIncrease(name int) (text string, count int, _ error) {
	opening := name + 1
	commas, closing := r.tokens.splitArguments(opening)
	if len(commas) != 1 {
		return "", 0, refuse("increase takes a value and a time, as in increase(value, ts)")
	}
	value, err := r.render(opening+1, commas[0])
	if err != nil {
		return "", 0, err
	}
	time, err := r.render(commas[0]+1, closing)
	if err != nil {
		return "", 0, err
	}
	return increase(value, time), closing - name + 1, nil
}

// splitArguments takes the index of an opening bracket. It returns those of the commas directly inside it,
// and of its closing bracket.
func (list tokens) splitArguments(opening int) (commas []int, closing int) {
	depth := 0
	for i := opening; i < len(list); i++ {
		switch {
		case list[i].is("(", "["):
			depth++
		case list[i].is(")", "]"):
			depth--
		case list[i].is(",") && depth == 1:
			commas = append(commas, i)
		}
		if depth == 0 {
			return commas, i
		}
	}
	return nil, len(list)
}

// increase returns an aggregate for how much a counter grew. A drop is a reset, after which the counter's
// whole value counts as growth.
func increase(value, time string) string {
	hasValue := "isNotNull(" + value + ")"
	values := "groupArrayIf(toFloat64(assumeNotNull(" + value + ")), " + hasValue + ")"
	times := "groupArrayIf(assumeNotNull(" + time + "), " + hasValue + ")"
	sorted := "arraySort((_v, _t) -> _t, " + values + ", " + times + ")"
	steps := "arrayMap((_v, _step) -> if(_step >= 0, _step, _v), " + sorted + ", arrayDifference(" + sorted + "))"
	return "if(count(" + value + ") > 1, arraySum(" + steps + "), NULL)"
}
