package server

import (
	"net"
	"sync"
	"time"
)

// stallTime is how long a client may take nothing of an answer before it is dropped.
const stallTime = 2 * time.Minute

// impatientListener keeps a client that stalls or vanishes from holding an answer in memory for ever.
type impatientListener struct{ net.Listener }

func (l impatientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &impatientConn{Conn: conn}, nil
}

type impatientConn struct {
	net.Conn
	mutex sync.Mutex
	asked time.Time // the deadline of writes that a route has set, or zero
}

func (c *impatientConn) Write(p []byte) (written int, err error) {
	const piece = 64 << 10
	for written < len(p) && err == nil {
		c.mutex.Lock()
		deadline := time.Now().Add(stallTime)
		if !c.asked.IsZero() && c.asked.Before(deadline) {
			deadline = c.asked
		}
		_ = c.Conn.SetWriteDeadline(deadline) // the write fails too
		c.mutex.Unlock()
		var n int
		n, err = c.Conn.Write(p[written:min(written+piece, len(p))])
		written += n
	}
	return written, err
}

func (c *impatientConn) SetWriteDeadline(t time.Time) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.asked = t
	return c.Conn.SetWriteDeadline(t)
}

func (c *impatientConn) SetDeadline(t time.Time) error {
	if err := c.SetWriteDeadline(t); err != nil {
		return err
	}
	return c.SetReadDeadline(t)
}

// CloseWrite lets net/http refuse a body without resetting the connection.
func (c *impatientConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
