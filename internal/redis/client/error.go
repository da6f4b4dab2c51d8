package client

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A ReplyError is an error reply. Its connection is sound.
type ReplyError struct{ Command, Text string }

func (e *ReplyError) Error() string { return e.Command + ": " + e.Text }

func errorOf(command string, reply resp.Value) error {
	if reply.IsError() {
		return &ReplyError{command, reply.Text}
	}
	return nil
}

// ErrorCode returns the first word of the error reply in err, such as LOADING, or "" if there is none.
func ErrorCode(err error) string {
	refusal, ok := errors.AsType[*ReplyError](err)
	if !ok {
		return ""
	}
	code, _, _ := strings.Cut(refusal.Text, " ")
	return code
}

// IsBlocked reports whether err says that the server lacks a command, or forbids it to this login.
func IsBlocked(err error) bool {
	refusal, ok := errors.AsType[*ReplyError](err)
	return ok && IsBlockedReply([]byte("-"+refusal.Text))
}

// IsBlockedReply is IsBlocked for a reply.
func IsBlockedReply(frame []byte) bool {
	return RefusedWith(frame, "NOPERM", "ERR unknown", "ERR Unknown")
}

// RefusedWith reports whether a reply is an error whose text has one of some starts.
func RefusedWith(frame []byte, starts ...string) bool {
	return resp.IsError(frame) && slices.ContainsFunc(starts, func(start string) bool { return bytes.HasPrefix(frame[1:], []byte(start)) })
}
