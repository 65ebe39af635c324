//go:build cgo && unix

package sandbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// evaluateBounds works out the instants of a plan's bounds on time columns, and drops all others.
// It needs the transaction that the query will run in, since now() is the start of that.
func evaluateBounds(ctx context.Context, conn *sql.Conn, plan *Plan) error {
	const mostBounds = 32
	evaluated := 0
	for i := range plan.Uses {
		var known []Bound
		for _, bound := range plan.Uses[i].Bounds {
			if evaluated == mostBounds || !slices.Contains(sample.TimeColumns, bound.Column) {
				continue
			}
			evaluated++
			micros, err := evaluate(ctx, conn, bound.value)
			if err != nil {
				return err
			}
			if bound.Micros = micros.Int64; micros.Valid {
				known = append(known, bound)
			}
		}
		plan.Uses[i].Bounds = known
	}
	return nil
}

func evaluate(ctx context.Context, conn *sql.Conn, expression any) (micros sql.NullInt64, _ error) {
	selectNode := map[string]any{
		"type": "SELECT_NODE", "select_list": []any{expression}, "from_table": map[string]any{"type": "EMPTY"},
		"cte_map": map[string]any{"map": []any{}}, "aggregate_handling": "STANDARD_HANDLING",
	}
	parsed, err := json.Marshal(map[string]any{"error": false, "statements": []any{map[string]any{"node": selectNode}}})
	if err != nil {
		return micros, err
	}
	var text string
	if err := conn.QueryRowContext(ctx, "SELECT json_deserialize_sql(?::VARCHAR::JSON)", string(parsed)).Scan(&text); err != nil {
		return micros, err
	}
	err = conn.QueryRowContext(ctx, "SELECT epoch_us(TRY_CAST(bound AS TIMESTAMP)) FROM query("+Literal(text)+") AS bounds (bound)").Scan(&micros)
	return micros, err
}
