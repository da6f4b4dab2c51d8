package differential

import (
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestSpoiledTransactionLeavesScriptsAlone(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		const old, fresh = "return 1", "return 2"
		gateway := gatewaytest.Start(t, startServer(t, f).Addr)
		p := &pair{
			judge: newJudge(t, coverage{}), label: "client",
			private: redistest.Dial(t, startServer(t, f).Addr), under: gateway.Login(t, "prod.shop"),
		}
		for _, c := range []call{literal("SCRIPT", "LOAD", fresh), literal("EVAL", fresh, "0"), literal("SCRIPT", "FLUSH")} {
			p.do(literal("SCRIPT", "FLUSH"), literal("SCRIPT", "LOAD", old))
			p.do(literal("WATCH", "k"), literal("INCR", "k"), literal("MULTI"), c, literal("EXEC"))
			p.do(literal("SCRIPT", "EXISTS", digest(old), digest(fresh)))
		}
	})
}
