//go:build kafka && unix && !race

package invalidation

import (
	"testing"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/kafkatest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// Each worker that starts or is killed causes a rebalance.
func TestKafkaNoFaultLeavesAStaleKey(t *testing.T) {
	survive(newWorld(t, binarytest.Build(t), startKafka))
}

func startKafka(t *testing.T, _ *redistest.Server) broker {
	server := kafkatest.Start(t)
	client := server.Connect(t)
	client.AddTopic("billing", 4)
	return broker{source: "kafka: {brokers: ['" + server.Addr + "'], topics: [billing]}", restart: server.Restart, publish: func(data []string) {
		client.Store("billing", eventType, data...)
	}}
}
