// Package proctest runs throwaway servers as child processes, for tests, benchmarks
// and examples. It knows no particular server.
package proctest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Patience bounds waits that only a broken server makes long.
const Patience = 60 * time.Second

// A Child is a server's process. The zero value has not been started.
type Child struct {
	cmd   *exec.Cmd
	crash os.Signal
	done  chan struct{}
}

// Start runs cmd with its output in a new file, log, in cmd.Dir. It returns once ready
// accepts the text of that file. crash is the signal that Kill sends.
func (c *Child) Start(cmd *exec.Cmd, crash os.Signal, ready func(log []byte) bool) error {
	log, err := os.Create(filepath.Join(cmd.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	done := make(chan struct{})
	c.cmd, c.crash, c.done = cmd, crash, done
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		select {
		case <-done:
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("the server exited: %s", text)
		case <-time.After(5 * time.Millisecond):
		}
		if text, _ := os.ReadFile(log.Name()); ready(text) {
			return nil
		}
	}
	c.Kill()
	return errors.New("the server never became ready")
}

// Kill crashes the server if it runs, and waits until it is gone.
func (c *Child) Kill() {
	if c.cmd != nil {
		_ = c.cmd.Process.Signal(c.crash)
		<-c.done
	}
}

// Retry calls start until it succeeds, or else returns its last error. It is for a
// restart on the same port, which some outgoing connection may hold for a moment.
func Retry(start func() error) (err error) {
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		err = start()
		if err == nil {
			return nil
		}
	}
	return err
}
