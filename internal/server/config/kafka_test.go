package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/source/kafka"
	"github.com/sublet/sublet/internal/server/config"
)

// loadKafka loads a file with an app for each list of sources.
func loadKafka(t *testing.T, lists ...string) (*config.Config, error) {
	path, text := filepath.Join(t.TempDir(), "sublet.yaml"), []byte("apps:\n")
	for i, list := range lists {
		text = fmt.Appendf(text, "  prod.app%d: {password: s3cret, invalidation: {sources: [%s]}}\n", i, list)
	}
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(path)
}

func kafkaWith(more string) string {
	return "kafka: {brokers: ['a:9092'], topics: [shop], " + more + "}"
}

func TestKafkaSource(t *testing.T) {
	c, err := loadKafka(t, kafkaWith("group: g, tls: {}, sasl: {mechanism: scram-sha-512, username: u, password: p}"), kafkaWith(""), kafkaWith(""))
	if err != nil {
		t.Fatal(err)
	}
	got := c.Apps[0].Invalidation.Sources[0].(kafka.Spec)
	want := kafka.Spec{
		Brokers: []string{"a:9092"}, Topics: []string{"shop"}, Group: "g", TLS: got.TLS,
		SASL: kafka.SASL{Mechanism: kafka.ScramSHA512, Username: "u", Password: "p"},
	}
	if got.TLS == nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
}

func TestKafkaErrorsGiveCauseButNoSecret(t *testing.T) {
	for _, c := range []struct {
		cause string
		apps  []string
	}{
		{"`brokers` is missing", []string{"kafka: {topics: [a]}"}},
		{"at least one", []string{"kafka: {brokers: ['a:1'], topics: []}"}},
		{"HOST:PORT", []string{"kafka: {brokers: [a]}"}},
		{"HOST:PORT", []string{"kafka: {brokers: ['s3cret@a:9092']}"}},
		{"HOST:PORT", []string{"kafka: {brokers: ['SASL_SSL://a:9092']}"}},
		{"patterns are not taken", []string{"kafka: {topics: ['shop.*']}"}},
		{"must be PLAIN", []string{kafkaWith("sasl: {mechanism: s3cret}")}},
		{"`password` is missing", []string{kafkaWith("sasl: {mechanism: plain, username: s3cret}")}},
		{"same group as line 2", []string{kafkaWith("group: g"), kafkaWith("group: g")}},
		{"same group as line 2", []string{kafkaWith("") + ", kafka: {brokers: ['a:9092'], topics: [more, shop]}"}},
	} {
		_, err := loadKafka(t, c.apps...)
		if err == nil || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", c.apps, err, c.cause)
		}
	}
}
