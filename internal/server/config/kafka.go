package config

import (
	"crypto/tls"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/kafka"
)

// A kafkaConsumer is a group's reading of one topic. The default group goes by the path of its app's settings.
type kafkaConsumer struct{ brokers, topic, group, app string }

func (v value) kafkaSource() (source.Spec, error) {
	var spec kafka.Spec
	err := v.fields(fields{
		"brokers": into(&spec.Brokers, listOf(looksSeveral, checkKafkaBroker)),
		"topics":  into(&spec.Topics, listOf(looksSeveral, checkKafkaName)),
		"group":   into(&spec.Group, value.kafkaGroup),
		"sasl":    into(&spec.SASL, value.kafkaSASL),
		"tls": func(v value) error {
			spec.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
			return v.clientTLS(spec.TLS, nil)
		},
	}, "brokers", "topics")
	if err != nil {
		return nil, err
	}
	if len(spec.Brokers) == 0 || len(spec.Topics) == 0 {
		return nil, v.errorf("needs at least one entry in `brokers`, and one in `topics`")
	}
	slices.Sort(spec.Topics)
	spec.Topics = slices.Compact(spec.Topics)
	return spec, v.claimKafkaTopics(spec)
}

func (v value) claimKafkaTopics(spec kafka.Spec) error {
	consumer := kafkaConsumer{brokers: strings.Join(slices.Sorted(slices.Values(spec.Brokers)), ","), group: spec.Group}
	if spec.Group == "" {
		consumer.app = v.field[:strings.LastIndex(v.field, ".sources")]
	}
	for _, topic := range spec.Topics {
		consumer.topic = topic
		if line, taken := v.claimConsumer(consumer); taken {
			return v.errorf("reads the topic %s in the same group as line %d, and each would take the other's events; give each its own `group`", topic, line)
		}
	}
	return nil
}

func checkKafkaBroker(address string) error {
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" || strings.ContainsAny(host, "/@") {
		return errors.New("must be HOST:PORT, such as kafka.internal:9092, with no scheme; a login goes under `sasl`")
	}
	return nil
}

func checkKafkaName(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`).MatchString(name) {
		return errors.New("must be a name of at most 249 letters, digits, dots, - and _; patterns are not taken")
	}
	return nil
}

func (v value) kafkaGroup() (string, error) {
	name, err := v.text()
	if err != nil {
		return "", err
	}
	if err := checkKafkaName(name); err != nil {
		return "", v.errorf("%v", err)
	}
	return name, nil
}

func (v value) kafkaSASL() (login kafka.SASL, err error) {
	err = v.fields(fields{
		"mechanism": into(&login.Mechanism, value.kafkaMechanism),
		"username":  into(&login.Username, value.text),
		"password":  into(&login.Password, value.text),
	}, "mechanism", "username", "password")
	return login, err
}

func (v value) kafkaMechanism() (string, error) {
	name, err := v.text()
	name = strings.ToUpper(name)
	if err == nil && !slices.Contains([]string{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512}, name) {
		err = v.errorf("must be %s, %s or %s", kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512)
	}
	return name, err
}

type kafkaDescription struct {
	Brokers []string `json:"brokers"`
	Topics  []string `json:"topics"`
	Group   string   `json:"group,omitempty"`
	SASL    string   `json:"sasl,omitempty"` // the mechanism
	tlsDescription
}

func describeKafka(s kafka.Spec) kafkaDescription {
	return kafkaDescription{Brokers: s.Brokers, Topics: s.Topics, Group: s.Group, SASL: s.SASL.Mechanism, tlsDescription: describeTLS(s.TLS)}
}
