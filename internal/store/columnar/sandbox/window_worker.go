//go:build cgo && unix

package sandbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// maxBounds limits the work for one query. Further bounds are dropped, which only means reading more files.
const maxBounds = 32

// evaluateBounds works out the instants of a plan's bounds on time columns, and drops all other bounds. It
// must use the transaction that the query will run in, since now() is the time at which that began.
func evaluateBounds(ctx context.Context, conn *sql.Conn, plan *Plan) error {
	evaluated := 0
	for i := range plan.Uses {
		var known []Bound
		for _, bound := range plan.Uses[i].Bounds {
			if evaluated == maxBounds || !slices.Contains(sample.TimeColumns, bound.Column) {
				continue
			}
			evaluated++
			micros, err := evaluateAsMicros(ctx, conn, bound.expression)
			if err != nil {
				return err
			}
			if micros.Valid {
				bound.Micros = micros.Int64
				known = append(known, bound)
			}
		}
		plan.Uses[i].Bounds = known
	}
	return nil
}

// evaluateAsMicros returns null for an expression that is not a time.
func evaluateAsMicros(ctx context.Context, conn *sql.Conn, expression node) (sql.NullInt64, error) {
	var micros sql.NullInt64
	selectSQL, err := selectOf(ctx, conn, expression)
	if err != nil {
		return micros, err
	}
	query := "SELECT epoch_us(TRY_CAST(bound AS TIMESTAMP)) FROM query(" + Literal(selectSQL) + ") AS bounds (bound)"
	err = conn.QueryRowContext(ctx, query).Scan(&micros)
	return micros, err
}

// selectOf has DuckDB turn the tree of an expression back into SQL, as a SELECT of just that expression.
func selectOf(ctx context.Context, conn *sql.Conn, expression node) (string, error) {
	selectNode := node{
		"type":               "SELECT_NODE",
		"select_list":        []node{expression},
		"from_table":         node{"type": "EMPTY"},
		"cte_map":            node{"map": []node{}},
		"aggregate_handling": "STANDARD_HANDLING",
	}
	tree, err := json.Marshal(node{"error": false, "statements": []node{{"node": selectNode}}})
	if err != nil {
		return "", err
	}
	var text string
	err = conn.QueryRowContext(ctx, "SELECT json_deserialize_sql(?::VARCHAR::JSON)", string(tree)).Scan(&text)
	return text, err
}
