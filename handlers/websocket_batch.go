package handlers

import (
	"bufio"
	"net"
	"net/http"
	"sync"
)

// batchConn lets many WebSocket frames leave in one write. The library makes a
// system call for each, which is nearly all that a burst of events costs.
type batchConn struct {
	net.Conn
	// unread is the buffer that the library reads through.
	unread *bufio.Reader
	mu     sync.Mutex    // the reader writes too, when it answers a ping
	buffer *bufio.Writer // set during a batch
}

var batchBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

func (c *batchConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffer != nil {
		return c.buffer.Write(data)
	}
	return c.Conn.Write(data)
}

// hold keeps back what is written, until flush or until the buffer is full.
func (c *batchConn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffer == nil {
		c.buffer = batchBuffers.Get().(*bufio.Writer)
		c.buffer.Reset(c.Conn)
	}
}

func (c *batchConn) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffer == nil {
		return nil
	}
	err := c.buffer.Flush()
	c.buffer.Reset(nil)
	batchBuffers.Put(c.buffer)
	c.buffer = nil
	return err
}

// batchHijacker hands the WebSocket library a batchConn.
type batchHijacker struct{ http.ResponseWriter }

func (w batchHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return &batchConn{Conn: conn, unread: buffers.Reader}, buffers, nil
}
