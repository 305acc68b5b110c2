//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"net"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// These are HTTP/2's defaults, and the window that the client grants.
const maxFrame, defaultWindow, clientWindow, headerTable = 16 << 10, 65535, 1 << 30, 4096

// A multiplexer keeps several requests under way on one HTTP/2 connection. It works with frames on one
// goroutine, because net/http's client would take as much of the CPU as the proxy that it measures.
type multiplexer struct {
	*loadClient
	framer  *h2.Framer
	fields  []hpack.HeaderField
	block   bytes.Buffer
	encoder *hpack.Encoder

	open                  map[uint32]*stream
	nextID                uint32
	window, initialWindow int // what the server lets the connection send, and each new stream
	unacknowledged        int
}

type stream struct {
	unsent           []byte
	window, received int
}

// multiplex sends requests for as long as more reports true, and waits for their answers.
func (c *loadClient) multiplex(conn net.Conn, in *bufio.Reader, more func() bool) error {
	out := bufio.NewWriterSize(conn, 64<<10) // It keeps an error for Flush, so single writes are not checked.
	m := &multiplexer{loadClient: c, framer: h2.NewFramer(out, in), open: map[uint32]*stream{}, nextID: 1, window: defaultWindow, initialWindow: defaultWindow}
	m.encoder, m.framer.ReadMetaHeaders = hpack.NewEncoder(&m.block), hpack.NewDecoder(headerTable, nil)
	m.fields = append([]hpack.HeaderField{
		{Name: ":method", Value: c.method()}, {Name: ":scheme", Value: "https"}, {Name: ":authority", Value: c.host}, {Name: ":path", Value: c.path},
	}, c.header()...)
	_, _ = out.WriteString(h2.ClientPreface)
	_ = m.framer.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize, Val: clientWindow})
	_ = m.framer.WriteWindowUpdate(0, clientWindow)
	for {
		for len(m.open) < c.streams && more() {
			m.begin()
		}
		if len(m.open) == 0 {
			return nil
		}
		if in.Buffered() == 0 {
			m.sendUploads()
			if err := out.Flush(); err != nil {
				return err
			}
		}
		frame, err := m.framer.ReadFrame()
		if err == nil {
			err = m.handle(frame)
		}
		if err != nil {
			return err
		}
	}
}

func (m *multiplexer) begin() {
	m.block.Reset()
	for _, field := range m.fields {
		_ = m.encoder.WriteField(field)
	}
	_ = m.framer.WriteHeaders(h2.HeadersFrameParam{StreamID: m.nextID, BlockFragment: m.block.Bytes(), EndHeaders: true, EndStream: len(m.upload) == 0})
	m.open[m.nextID] = &stream{unsent: m.upload, window: m.initialWindow}
	m.nextID += 2
}

// sendUploads sends as much as flow control allows.
func (m *multiplexer) sendUploads() {
	for id, s := range m.open {
		for len(s.unsent) > 0 && s.window > 0 && m.window > 0 {
			n := min(len(s.unsent), s.window, m.window, maxFrame)
			_ = m.framer.WriteData(id, n == len(s.unsent), s.unsent[:n])
			s.unsent, s.window, m.window = s.unsent[n:], s.window-n, m.window-n
		}
	}
}

func (m *multiplexer) handle(frame h2.Frame) error {
	s := m.open[frame.Header().StreamID]
	switch f := frame.(type) {
	case *h2.SettingsFrame:
		if size, ok := f.Value(h2.SettingInitialWindowSize); ok {
			for _, s := range m.open {
				s.window += int(size) - m.initialWindow
			}
			m.initialWindow = int(size)
		}
		if !f.IsAck() {
			return m.framer.WriteSettingsAck()
		}
	case *h2.WindowUpdateFrame:
		if f.StreamID == 0 {
			m.window += int(f.Increment)
		} else if s != nil {
			s.window += int(f.Increment)
		}
	case *h2.MetaHeadersFrame:
		if status := f.PseudoValue("status"); status != "200" || f.StreamEnded() {
			return fmt.Errorf("the answer has the status %q, or no body", status)
		}
	case *h2.DataFrame:
		if m.unacknowledged += int(f.Length); m.unacknowledged > clientWindow/2 {
			_ = m.framer.WriteWindowUpdate(0, uint32(m.unacknowledged))
			m.unacknowledged = 0
		}
		if s.received += len(f.Data()); !f.StreamEnded() {
			break
		}
		if s.received != m.size || len(s.unsent) > 0 {
			return fmt.Errorf("the answer has %d of %d bytes, with %d left to send", s.received, m.size, len(s.unsent))
		}
		delete(m.open, f.StreamID)
		m.count.Add(1)
	case *h2.RSTStreamFrame:
		return fmt.Errorf("the server reset a stream with %v", f.ErrCode)
	default:
		return fmt.Errorf("the server sent %v", frame)
	}
	return nil
}
