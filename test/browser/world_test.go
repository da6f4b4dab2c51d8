package browser

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	// patience bounds every wait. It is only reached when a test fails.
	patience = 60 * time.Second
	token    = "t0ken/with&odd=é"

	privateConfig = `
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0", token: "` + token + `"}
apps:
  prod.billing:
    password: billing-password
    tenants: {secret: billing-secret, limits: {memory: 1mb, eviction: allkeys-lru}}
    invalidation: {rules: [{event: changed, tenant: "{tenant}", keys: ["invoice:{id}"]}]}
`
)

// A world is a gateway, and a client of it.
type world struct {
	url     string
	gateway *exec.Cmd
	conn    net.Conn
	replies *bufio.Reader
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newWorld(t *testing.T, config string) *world {
	dir := t.TempDir()
	program := filepath.Join(dir, "sublet")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", program, "./cmd/sublet").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	must(t, os.WriteFile(filepath.Join(dir, "sublet.yaml"), []byte(config), 0o600))
	w := &world{gateway: exec.Command(program, "serve", "--log-format", "json")}
	w.gateway.Dir = dir
	log, err := w.gateway.StderrPipe()
	must(t, err)
	must(t, w.gateway.Start())
	t.Cleanup(w.stop)

	addresses := map[string]string{}
	for lines := bufio.NewScanner(log); addresses["listening"] == ""; {
		var record struct{ Msg, Address string }
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &record) != nil {
			t.Fatalf("the gateway did not start: %s", lines.Text())
		}
		addresses[record.Msg] = record.Address
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	w.url = "http://" + addresses["admin listening"] + "/"
	w.conn, err = net.Dial("tcp", addresses["listening"])
	must(t, err)
	w.replies = bufio.NewReader(w.conn)
	must(t, w.do("AUTH", "prod.billing", "billing-password"))
	return w
}

func (w *world) stop() {
	_ = w.gateway.Process.Signal(os.Interrupt)
	_ = w.gateway.Wait()
}

// do runs a command whose reply is a line, or a string without a line break.
func (w *world) do(command ...string) error {
	request := fmt.Sprintf("*%d\r\n", len(command))
	for _, word := range command {
		request += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	if _, err := io.WriteString(w.conn, request); err != nil {
		return err
	}
	line, err := w.replies.ReadString('\n')
	if strings.HasPrefix(line, "$") && !strings.HasPrefix(line, "$-") {
		_, err = w.replies.ReadString('\n')
	}
	return err
}

// keepSending repeats some commands until the gateway stops.
func (w *world) keepSending(commands ...[]string) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		for _, command := range commands {
			if w.do(command...) != nil {
				return
			}
		}
	}
}
