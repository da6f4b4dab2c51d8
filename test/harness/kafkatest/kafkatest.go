// Package kafkatest starts real Kafka brokers, each a KRaft cluster of one, for tests
// and benchmarks. It needs Java and the jars of pom.xml, and knows nothing of events.
package kafkatest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	jarList = "test/harness/kafkatest/target/classpath"

	// Password is that of every user. By PLAIN, the users are reader and stranger.
	Password = "s3cret"
)

// A broker that may create topics shows that its clients never ask it to.
const settings = `process.roles=broker,controller
node.id=1
log.dirs=%[1]s
listeners=OPEN://%[2]s,SASL://%[3]s,MUTUAL://%[4]s,CONTROLLER://%[5]s
advertised.listeners=OPEN://%[2]s,SASL://%[3]s,MUTUAL://%[4]s
controller.quorum.voters=1@%[5]s
listener.security.protocol.map=OPEN:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=OPEN
controller.listener.names=CONTROLLER
ssl.keystore.type=PEM
ssl.keystore.location=%[6]s
ssl.truststore.type=PEM
ssl.truststore.location=%[7]s
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="%[8]s" user_stranger="%[8]s";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:CN=localhost
auto.create.topics.enable=true
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
log.cleaner.dedupe.buffer.size=2097152
message.max.bytes=4194304
`

// With this file in it, a directory counts as formatted, which spares a run of Kafka's storage tool.
const identity = "version=1\nnode.id=1\ncluster.id=c3VibGV0LWthZmthLXRlcw\n"

// A Server is a running broker that ends with its test. At Addr, anybody may do anything.
type Server struct {
	*proctest.Server

	// SASLAddr asks for TLS and a login, which may do only what Client.Allow has allowed.
	SASLAddr string
	// MutualAddr asks for TLS, with the server's own certificate as the client's.
	MutualAddr        string
	CertFile, KeyFile string
}

// Start starts a broker with no topics.
func Start(t proctest.TB) *Server {
	t.Helper()
	jars, err := os.ReadFile(filepath.Join(binarytest.Root(t), jarList))
	if err != nil {
		t.Fatalf("Kafka is not installed: run `make %s`", jarList)
	}
	s := new(Server)
	s.CertFile, s.KeyFile = redistest.Certificate(t)
	var config string
	s.Server = proctest.Serve(t, proctest.Spec{Ready: "kafka server started", Command: func(addr string) *exec.Cmd {
		if s.Server == nil { // A restart keeps its ports and its data.
			config = s.configure(t, addr)
		}
		return exec.Command("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Djava.io.tmpdir="+filepath.Dir(config),
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
			"-cp", string(jars), "kafka.Kafka", config)
	}})
	return s
}

// configure makes an empty broker's files, and returns the path of its settings.
func (s *Server) configure(t proctest.TB, addr string) string {
	s.SASLAddr, s.MutualAddr = proctest.FreeAddr(t), proctest.FreeAddr(t)
	dir, data := t.TempDir(), t.TempDir()
	config, keystore := filepath.Join(dir, "server.properties"), filepath.Join(dir, "keystore.pem")
	key, err := os.ReadFile(s.KeyFile)
	proctest.Must(t, err)
	cert, err := os.ReadFile(s.CertFile)
	proctest.Must(t, err)
	text := fmt.Appendf(nil, settings, data, addr, s.SASLAddr, s.MutualAddr, proctest.FreeAddr(t), keystore, s.CertFile, Password)
	proctest.Must(t, os.WriteFile(keystore, append(key, cert...), 0o600))
	proctest.Must(t, os.WriteFile(filepath.Join(data, "meta.properties"), []byte(identity), 0o600))
	proctest.Must(t, os.WriteFile(config, text, 0o600))
	return config
}
