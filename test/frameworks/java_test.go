//go:build frameworks && java

package frameworks

import "testing"

// startJava runs a class of the Maven project in both copies. A warning in its log is among what it prints.
func (w *world) startJava(class string) pair {
	w.t.Helper()
	place := w.t.TempDir()
	for _, c := range w.copies() {
		c.env = append(c.env, "MEETING_PLACE="+place)
	}
	return w.start("java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp java/target/classes:java/target/dependency/* " + class)
}

func TestJavaSpring(t *testing.T) {
	eachWorldAndCluster(t, func(_ *testing.T, w *world) {
		for _, node := range w.nodes {
			node.Do("CONFIG", "SET", "notify-keyspace-events", "Egx")
		}
		w.startJava("shop.spring.SpringApp").want(
			"LettuceConnectionFactory",
			"cached load 1 by COPY",
			"evicted load 3 by COPY and load 2 by COPY",
			"cleared load 4 by COPY",
			"SessionCreatedEvent COPY",
			"owner COPY",
			"sessions of ann 1",
			"SessionDeletedEvent COPY",
			"SessionCreatedEvent COPY",
			"SessionExpiredEvent COPY",
			"sessions of ann 0",
			"unexpected []",
		)
		w.wantStored(0, "invoices::2")
	})
}

func TestJavaJedis(t *testing.T) {
	eachWorldAndCluster(t, func(_ *testing.T, w *world) {
		w.startJava("shop.JedisApp").want(
			"transaction [1, COPY]",
			"keys [jobs, orders, owner, visits]",
			"popped [jobs, COPY]",
			`script {"visits":"COPY"}`,
			"stream orders {from=COPY}",
			"receivers 1",
			"message news:* news:today COPY",
		)
		w.wantStored(0, "owner")
	})
}

func TestJavaRedisson(t *testing.T) {
	eachWorldAndCluster(t, func(_ *testing.T, w *world) {
		w.startJava("shop.RedissonApp").want(
			"lock true false false",
			"fair true false false",
			"fenced true false false",
			"token 2",
			"read true false false",
			"write true false false",
			"set true true",
			"semaphore true false",
			"limiter true false",
			"map COPY COPY [committer, owner]",
			"multimap [COPY]",
			"deleted 2",
			"[created COPY, created COPY, expired COPY]",
			"cache {lasting=COPY}",
			"local COPY",
			"1 topic COPY",
			"1 sharded COPY",
			"1 reliable COPY",
			"1 news:* news:today COPY",
			"unexpected []",
		)
		w.wantStored(1, "map")
	})
}
