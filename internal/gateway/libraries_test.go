package gateway_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

func TestGoRedis(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		ctx := t.Context()
		for _, protocol := range []int{2, 3} {
			client := redis.NewClient(&redis.Options{
				Addr: w.Addr, Username: "prod.billing.acme", Password: w.Password("prod.billing.acme"),
				DB: protocol, Protocol: protocol, ClientName: "test", ReadTimeout: -1,
			})
			defer func() { _ = client.Close() }()
			err := client.Watch(ctx, func(tx *redis.Tx) error {
				_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
				return err
			}, "n")
			if err != nil {
				t.Fatal(err)
			}
			if info, err := client.ClientInfo(ctx).Result(); err != nil || info.Name != "test" || info.DB != protocol {
				t.Fatalf("CLIENT INFO: %+v, %v", info, err)
			}
			sub := client.PSubscribe(ctx, "news.*")
			if _, err := sub.Receive(ctx); err != nil {
				t.Fatal(err)
			}
			client.Publish(ctx, "news.eu", "hello")
			if m, err := sub.ReceiveMessage(ctx); err != nil || m.Pattern != "news.*" || m.Channel != "news.eu" {
				t.Fatalf("got %v, %v", m, err)
			}
			_ = sub.Close()
		}
		w.wantStored("prod:billing@2:t:acme:n", "prod:billing@3:t:acme:n")
	})
}

func TestRueidis(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		client, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{w.Addr}, Username: "prod.auth", Password: "auth-password", DisableCache: true,
		})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		results := client.DoMulti(t.Context(), client.B().Set().Key("k").Value("v").Build(), client.B().Get().Key("k").Build())
		if got, err := results[1].ToString(); got != "v" {
			t.Fatalf("got %q, %v", got, err)
		}
		w.wantStored("prod:auth:k")
	})
}
