package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

// maxStall is how long a client may take nothing of an answer before it is dropped.
const maxStall = 2 * time.Minute

// Listen binds an address, unless that would open the books to other machines with nothing to ask for a
// token. It speaks TLS unless secure is nil.
func Listen(ctx context.Context, address string, hasTokens func() (bool, error), secure *tls.Config) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	if !resolved.IP.IsLoopback() {
		isGuarded, err := hasTokens()
		if err != nil {
			return nil, err
		}
		if !isGuarded {
			return nil, fmt.Errorf("%s is not a loopback address, so serving it needs a token: "+
				"set GPUTALLY_TOKEN, use --token-file, or see `gputally token create --help`", address)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	if err != nil {
		return nil, err
	}
	if secure != nil {
		return tls.NewListener(stallLimitListener{listener}, secure), nil
	}
	return stallLimitListener{listener}, nil
}

// IsLoopback reports whether only this machine can connect to a listener.
func IsLoopback(listener net.Listener) bool {
	address, isTCP := listener.Addr().(*net.TCPAddr)
	return isTCP && address.IP.IsLoopback()
}

// stallLimitListener keeps a client that stalls or vanishes from holding an answer in memory for ever.
// A WriteTimeout would not do, because a large answer to a slow but steady client may take any time.
type stallLimitListener struct{ net.Listener }

func (l stallLimitListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &stallLimitConn{Conn: conn}, nil
}

type stallLimitConn struct {
	net.Conn
	mutex sync.Mutex
	// routeDeadline is the deadline for writes that a route has set, or zero.
	routeDeadline time.Time
}

// Write sends p in pieces, each with a new deadline.
func (c *stallLimitConn) Write(p []byte) (int, error) {
	const pieceSize = 64 << 10
	written := 0
	for piece := range slices.Chunk(p, pieceSize) {
		c.renewDeadline()
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *stallLimitConn) renewDeadline() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	deadline := time.Now().Add(maxStall)
	if !c.routeDeadline.IsZero() && c.routeDeadline.Before(deadline) {
		deadline = c.routeDeadline
	}
	_ = c.Conn.SetWriteDeadline(deadline) // If this fails, so does the write.
}

func (c *stallLimitConn) SetWriteDeadline(deadline time.Time) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.routeDeadline = deadline
	return c.Conn.SetWriteDeadline(deadline)
}

func (c *stallLimitConn) SetDeadline(deadline time.Time) error {
	if err := c.SetWriteDeadline(deadline); err != nil {
		return err
	}
	return c.SetReadDeadline(deadline)
}

// CloseWrite lets net/http refuse a body without resetting the connection.
func (c *stallLimitConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
