package access

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// certificate follows a pair of PEM files.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mutex     sync.Mutex
	looked    time.Time
	cert, key []byte // as they were last read, good or not
	current   *tls.Certificate
}

// TLS serves the certificate that two files have. It reads them again at a handshake, at most
// once a second, and keeps the last good pair while they do not match.
func TLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	if err := c.read(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get}, nil
}

func (c *certificate) read() error {
	cert, errCert := os.ReadFile(c.certFile)
	key, errKey := os.ReadFile(c.keyFile)
	if c.looked = time.Now(); c.current != nil && bytes.Equal(cert, c.cert) && bytes.Equal(key, c.key) {
		return nil
	}
	c.cert, c.key = cert, key
	if err := errors.Join(errCert, errKey); err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("%s and %s: %w", c.certFile, c.keyFile, err)
	} else if c.current != nil {
		c.log.Info("a new certificate is in use", "file", c.certFile, "expires", pair.Leaf.NotAfter)
	}
	c.current = &pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.looked) >= time.Second {
		if err := c.read(); err != nil {
			c.log.Warn("the certificate's files have changed, and the old one stays in use", "error", err)
		}
	}
	return c.current, nil
}
