package config

import (
	"crypto/tls"
	"crypto/x509"
)

func (v value) serverTLS() (*tls.Config, error) {
	var cert, key []byte
	err := v.fields(fields{
		"cert": into(&cert, value.fileContent),
		"key":  into(&key, value.fileContent),
	}, "cert", "key")
	if err != nil {
		return nil, err
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	return c, v.addKeyPair(c, cert, key)
}

// clientTLS adds a backend's tls fields to c.
func (v value) clientTLS(c *tls.Config) error {
	var cert, key []byte
	err := v.fields(fields{
		"ca":          into(&c.RootCAs, value.authorities),
		"cert":        into(&cert, value.fileContent),
		"key":         into(&key, value.fileContent),
		"server_name": into(&c.ServerName, value.text),
	})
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
