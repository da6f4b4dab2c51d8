package rule

import (
	"encoding/json"

	"github.com/tidwall/gjson"
)

// IsJSON prefers gjson, which is several times as fast, but recurses as deep as the data nests.
func IsJSON(data []byte) bool {
	const shallow = 4 << 10
	if len(data) <= shallow {
		return gjson.ValidBytes(data)
	}
	return json.Valid(data)
}
