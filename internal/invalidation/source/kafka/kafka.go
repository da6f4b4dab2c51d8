// Package kafka takes events from topics that someone else has made. An app's
// workers share their partitions as one consumer group.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sublet/sublet/internal/invalidation/source"
)

// The SASL mechanisms, as Kafka spells them.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

const (
	// timeout bounds each wait for a broker.
	timeout = 3 * time.Second
	// retryFor is short: the worker retries too, and so learns of each outage.
	retryFor   = 2 * time.Second
	retryEvery = 200 * time.Millisecond
)

// Spec names the brokers and the topics.
type Spec struct {
	Brokers []string // some of the cluster's, as HOST:PORT
	Topics  []string
	Group   string // if set, the consumer group's name
	TLS     *tls.Config
	SASL    SASL
}

// SASL is a login, if it has a mechanism.
type SASL struct{ Mechanism, Username, Password string }

// Kind is for source.Spec.
func (Spec) Kind() string { return "kafka" }

// Open is for source.Spec.
func (s Spec) Open(env source.Env) source.Source {
	s.Group = cmp.Or(s.Group, "sublet."+env.App.String())
	c := &cluster{Spec: s, env: env}
	return &topics{consumer: consumer{cluster: c}, gauge: gauge{cluster: c}}
}

// topics is the source. Its halves share nothing that changes, since they run at once.
type topics struct {
	consumer
	gauge
}

func (t *topics) Close() {
	t.leave()
	t.disconnect()
}

// A cluster is how to reach the brokers.
type cluster struct {
	Spec

	env source.Env
}

// newClient never lets a broker create a topic, which takes an option.
func (c *cluster) newClient(more ...kgo.Opt) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.ClientID(c.env.Worker), kgo.DisableClientMetrics(),
		kgo.DialTimeout(timeout), kgo.RequestTimeoutOverhead(2 * timeout),
		kgo.RetryTimeout(retryFor), kgo.RetryBackoffFn(func(int) time.Duration { return retryEvery }),
	}
	if c.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.TLS))
	}
	user, password := c.SASL.Username, c.SASL.Password
	switch c.SASL.Mechanism {
	case Plain:
		options = append(options, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case ScramSHA256:
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case ScramSHA512:
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	}
	return kgo.NewClient(append(options, more...)...)
}

// explain gives the next step for the failures that a setting causes.
func (c *cluster) explain(err error) error {
	var hungUp *kgo.ErrFirstReadEOF
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return errors.New("the Kafka broker refused the login; check the username, password and mechanism under `sasl`")
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("the Kafka broker takes no %s login at this port; check `brokers` and `sasl`", c.SASL.Mechanism)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("this login may not read every Kafka topic of %s; allow it to Read the topics", strings.Join(c.Topics, ", "))
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return fmt.Errorf("this login may not use the Kafka group %s; allow it to Read that group, or set another `group`", c.Group)
	case errors.Is(err, kgo.ErrMaxDecompress):
		return fmt.Errorf("%w; have the producer write batches of under %d MiB, and move the offset of the group %s past this one", err, maxBatchBytes>>20, c.Group)
	case strings.Contains(err.Error(), "tls alert"): // The library has no type for it.
		return errors.New("the Kafka broker expects TLS at this port; add `tls` to this source")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the Kafka cluster at %s did not answer in time: %w", strings.Join(c.Brokers, ", "), err)
	case errors.As(err, &hungUp), errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w (if the broker is up, check that `tls` and `sasl` are what this port expects)", err)
	}
	return err
}
