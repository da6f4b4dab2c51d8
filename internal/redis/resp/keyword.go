package resp

// IsKeyword reports whether Redis would read arg as the lower-case word. Redis
// compares options as C strings, so "STORE\x00x" is STORE; reading it any other
// way would let the key after it go out bare.
func IsKeyword(arg []byte, word string) bool {
	if len(arg) < len(word) || (len(arg) > len(word) && arg[len(word)] != 0) {
		return false
	}
	for i := range len(word) {
		if Lower(arg[i]) != word[i] {
			return false
		}
	}
	return true
}

// Lower lowers an ASCII letter, and leaves any other byte alone.
func Lower(c byte) byte {
	if c-'A' <= 'Z'-'A' {
		return c + 'a' - 'A'
	}
	return c
}
