package sqlguard

import (
	"reflect"
	"slices"
	"strings"

	"github.com/AfterShip/clickhouse-sql-parser/parser"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// plainNodes are the kinds of node that need no check of their own, apart from that of their children.
// Together with the cases in checker.check, they are all that a query may contain.
var plainNodes = setOf(`
	SubQuery SelectItem DistinctOn TopClause FromClause JoinExpr JoinTableExpr UsingClause SampleClause RatioExpr
	PrewhereClause WhereClause GroupByClause HavingClause LimitClause LimitByClause
	OrderByClause OrderExpr Fill InterpolateClause InterpolateItem
	WindowClause WindowExpr WindowFunctionExpr PartitionByClause WindowFrameClause
	WindowFrameCurrentRow WindowFrameUnbounded WindowFrameNumber WindowFrameExtendExpr
	ColumnExpr ColumnExprList ColumnArgList ParamExprList ArrayParamList ObjectParams IndexOperation
	Path NestedIdentifier NumberLiteral StringLiteral NullLiteral IntervalExpr IntervalFrom ExtractExpr
	UnaryExpr TernaryOperation BetweenClause IsNullExpr IsNotNullExpr CaseExpr WhenClause
	CastExpr ScalarType ComplexType TypeWithParams EnumType EnumValue
	TableFunctionExpr TableArgListExpr`)

// neverNames are keywords that can lead to a table. The parser takes some of them for a name where it finds
// no better use for them, but ClickHouse may not.
var neverNames = []string{"SELECT", "WITH", "FROM", "JOIN", "IN", "UNION", "INTERSECT", "NATURAL", "PASTE"}

// maxDepth bounds the recursion over a tree. A chain such as a OR b OR c takes one level for each term.
const maxDepth = 10_000

// checker walks a syntax tree. It refuses what is not allowed, and notes in the Query what is read.
type checker struct {
	*Query
	tree *syntaxTree
	// withNames are the subqueries of WITH clauses that are in scope.
	withNames []string
	// checked has the index of each token that has been checked as a name.
	checked map[int]bool
	depth   int
}

func checkTree(q *Query, tree *syntaxTree) error {
	c := &checker{
		Query:   q,
		tree:    tree,
		checked: map[int]bool{},
	}
	if err := c.check(tree.root); err != nil {
		return err
	}
	// ClickHouse is sent the tokens and not the tree, so the parser must not have dropped any name.
	for _, piece := range tree.pieces {
		if piece.text == outlineName && !c.checked[piece.token] {
			return unexpected(q.tokens, piece.token)
		}
	}
	return nil
}

func (c *checker) check(node parser.Expr) error {
	c.depth++
	defer func() { c.depth-- }()
	if c.depth > maxDepth {
		return errTooComplex
	}

	switch node := node.(type) {
	case *parser.SelectQuery:
		return c.checkSelect(node)
	case *parser.TableExpr:
		return c.checkTable(node)
	case *parser.OnClause:
		return c.checkOn(node)
	case *parser.BinaryOperation:
		return c.checkOperation(node)
	case *parser.FunctionExpr:
		return c.checkCall(node)
	case *parser.Ident:
		return c.checkName(c.indexOf(node))
	}
	kind := reflect.TypeOf(node).Elem().Name()
	if !plainNodes[kind] {
		return refuse("this kind of SQL is not allowed: %s", kind)
	}
	return c.checkChildren(node)
}

func (c *checker) checkChildren(node parser.Expr) error {
	for _, child := range childrenOf(node) {
		if err := c.check(child); err != nil {
			return err
		}
	}
	return nil
}

// childrenOf finds a node's children by reflection, so that it cannot miss a field that a later version of
// the parser adds.
func childrenOf(node parser.Expr) []parser.Expr {
	return appendNodes(nil, reflect.ValueOf(node).Elem())
}

func appendNodes(nodes []parser.Expr, value reflect.Value) []parser.Expr {
	switch value.Kind() {
	case reflect.Interface, reflect.Pointer:
		if value.IsNil() {
			return nodes
		}
		if node, ok := value.Interface().(parser.Expr); ok && value.Kind() == reflect.Pointer {
			return append(nodes, node)
		}
		return appendNodes(nodes, value.Elem())
	case reflect.Slice:
		for i := range value.Len() {
			nodes = appendNodes(nodes, value.Index(i))
		}
	case reflect.Struct:
		for i := range value.NumField() {
			nodes = appendNodes(nodes, value.Field(i))
		}
	}
	return nodes
}

func (c *checker) indexOf(name *parser.Ident) int { return c.tree.tokenIndex(name.NamePos) }

// checkSelect keeps the names of a WITH clause in scope for the rest of its SELECT, and no further.
func (c *checker) checkSelect(query *parser.SelectQuery) error {
	outer := c.withNames
	defer func() { c.withNames = outer }()
	if query.With != nil {
		if err := c.checkWith(query.With); err != nil {
			return err
		}
	}
	rest := *query
	rest.With = nil
	return c.checkChildren(&rest)
}

func (c *checker) checkWith(with *parser.WithClause) error {
	// The WITH token is followed by RECURSIVE, if the clause has it.
	isRecursive := c.tokens.at(c.tree.tokenIndex(with.WithPos) + 1).is("RECURSIVE")
	for _, clause := range with.CTEs {
		if err := c.checkWithItem(clause, isRecursive); err != nil {
			return err
		}
	}
	return nil
}

// checkWithItem takes both `name AS (SELECT ...)` and `expression AS name`. The parser calls whatever
// follows AS the alias.
func (c *checker) checkWithItem(item *parser.CTEStmt, isRecursive bool) error {
	name, isName := item.Expr.(*parser.Ident)
	subquery, isSubquery := item.Alias.(*parser.SelectQuery)
	if !isName || !isSubquery {
		return c.checkChildren(item)
	}

	index := c.indexOf(name)
	if err := c.checkName(index); err != nil {
		return err
	}
	withName := c.tokens[index].value
	c.references[index] = reference{name: withName, isWithName: true, length: 1}
	if isRecursive {
		c.withNames = append(c.withNames, withName)
	}
	if err := c.check(subquery); err != nil {
		return err
	}
	c.withNames = append(c.withNames, withName)
	return nil
}

// checkTable allows a table, a subquery or numbers() as a source of rows.
func (c *checker) checkTable(table *parser.TableExpr) error {
	source := table.Expr
	aliased, hasAlias := source.(*parser.AliasExpr)
	if hasAlias {
		if err := c.check(aliased.Alias); err != nil {
			return err
		}
		source = aliased.Expr
	}

	switch source := source.(type) {
	case *parser.TableIdentifier:
		return c.addReference(source, hasAlias)
	case *parser.TableFunctionExpr:
		name := c.tokens.at(c.tree.tokenIndex(source.Pos()))
		if !name.is("NUMBERS") {
			return refuse("the table function %.80s is not allowed; only numbers is", name.value)
		}
	}
	return c.check(source)
}

// addReference notes a table's name, which is never sent to ClickHouse as it is. The caller of Check decides
// whether there is such a table.
func (c *checker) addReference(table *parser.TableIdentifier, hasAlias bool) error {
	last := c.indexOf(table.Table)
	first := last
	if table.Database != nil {
		first = c.indexOf(table.Database)
	}
	if !c.tokens[first].isName() || !c.tokens[last].isName() {
		return syntaxError("FROM and JOIN take the name of a table, or a SELECT in brackets")
	}
	c.checked[first] = true
	c.checked[last] = true

	ref := reference{
		name:       c.tokens[last].value,
		length:     last - first + 1,
		needsAlias: !hasAlias,
	}
	if table.Database == nil {
		ref.isWithName = slices.Contains(c.withNames, ref.name)
	} else {
		schema := c.tokens[first].value
		ref.name = sample.FoldSQL(schema + "." + ref.name)
		if ref.name != TablesTable && ref.name != ColumnsTable {
			return store.UnknownSchema(schema)
		}
	}
	c.references[first] = ref
	if !ref.isWithName && !slices.Contains(c.Tables, ref.name) {
		c.Tables = append(c.Tables, ref.name)
	}
	return nil
}

// checkOn refuses `ON a = b, c`. The parser reads that as a list of conditions, but ClickHouse joins the table c.
func (c *checker) checkOn(on *parser.OnClause) error {
	if len(on.On.Items) != 1 {
		return syntaxError("ON takes one condition; use CROSS JOIN, and not a comma, to add a table after it")
	}
	return c.checkChildren(on)
}

// checkOperation refuses `x IN name` and `x IN (name)`, in which ClickHouse takes the name for a table's.
func (c *checker) checkOperation(operation *parser.BinaryOperation) error {
	isIn := operation.Operation == "IN" || operation.Operation == "NOT IN"
	if isIn && !c.isSetOfValues(operation.RightExpr) {
		return refuse("IN takes a list of values, or a SELECT, in brackets")
	}
	return c.checkChildren(operation)
}

func (c *checker) isSetOfValues(node parser.Expr) bool {
	switch node.(type) {
	case *parser.SubQuery, *parser.ArrayParamList:
		return true
	case *parser.ParamExprList:
		return !c.mayNameTable(node)
	}
	return false
}

// mayNameTable reports whether an expression is a bare name, or a list in brackets that has one.
func (c *checker) mayNameTable(node parser.Expr) bool {
	switch node := node.(type) {
	case *parser.Ident:
		return !c.tokens[c.indexOf(node)].is("NULL", "TRUE", "FALSE")
	case *parser.Path, *parser.NestedIdentifier, *parser.IndexOperation:
		return true
	case *parser.ColumnExpr:
		return c.mayNameTable(node.Expr)
	case *parser.UnaryExpr:
		return c.mayNameTable(node.Expr) // ClickHouse drops a plus sign.
	case *parser.ParamExprList:
		return slices.ContainsFunc(node.Items.Items, c.mayNameTable)
	}
	return false
}

// checkCall also looks at the first argument of the functions for arrays and maps, which can be the name
// of another function, as in arrayMap(abs, list).
func (c *checker) checkCall(call *parser.FunctionExpr) error {
	caller := sample.FoldSQL(c.tokens[c.indexOf(call.Name)].value)
	arguments := call.Params.Items.Items
	if len(arguments) > 1 && (strings.HasPrefix(caller, "array") || strings.HasPrefix(caller, "map")) {
		if name, ok := c.bareName(arguments[0]); ok && slices.Contains(c.engine.Functions, sample.FoldSQL(name)) {
			if err := c.checkFunction(name); err != nil {
				return err
			}
		}
	}
	return c.checkChildren(call)
}

// bareName returns the name that an expression consists of, apart from any brackets, sign or alias.
func (c *checker) bareName(node parser.Expr) (name string, ok bool) {
	switch node := node.(type) {
	case *parser.Ident:
		return c.tokens[c.indexOf(node)].value, true
	case *parser.ColumnExpr:
		return c.bareName(node.Expr)
	case *parser.UnaryExpr:
		return c.bareName(node.Expr)
	case *parser.ParamExprList:
		if len(node.Items.Items) == 1 {
			return c.bareName(node.Items.Items[0])
		}
	}
	return "", false
}

// checkName checks the name of a column, alias, type or function, or a *. Any name that is followed by a
// bracket is checked as a function, whatever the parser took it for.
func (c *checker) checkName(index int) error {
	c.checked[index] = true
	name, next := c.tokens.at(index), c.tokens.at(index+1)
	if name.is("*") {
		isCountStar := c.tokens.at(index-2).is("COUNT") && c.tokens.at(index-1).is("(")
		c.allColumns = c.allColumns || !isCountStar
		return nil
	}
	if next.is("(") {
		return c.checkFunction(name.value)
	}
	if name.is(neverNames...) {
		return unexpected(c.tokens, index)
	}
	prefix, _, hasDot := strings.Cut(sample.FoldSQL(name.value), ".")
	if (hasDot || next.is(".")) && slices.Contains(c.engine.Databases, prefix) {
		return store.UnknownSchema(prefix)
	}
	return nil
}

func (c *checker) checkFunction(name string) error {
	folded := sample.FoldSQL(name)
	// After IN, ClickHouse takes a call for a table function if there is one of that name.
	isTableFunction := slices.Contains(c.engine.TableFunctions, folded)
	if folded == "numbers" || (isAllowedFunction(folded) && !isTableFunction) {
		return nil
	}
	return refuse("the function %.80s is not allowed", name)
}
