package mysql

import (
	"encoding/binary"
	"slices"
)

// capabilities has MySQL's flags in its lower half, and MariaDB's in its upper half.
type capabilities uint64

const (
	capMySQL              capabilities = 1 << 0 // Without this, a packet has MariaDB's flags too.
	capFoundRows          capabilities = 1 << 1
	capLongFlag           capabilities = 1 << 2
	capDatabase           capabilities = 1 << 3
	capNoSchema           capabilities = 1 << 4
	capODBC               capabilities = 1 << 6
	capLocalFiles         capabilities = 1 << 7
	capIgnoreSpace        capabilities = 1 << 8
	capProtocol41         capabilities = 1 << 9
	capInteractive        capabilities = 1 << 10
	capTLS                capabilities = 1 << 11
	capIgnoreSigpipe      capabilities = 1 << 12
	capTransactions       capabilities = 1 << 13
	capReserved           capabilities = 1 << 14
	capSecureConnection   capabilities = 1 << 15
	capMultiStatements    capabilities = 1 << 16
	capMultiResults       capabilities = 1 << 17
	capPreparedResults    capabilities = 1 << 18
	capPlugins            capabilities = 1 << 19
	capAttributes         capabilities = 1 << 20
	capLongAuth           capabilities = 1 << 21
	capExpiredPasswords   capabilities = 1 << 22
	capSessionTrack       capabilities = 1 << 23
	capDeprecateEOF       capabilities = 1 << 24
	capQueryAttributes    capabilities = 1 << 27
	capMariaDBBulk        capabilities = 1 << 34
	capMariaDBColumnTypes capabilities = 1 << 35

	// carried are the capabilities that a client and a server may agree on through postern. The others would change
	// the log-in or the order of packets: compression, several factors, progress reports, results without their
	// columns' definitions, and whatever is added later.
	carried = capMySQL | capFoundRows | capLongFlag | capDatabase | capNoSchema | capODBC | capLocalFiles | capIgnoreSpace |
		capProtocol41 | capInteractive | capIgnoreSigpipe | capTransactions | capReserved | capSecureConnection |
		capMultiStatements | capMultiResults | capPreparedResults | capPlugins | capAttributes | capLongAuth |
		capExpiredPasswords | capSessionTrack | capDeprecateEOF | capQueryAttributes | capMariaDBBulk | capMariaDBColumnTypes
)

func (c capabilities) has(flags capabilities) bool { return c&flags == flags }

// readMariaDB adds MariaDB's flags, from four bytes that MySQL leaves unused.
func (c *capabilities) readMariaDB(f *fields) {
	if flags := f.int(4); !c.has(capMySQL) {
		*c |= capabilities(flags) << 32
	}
}

const (
	protocolVersion = 10
	nonceSize       = 20
)

// A greeting is the packet with which a server opens a connection.
type greeting struct {
	version      string
	connectionID uint32 // A client cancels a query by giving this to KILL QUERY on another connection.
	nonce        []byte
	capabilities capabilities
	collation    byte
	status       uint16
	plugin       plugin
}

func parseGreeting(payload []byte) (g greeting, err error) {
	f := fields{rest: payload}
	if f.int(1) != protocolVersion {
		return g, protocolError("it does not speak MySQL's protocol")
	}
	g.version, g.connectionID, g.nonce = f.text(), uint32(f.int(4)), f.bytes(8)
	f.bytes(1)
	g.capabilities, g.collation, g.status = capabilities(f.int(2)), byte(f.int(1)), uint16(f.int(2))
	g.capabilities |= capabilities(f.int(2)) << 16
	size := f.int(1)
	f.bytes(6)
	g.capabilities.readMariaDB(&f)
	g.nonce = slices.Concat(g.nonce, f.bytes(max(size, nonceSize+1)-8))
	g.plugin = plugin(f.text())
	if f.short || !g.capabilities.has(capProtocol41|capSecureConnection) {
		return g, protocolError("its greeting is not that of MySQL 4.1 or later")
	}
	g.nonce = g.nonce[:nonceSize]
	return g, nil
}

func (g greeting) payload() []byte {
	le := binary.LittleEndian
	b := le.AppendUint32(appendText([]byte{protocolVersion}, g.version), g.connectionID)
	b = appendText(b, string(g.nonce[:8]))
	b = append(le.AppendUint16(b, uint16(g.capabilities)), g.collation)
	b = le.AppendUint16(le.AppendUint16(b, g.status), uint16(g.capabilities>>16))
	b = le.AppendUint32(append(b, nonceSize+1, 0, 0, 0, 0, 0, 0), uint32(g.capabilities>>32))
	return appendText(appendText(b, string(g.nonce[8:])), string(g.plugin))
}

// A response is a client's answer to the greeting.
type response struct {
	capabilities capabilities
	maxPacket    uint32
	collation    byte
	user         string
	proof        []byte
	database     string
	plugin       plugin
	attributes   []byte
	wantsTLS     bool // This is only the first part, and the whole follows over TLS.
}

// tlsRequestSize is the size of the part of a response that a client sends by itself, to ask for TLS.
const tlsRequestSize = 32

// parseResponse reads a response or a request for TLS. The result has only capabilities that were offered.
func parseResponse(payload []byte, offered capabilities) (r response, err error) {
	f := fields{rest: payload}
	r.capabilities, r.maxPacket, r.collation = capabilities(f.int(4)), uint32(f.int(4)), byte(f.int(1))
	f.bytes(19)
	r.capabilities.readMariaDB(&f)
	r.capabilities &= offered
	if f.short || !r.capabilities.has(capProtocol41) {
		return r, protocolError("the client does not speak the protocol of MySQL 4.1 or later")
	}
	if len(payload) == tlsRequestSize && r.capabilities.has(capTLS) {
		r.wantsTLS = true
		return r, nil
	}
	r.user = f.text()
	if r.capabilities.has(capLongAuth) {
		r.proof = f.bytes(f.length())
	} else {
		r.proof = f.bytes(f.int(1))
	}
	if r.capabilities.has(capDatabase) {
		r.database = f.text()
	}
	r.plugin = nativePassword
	if r.capabilities.has(capPlugins) {
		r.plugin = plugin(f.text())
	}
	if r.capabilities.has(capAttributes) && len(f.rest) > 0 {
		r.attributes = f.bytes(f.length())
	}
	if f.short {
		return r, errMalformed
	}
	return r, nil
}

// payload encodes a response whose proof is shorter than 251 bytes, so that either way of counting it gives the same.
func (r response) payload() []byte {
	le := binary.LittleEndian
	b := append(le.AppendUint32(le.AppendUint32(nil, uint32(r.capabilities)), r.maxPacket), r.collation)
	b = le.AppendUint32(append(b, make([]byte, 19)...), uint32(r.capabilities>>32))
	b = appendCounted(appendText(b, r.user), r.proof)
	if r.capabilities.has(capDatabase) {
		b = appendText(b, r.database)
	}
	if r.capabilities.has(capPlugins) {
		b = appendText(b, string(r.plugin))
	}
	if r.capabilities.has(capAttributes) {
		b = appendCounted(b, r.attributes)
	}
	return b
}
