package format

import (
	"encoding/base64"
	"math/big"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/rule"
)

// maxDigits bounds the work on one decimal. It is the most that a numeric column may declare.
const maxDigits = 1000

// A columnType says what a value of Debezium's stands for.
type columnType struct {
	name     string
	scale    int64
	fallback string // the column's default, as JSON
}

// columnTypes reads a change's schema, if it came with one.
func columnTypes(schema gjson.Result) map[string]columnType {
	if !schema.IsObject() {
		return nil
	}
	types := map[string]columnType{}
	schema.Get(`fields.#(field=="after").fields`).ForEach(func(_, column gjson.Result) bool {
		types[column.Get("field").Str] = columnType{
			name: column.Get("name").Str, scale: column.Get("parameters.scale").Int(), fallback: column.Get("default").Raw,
		}
		return true
	})
	return types
}

// spell returns a value as row_to_json would, or "" if it is not what its type says.
func (t columnType) spell(value gjson.Result) string {
	switch {
	case t.name == "org.apache.kafka.connect.data.Decimal" && value.Type == gjson.String:
		return decimal(value.Str, t.scale)
	case t.name == "io.debezium.data.VariableScaleDecimal" && value.IsObject():
		return decimal(value.Get("value").Str, value.Get("scale").Int())
	case (t.name == "io.debezium.time.Date" || t.name == "org.apache.kafka.connect.data.Date") && value.Type == gjson.Number:
		return quote(time.Unix(0, 0).UTC().AddDate(0, 0, int(value.Int())).Format(time.DateOnly))
	case t.name == "io.debezium.data.Json" && rule.IsJSON([]byte(value.Str)):
		return value.Str
	}
	return value.Raw
}

// decimal reads the base64 of a big-endian integer in two's complement, whose last scale digits follow the point.
func decimal(encoded string, scale int64) string {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) == 0 || len(raw) > maxDigits || scale > maxDigits || scale < -maxDigits {
		return ""
	}
	n := new(big.Int).SetBytes(raw)
	if raw[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	power := new(big.Int).Exp(big.NewInt(10), big.NewInt(max(scale, -scale)), nil)
	if scale < 0 {
		return n.Mul(n, power).String()
	}
	return new(big.Rat).SetFrac(n, power).FloatString(int(scale))
}
