package export

import (
	"fmt"
	"io"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

// focusScale has room for a millionth of a GPU for a millisecond.
const focusScale, decimalBytes = 9, 16

// focusRequired are the columns that FOCUS never allows to be null.
var focusRequired = []string{
	"BilledCost", "ContractedCost", "EffectiveCost", "ListCost", "BillingCurrency", "BillingAccountId", "BillingPeriodStart", "BillingPeriodEnd",
	"ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeFrequency", "InvoiceIssuerName", "ProviderName", "PublisherName",
	"ServiceCategory", "ServiceSubcategory", "ServiceName",
}

func focusType(name string) (parquet.Node, func(string) parquet.Value) {
	switch {
	case slices.Contains(focusFigures, name):
		return parquet.Decimal(focusScale, 38, parquet.FixedLenByteArrayType(decimalBytes)), decimalValue
	case slices.Contains(focusColumns, name) && strings.Contains(name, "Period"):
		return parquet.Timestamp(parquet.Millisecond), func(cell string) parquet.Value {
			at, _ := time.Parse(time.RFC3339, cell) // we spelt it
			return parquet.Int64Value(at.UnixMilli())
		}
	}
	return parquet.String(), func(cell string) parquet.Value { return parquet.ByteArrayValue([]byte(cell)) }
}

// decimalValue is big-endian, in two's complement.
func decimalValue(cell string) parquet.Value {
	whole, fraction, _ := strings.Cut(cell, ".")
	scaled, _ := new(big.Int).SetString(whole+(fraction + strings.Repeat("0", focusScale))[:focusScale], 10) // we spelt it
	return parquet.FixedLenByteArrayValue(scaled.Mod(scaled, new(big.Int).Lsh(big.NewInt(1), 8*decimalBytes)).FillBytes(make([]byte, decimalBytes)))
}

// FocusParquet writes the rows of Focus as Parquet, with decimals and timestamps as such.
func FocusParquet(w io.Writer, s *ledger.Statement) error {
	header, rows, err := focusTable(s)
	if err != nil {
		return err
	}
	columns, values := parquet.Group{}, map[string]func(string) parquet.Value{}
	for _, name := range header {
		if columns[name], values[name] = focusType(name); !slices.Contains(focusRequired, name) {
			columns[name] = parquet.Optional(columns[name])
		}
	}
	schema := parquet.NewSchema("focus", columns)
	out := parquet.NewWriter(w, schema, parquet.Compression(&parquet.Snappy))
	for _, cells := range rows {
		var record parquet.Row
		for i, field := range schema.Fields() {
			switch cell := cells[field.Name()]; {
			case cell == "":
				record = append(record, parquet.NullValue().Level(0, 0, i))
			case field.Optional():
				record = append(record, values[field.Name()](cell).Level(0, 1, i))
			default:
				record = append(record, values[field.Name()](cell).Level(0, 0, i))
			}
		}
		if _, err := out.WriteRows([]parquet.Row{record}); err != nil {
			return fmt.Errorf("writing Parquet: %w", err)
		}
	}
	return out.Close()
}
