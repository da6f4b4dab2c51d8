package config

import (
	"crypto/tls"
	"strings"
	"unicode"

	"github.com/nats-io/nkeys"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/nats"
)

// A natsConsumer is a consumer that the file names.
type natsConsumer struct{ url, stream, durable string }

func (v value) natsSource() (source.Spec, error) {
	var spec nats.Spec
	err := v.fields(fields{
		"url":         into(&spec.URL, value.natsURL),
		"stream":      into(&spec.Stream, value.natsName),
		"subject":     into(&spec.Subject, value.natsSubject),
		"durable":     into(&spec.Durable, value.natsName),
		"exclusive":   into(&spec.Exclusive, value.boolean),
		"credentials": into(&spec.Credentials, value.natsCredentials),
		"tls": func(v value) error {
			spec.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
			return v.clientTLS(spec.TLS, nil)
		},
	}, "url", "stream")
	if err != nil || spec.Durable == "" {
		return spec, err
	}
	if line, taken := v.claimConsumer(natsConsumer{spec.URL, spec.Stream, spec.Durable}); taken {
		return nil, v.errorf("names the same consumer as line %d, and each would take the other's events; leave `durable` out, or give each its own", line)
	}
	return spec, nil
}

// claimConsumer notes that this source reads as a broker's consumer, or returns the line that already does.
func (v value) claimConsumer(consumer any) (line int, taken bool) {
	if line, taken := v.doc.consumers[consumer]; taken {
		return line, true
	}
	if v.doc.consumers == nil {
		v.doc.consumers = map[any]int{}
	}
	v.doc.consumers[consumer] = v.line
	return 0, false
}

func (v value) natsURL() (string, error) {
	text, err := v.text()
	if err != nil {
		return "", err
	}
	if err := nats.CheckURL(text); err != nil {
		return "", v.errorf("%v", err)
	}
	return text, nil
}

func (v value) natsName() (string, error) {
	name, err := v.text()
	if err == nil && (len(name) > 255 || !isNATSWord(name) || strings.ContainsAny(name, `/\`)) {
		err = v.errorf(`must be a name of at most 255 bytes, with no space and none of . * > / \`)
	}
	return name, err
}

func (v value) natsSubject() (string, error) {
	subject, err := v.single()
	if err != nil {
		return "", err
	}
	words := strings.Split(subject, ".")
	for i, word := range words {
		if wild := word == "*" || word == ">" && i == len(words)-1; !wild && !isNATSWord(word) {
			return "", v.errorf("must be one subject, such as invoice.updated, invoice.* or billing.>")
		}
	}
	return subject, nil
}

func isNATSWord(word string) bool {
	return word != "" && !strings.ContainsAny(word, " .*>") && !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (v value) natsCredentials() ([]byte, error) {
	text, err := v.fileContent()
	if err != nil {
		return nil, err
	}
	// Of a file that is only a seed, the client would send the seed as its JWT.
	token, _ := nkeys.ParseDecoratedJWT(text)
	if _, err := nkeys.ParseDecoratedUserNKey(text); err != nil || strings.Count(token, ".") != 2 || strings.ContainsAny(token, " \n") {
		return nil, v.errorf("the file is not a .creds file, which holds a user's JWT and seed")
	}
	return text, nil
}
