package resp

import "strconv"

// Proto is a protocol version, 2 or 3. Its methods write the frames that differ
// between the two.
type Proto uint8

// The protocol versions.
const (
	RESP2 Proto = 2
	RESP3 Proto = 3
)

// BulkOverhead is the most that framing adds to one argument.
const BulkOverhead = 1 + 10 + 2 + 2

// Text is what a frame's content may be given as.
type Text interface{ ~string | ~[]byte }

// AppendHeader appends a type byte and a count.
func AppendHeader(dst []byte, kind byte, n int) []byte {
	switch {
	case n >= 0 && n < 10:
		return append(dst, kind, '0'+byte(n), '\r', '\n')
	case n >= 10 && n < 100:
		return append(dst, kind, '0'+byte(n/10), '0'+byte(n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(dst, kind), int64(n), 10), '\r', '\n')
}

// AppendArray appends the header of an array of n values.
func AppendArray(dst []byte, n int) []byte { return AppendHeader(dst, '*', n) }

// AppendInt appends an integer.
func AppendInt(dst []byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, ':'), n, 10), '\r', '\n')
}

// AppendBulk appends a bulk string.
func AppendBulk[T Text](dst []byte, text T) []byte {
	return append(append(AppendHeader(dst, '$', len(text)), text...), '\r', '\n')
}

// AppendCommand appends an array of bulk strings, which is what a request is.
func AppendCommand[T Text](dst []byte, args ...T) []byte {
	dst = AppendArray(dst, len(args))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// AppendError appends an error whose text starts with its code. Line ends in
// the text become spaces, so it cannot forge a second frame.
func AppendError[T Text](dst []byte, text T) []byte {
	dst = append(dst, '-')
	for i := range len(text) {
		if c := text[i]; c == '\r' || c == '\n' {
			dst = append(dst, ' ')
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, '\r', '\n')
}

// AppendNull appends a null string.
func (p Proto) AppendNull(dst []byte) []byte {
	if p == RESP3 {
		return append(dst, "_\r\n"...)
	}
	return append(dst, "$-1\r\n"...)
}

// AppendMap appends the header of a map of n pairs.
func (p Proto) AppendMap(dst []byte, n int) []byte {
	if p == RESP3 {
		return AppendHeader(dst, '%', n)
	}
	return AppendArray(dst, 2*n)
}

// AppendSet appends the header of a set of n values.
func (p Proto) AppendSet(dst []byte, n int) []byte {
	if p == RESP3 {
		return AppendHeader(dst, '~', n)
	}
	return AppendArray(dst, n)
}

// AppendPush appends the header of a push of n values.
func (p Proto) AppendPush(dst []byte, n int) []byte {
	if p == RESP3 {
		return AppendHeader(dst, '>', n)
	}
	return AppendArray(dst, n)
}

// AppendVerbatim appends text that is meant to be shown as it is.
func (p Proto) AppendVerbatim(dst []byte, text string) []byte {
	if p == RESP3 {
		dst = append(AppendHeader(dst, '=', len(text)+4), "txt:"...)
		return append(append(dst, text...), '\r', '\n')
	}
	return AppendBulk(dst, text)
}

// AppendNullArray appends the null that stands for a list, such as EXEC's when a watched key has changed.
func (p Proto) AppendNullArray(dst []byte) []byte {
	if p == RESP3 {
		return p.AppendNull(dst)
	}
	return append(dst, "*-1\r\n"...)
}
