package gateway_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A move leaves such a record on a target whose clock is behind.
func TestADeleteCancelsALoadThatAnotherClockDated(t *testing.T) {
	const record = "sublet:shield:1:key:prod:auth:invoice:1"
	for _, remove := range []string{"DEL invoice:1", "FLUSHDB"} {
		w := shieldedWorld(t)
		loader := w.login("prod.auth")
		loader.Want("GET invoice:1", "nil")
		for pair := range slices.Chunk(w.direct.Do("HGETALL", record).Texts(), 2) {
			if text, n, isLoad := strings.Cut(pair[1], ":"); isLoad {
				began, _ := strconv.ParseInt(text, 10, 64)
				w.direct.Do("HSET", record, pair[0], fmt.Sprint(began+time.Minute.Microseconds(), ":", n))
			}
		}
		w.login("prod.auth").Do(strings.Fields(remove)...)
		pipeline(t, loader, "SET invoice:1 stale", "+OK", "EXISTS invoice:1", ":0")
		loader.Want("GET invoice:1", "nil")
		pipeline(t, loader, "SET invoice:1 fresh", "+OK", "EXISTS invoice:1", ":1")
	}
}
