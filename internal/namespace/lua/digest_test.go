package lua

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
)

func TestADigestIsHexInEitherCase(t *testing.T) {
	for c := range 256 {
		text := bytes.Repeat([]byte{byte(c)}, len(Digest{}))
		_, err := hex.DecodeString(string(text))
		digest, ok := ParseDigest(text)
		if ok != (err == nil) || (ok && string(digest[:]) != strings.ToLower(string(text))) {
			t.Errorf("%q gives %q, %v", text, digest, ok)
		}
	}
}
