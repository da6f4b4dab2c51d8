//go:build kafka

package kafka_test

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/sublet/sublet/internal/invalidation/source/kafka"
	"github.com/sublet/sublet/test/harness/kafkatest"
	"github.com/sublet/sublet/test/harness/proctest"
)

// trust returns settings that trust the broker, and the certificate that it asks of clients.
func (r *rig) trust() (*tls.Config, tls.Certificate) {
	pair, err := tls.LoadX509KeyPair(r.server.CertFile, r.server.KeyFile)
	proctest.Must(r, err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{RootCAs: roots}, pair
}

// logins also shows that the permissions in docs/kafka.md are enough.
func logins(r *rig) {
	r.client.Store(r.topic, "", "one")
	r.client.AddScramUser("scram")
	r.spec.Brokers = []string{r.server.SASLAddr}
	r.spec.TLS, _ = r.trust()
	for mechanism, user := range map[string]string{kafka.Plain: "reader", kafka.ScramSHA256: "scram", kafka.ScramSHA512: "scram"} {
		r.spec.Group = r.topic + mechanism
		r.client.Allow(user, r.topic, r.spec.Group)
		r.spec.SASL = kafka.SASL{Mechanism: mechanism, Username: user, Password: kafkatest.Password}
		r.awaitBacklog(1)
		r.expect(r.collect(), "one")
		r.awaitBacklog(0)
	}

	mutual, certificate := r.trust()
	mutual.Certificates = []tls.Certificate{certificate}
	r.spec = kafka.Spec{Brokers: []string{r.server.MutualAddr}, Topics: r.spec.Topics, Group: r.topic, TLS: mutual}
	r.expect(r.collect(), "one")
}

func refusals(r *rig) {
	r.client.Allow("reader", r.topic, "another")
	trusting, _ := r.trust()
	login := func(mechanism, user, password string) kafka.SASL {
		return kafka.SASL{Mechanism: mechanism, Username: user, Password: password}
	}
	reader, secured := login(kafka.Plain, "reader", kafkatest.Password), r.server.SASLAddr
	for _, c := range []struct {
		cause, addr string
		tls         *tls.Config
		sasl        kafka.SASL
	}{
		{"refused the login", secured, trusting, login(kafka.Plain, "reader", kafkatest.Password+"!")},
		{"refused the login", secured, trusting, login(kafka.ScramSHA512, "nobody", kafkatest.Password)},
		{"to Read the topic", secured, trusting, login(kafka.Plain, "stranger", kafkatest.Password)},
		{"may not use the Kafka group " + r.topic, secured, trusting, reader},
		{"unknown authority", secured, &tls.Config{RootCAs: x509.NewCertPool()}, reader},
		{"`sasl`", secured, trusting, kafka.SASL{}},
		{"`tls`", secured, nil, reader},
		{"takes no PLAIN login", r.server.Addr, nil, reader},
		{"`tls`", r.server.Addr, trusting, kafka.SASL{}},
	} {
		r.spec.Brokers, r.spec.TLS, r.spec.SASL = []string{c.addr}, c.tls, c.sasl
		r.expectFailure(c.cause)
	}
}
