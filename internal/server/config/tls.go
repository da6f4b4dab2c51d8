package config

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"strings"

	"github.com/sublet/sublet/internal/redis/client"
)

// serverTLS reads the tls field of the listener at an address. It returns nil if there is none.
func (v value) serverTLS(at Address) (*tls.Config, error) {
	if !v.present() {
		return nil, nil
	}
	if at.Network == "unix" {
		return nil, v.errorf("needs a HOST:PORT in listen, not a Unix socket")
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	var cert, key []byte
	err := v.fields(fields{
		"cert":      into(&cert, value.fileContent),
		"key":       into(&key, value.fileContent),
		"client_ca": into(&c.ClientCAs, value.authorities),
	}, "cert", "key")
	if err != nil {
		return nil, err
	}
	if c.ClientCAs != nil {
		c.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return c, v.addKeyPair(c, cert, key)
}

// backendTLS adds a backend's tls fields to its endpoint.
func (v value) backendTLS(e *client.Endpoint) error {
	err := v.clientTLS(e.TLS, fields{"fingerprint": into(&e.Fingerprints, value.fingerprints)})
	if err == nil && e.Fingerprints != nil && e.TLS.RootCAs != nil {
		return v.errorf("fingerprint takes the place of ca; give only one")
	}
	return err
}

func (v value) fingerprints() (all []client.Fingerprint, err error) {
	several := func(text string) bool { return strings.ContainsAny(text, ",;") }
	err = v.texts(several, func(item value, text string) error {
		fingerprint, err := client.ParseFingerprint(text)
		if err != nil {
			return item.errorf("%v", err)
		}
		all = append(all, fingerprint)
		return nil
	})
	if err == nil && all == nil {
		err = v.errorf("is empty; give one, or leave it out to trust an authority")
	}
	return all, err
}

// clientTLS adds the tls fields of a connection to a server to c. more are those that only some servers have.
func (v value) clientTLS(c *tls.Config, more fields) error {
	var cert, key []byte
	known := fields{
		"ca":          into(&c.RootCAs, value.authorities),
		"cert":        into(&cert, value.fileContent),
		"key":         into(&key, value.fileContent),
		"server_name": into(&c.ServerName, value.text),
	}
	maps.Copy(known, more)
	err := v.fields(known)
	if err != nil || cert == nil && key == nil {
		return err
	}
	if cert == nil || key == nil {
		return v.errorf("cert and key go together; give both or neither")
	}
	return v.addKeyPair(c, cert, key)
}

func (v value) addKeyPair(c *tls.Config, cert, key []byte) error {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return v.errorf("cert and key are not a PEM certificate and its key: %v", err)
	}
	c.Certificates = []tls.Certificate{pair}
	return nil
}

func (v value) authorities() (*x509.CertPool, error) {
	pem, err := v.fileContent()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, v.errorf("the file holds no PEM certificate")
	}
	return pool, nil
}

// fileContent leaves the path out of its errors, because people paste the key
// itself where its path belongs.
func (v value) fileContent() ([]byte, error) {
	path, err := v.filePath()
	if err != nil {
		return nil, err
	}
	content, err := readBounded(path)
	if err != nil {
		return nil, v.errorf("cannot read the file: %v (a relative path starts from %s)", err, v.doc.dir)
	}
	return content, nil
}
