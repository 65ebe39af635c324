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

// reloadPeriod is the least time between two reads of a certificate's files.
const reloadPeriod = time.Second

// certificateReloader keeps a certificate in step with a pair of PEM files.
type certificateReloader struct {
	certFile, keyFile string
	log               *slog.Logger

	mutex    sync.Mutex
	lastRead time.Time
	// certPEM and keyPEM are the files as they were last read, valid or not, so that a bad pair
	// is reported only once.
	certPEM, keyPEM []byte
	current         *tls.Certificate
}

// TLS returns a configuration that serves the certificate in two PEM files. It reads them again at
// a handshake, at most once a second. While they do not match, as in the middle of a renewal, the
// last good pair stays in use.
func TLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	c := &certificateReloader{certFile: certFile, keyFile: keyFile, log: log}
	if err := c.reload(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get}, nil
}

func (c *certificateReloader) reload() error {
	certPEM, errCert := os.ReadFile(c.certFile)
	keyPEM, errKey := os.ReadFile(c.keyFile)
	c.lastRead = time.Now()
	if c.current != nil && bytes.Equal(certPEM, c.certPEM) && bytes.Equal(keyPEM, c.keyPEM) {
		return nil
	}
	c.certPEM = certPEM
	c.keyPEM = keyPEM
	if err := errors.Join(errCert, errKey); err != nil {
		return err
	}

	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("%s and %s: %w", c.certFile, c.keyFile, err)
	}
	if c.current != nil {
		c.log.Info("a new certificate is in use", "file", c.certFile, "expires", pair.Leaf.NotAfter)
	}
	c.current = &pair
	return nil
}

func (c *certificateReloader) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.lastRead) >= reloadPeriod {
		if err := c.reload(); err != nil {
			c.log.Warn("the certificate's files have changed, and the old one stays in use", "error", err)
		}
	}
	return c.current, nil
}
