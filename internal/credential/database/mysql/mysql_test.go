package mysql

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
	"github.com/postern/postern/internal/secret"
)

const password = "made-up-password"

// A scripted is a peer that has already said all that it will.
type scripted struct {
	net.Conn
	says  io.Reader
	heard bytes.Buffer
}

func says(parts ...[]byte) *scripted {
	return &scripted{says: bytes.NewReader(slices.Concat(parts...))}
}

func (s *scripted) Read(p []byte) (int, error)  { return s.says.Read(p) }
func (s *scripted) Close() error                { return nil }
func (s *scripted) Write(p []byte) (int, error) { return s.heard.Write(p) }

func text(sequence byte, payload string) []byte { return packet(sequence, []byte(payload)) }

const (
	okPacket   = "\x00\x00\x00\x02\x00\x00\x00"
	morePacket = "\x00\x00\x00\x0a\x00\x00\x00"
	eofPacket  = "\xfe\x00\x00\x02\x00"
	nonce      = "12345678901234567890"
)

func aGreeting() greeting {
	return greeting{version: "9.6.0", connectionID: 7, nonce: []byte(nonce), capabilities: ^(capTLS | capMySQL), plugin: nativePassword}
}

func aResponse() response {
	return response{capabilities: ^(capTLS | capMySQL), user: "app", proof: []byte("proof"), database: "shop", plugin: nativePassword, attributes: []byte("\x01a\x01b")}
}

func anAccount() *database.Account {
	return &database.Account{Server: database.Server{TLS: &tls.Config{ServerName: "db.test"}, MayBePlain: true}, Password: secret.NewValue(password), Rejected: func() {}, MayUse: func(name string) error {
		if name != "shop" {
			return &database.Refusal{Reason: audit.WrongDatabase, Message: "not " + name}
		}
		return nil
	}}
}

// logIn runs a log-in in which any proof is good enough.
func logIn(t *testing.T, client, server *scripted, account *database.Account) (succeeded bool) {
	c, _ := LogIn(t.Context(), &database.Session{
		Client: client, ClientTLS: new(tls.Config), Dial: func() (net.Conn, error) { return server, nil }, Report: error.Error,
		Authorize: func(a database.Attempt) (*database.Account, error) { a.Proves("placeholder"); return account, nil },
	})
	return c != nil
}

// The expected values are PyMySQL's.
func TestProofs(t *testing.T) {
	for p, want := range map[plugin]string{
		nativePassword: "779947a393492e16348baca7ef8b97016d49c1c5",
		cachingSHA2:    "11ba940b4570c65bff53b8b1d3d0bc1326d40324caa91b4b0d2884ed7f21e342",
	} {
		if got := hex.EncodeToString(p.proof([]byte(nonce), password)); got != want {
			t.Errorf("%s gives %s, want %s", p, got, want)
		}
	}
}

func TestBothSidesAgreeOnCapabilities(t *testing.T) {
	client, server := says(packet(1, aResponse().payload())), says(packet(0, aGreeting().payload()), text(2, okPacket))
	if !logIn(t, client, server, anAccount()) {
		t.Fatalf("the client heard %q", &client.heard)
	}
	payload, _ := (&handshake{Conn: says(client.heard.Bytes())}).read()
	g, _ := parseGreeting(payload)
	if g.capabilities != carried&^capMySQL|capTLS || g.connectionID != 7 || string(g.nonce) == nonce {
		t.Errorf("the client was greeted with %+v", g)
	}
	want := aResponse()
	want.capabilities, want.proof = carried&^capMySQL, nativePassword.proof([]byte(nonce), password)
	if got, _ := parseResponse(server.heard.Bytes()[headerSize:], ^capabilities(0)); !reflect.DeepEqual(got, want) {
		t.Errorf("the server got %+v, want %+v", got, want)
	}
}

func TestAServerThatMustNotHaveThePassword(t *testing.T) {
	for name, tt := range map[string]struct {
		needsTLS bool
		says     []byte
		want     string
	}{
		"no TLS":          {true, text(2, okPacket), "does not offer TLS"},
		"clear text":      {false, text(2, "\xfemysql_clear_password\x00"), "in clear text"},
		"an old plugin":   {false, text(2, "\xfe"), "which postern lacks"},
		"ed25519":         {false, text(2, "\xfeclient_ed25519\x00"+nonce), `"client_ed25519"`},
		"a second factor": {false, text(2, "\x02authentication_fido\x00"), "malformed"},
		"no RSA key":      {false, append(text(2, "\xfesha256_password\x00"+nonce), text(4, "\x01")...), "nor an RSA key"},
		"too large":       {false, packet(2, make([]byte, maxLoginPacket+1)), "larger than 80 KiB"},
	} {
		client, server, account := says(packet(1, aResponse().payload())), says(packet(0, aGreeting().payload()), tt.says), anAccount()
		account.MayBePlain = !tt.needsTLS
		if logIn(t, client, server, account) || !strings.Contains(client.heard.String(), tt.want) || strings.Contains(server.heard.String(), password) {
			t.Errorf("%s: the client heard %q, and the server %q", name, &client.heard, &server.heard)
		}
	}
}

func TestTheWholePasswordGoesOverTLS(t *testing.T) {
	for _, request := range []string{"\xfemysql_clear_password\x00", "\xfesha256_password\x00" + nonce, "\x01\x04"} {
		server := says(text(1, request), text(3, okPacket))
		a := authenticator{password: password, overTLS: true, plugin: cachingSHA2, nonce: []byte(nonce)}
		if _, err := a.logIn(&handshake{Conn: server}, aResponse()); err != nil || !bytes.HasSuffix(server.heard.Bytes(), text(2, password+"\x00")) {
			t.Errorf("after %q: %v, and the server heard %q", request, err, &server.heard)
		}
	}
}

func TestAServerThatHasThePasswordIsNotQuoted(t *testing.T) {
	refusal := "\xff\x2e\x0c#HY000no to " + password
	client := says(packet(1, aResponse().payload()))
	logIn(t, client, says(packet(0, aGreeting().payload()), text(2, "\xfesha256_password\x00"+nonce), text(4, refusal)), anAccount())
	if heard := client.heard.String(); strings.Contains(heard, password) || !strings.Contains(heard, "error 3118") {
		t.Errorf("the client heard %q", heard)
	}
}

// converse lets a client send everything at once, to a server that answers each write with its next reply. It returns
// the server's writes, and all that the client has heard.
func converse(agreed capabilities, sent []byte, replies ...[]byte) (writes []string, heard string) {
	client := says(sent)
	c := newConversation(&database.Session{Report: error.Error}, anAccount(), client, agreed)
	fromServer, toProxy := io.Pipe()
	server := writerFunc(func(p []byte) {
		writes = append(writes, string(p))
		if len(replies) == 0 {
			toProxy.Close()
			return
		}
		_, _ = toProxy.Write(replies[0])
		replies = replies[1:]
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = database.Copy(client, database.NewFilter(&scripted{says: fromServer}, c.replies))
		fromServer.Close()
	}()
	_, _ = database.Copy(server, database.NewFilter(client, c.commands))
	toProxy.Close()
	<-done
	return writes, client.heard.String()
}

type writerConn struct {
	net.Conn
	write func([]byte)
}

func writerFunc(write func([]byte)) net.Conn { return writerConn{write: write} }

func (w writerConn) Write(p []byte) (int, error) { w.write(p); return len(p), nil }

func numbered(from byte, payloads ...string) (all []byte) {
	for i, payload := range payloads {
		all = append(all, text(from+byte(i), payload)...)
	}
	return all
}

func TestARefusalKeepsItsPlaceAfterEachShapeOfReply(t *testing.T) {
	const column, okAsEOF = "\x03def", "\xfe\x00\x00\x02\x00\x00\x00"
	const withCursor, withoutCursor, hasCursor = "\x17\x01\x00\x00\x00\x01", "\x17\x01\x00\x00\x00\x08", "\xfe\x00\x00\x42\x00"
	for name, tt := range map[string]struct {
		agreed  capabilities
		command string
		reply   []string
	}{
		"an error":                     {0, "\x03", []string{"\xff\x28\x04"}},
		"rows that look like others":   {0, "\x03", []string{"\x01", column, eofPacket, "\xfb", "\x00", eofPacket}},
		"an error among rows":          {0, "\x03", []string{"\x01", column, eofPacket, "\x01a", "\xff\x25\x05"}},
		"several results":              {capDeprecateEOF, "\x03", []string{morePacket, "\x01", column, "\xfe" + morePacket[1:], okPacket}},
		"a statement":                  {0, "\x16", []string{"\x00\x01\x00\x00\x00\x01\x00\x02\x00", column, column, eofPacket, column, eofPacket}},
		"a statement without EOF":      {capDeprecateEOF, "\x16", []string{"\x00\x01\x00\x00\x00\x01\x00\x02\x00", column, column, column}},
		"a cursor":                     {0, withCursor, []string{"\x01", column, hasCursor}},
		"a procedure's own cursor":     {0, withCursor, []string{"\x01", column, "\xfe\x00\x00\x4a\x00", "\x00\x00", "\xfe\x00\x00\x4a\x00", okPacket}},
		"a function's, in a query":     {0, "\x03", []string{"\x01", column, hasCursor, "\x017", hasCursor}},
		"a function's, in a statement": {0, withoutCursor, []string{"\x01", column, hasCursor, "\x00\x00", hasCursor}},
		"a cursor without EOF":         {capDeprecateEOF, withCursor, []string{"\x01", column, "\xfe\x00\x00\x42\x00\x00\x00"}},
		"the rows of a cursor":         {capDeprecateEOF, "\x1c", []string{"\x00\x00", okAsEOF}},
		"the statistics' single line":  {0, "\x09", []string{"Uptime: 1"}},
	} {
		reply := numbered(1, tt.reply...)
		writes, heard := converse(tt.agreed, slices.Concat(text(0, tt.command), text(0, "\x02payroll"), text(0, "\x0e")), reply, text(1, okPacket))
		want := slices.Concat(reply, text(1, "\xff\x14\x04#42000not payroll"), text(1, okPacket))
		if heard != string(want) || !slices.Equal(writes, []string{string(text(0, tt.command)), string(text(0, "\x0e"))}) {
			t.Errorf("%s: the server heard %q, and the client %q", name, writes, heard)
		}
	}
}

func TestOnlyTheServerCanStartAFile(t *testing.T) {
	query, changeUser := text(0, "\x03"), "\x11root"
	file := numbered(2, append(slices.Repeat([]string{changeUser}, 256), "")...)
	request := text(1, "\xfbname")
	for name, tt := range map[string]struct {
		after, reply, want []byte
	}{
		"a file that was asked for":       {file, request, file},
		"a file that was not":             {file, text(1, okPacket), nil},
		"a command in place of the file":  {text(0, "\x03\x00\x00\x00"+changeUser), request, nil},
		"a reply with the wrong sequence": {text(0, "\x0e"), text(5, okPacket), nil},
	} {
		writes, _ := converse(0, slices.Concat(query, tt.after), tt.reply)
		if got := strings.Join(writes, ""); got != string(query)+string(tt.want) {
			t.Errorf("%s: the server heard %q", name, got)
		}
	}
}

func FuzzLogIn(f *testing.F) {
	client, server := packet(1, aResponse().payload()), packet(0, aGreeting().payload())
	f.Add(client, slices.Concat(server, text(2, okPacket)))
	f.Add(client, slices.Concat(server, text(2, "\xfecaching_sha2_password\x00"+nonce), text(4, "\x01\x04"), text(6, "\x01key")))
	f.Add(client, text(0, "\xff\x10\x04Too many connections"))
	f.Fuzz(func(t *testing.T, fromClient, fromServer []byte) {
		if r, err := parseResponse(fromClient, carried); err == nil && len(r.proof) < 0xfb {
			if again, err := parseResponse(r.payload(), carried); err != nil || !bytes.Equal(again.payload(), r.payload()) {
				t.Errorf("%+v is read back as %+v, %v", r, again, err)
			}
		}
		client, server := says(fromClient), says(fromServer)
		logIn(t, client, server, anAccount())
		if all := client.heard.String() + server.heard.String(); strings.Contains(all, password) {
			t.Errorf("the password was sent in clear text: %q", all)
		}
	})
}

// Whatever the client sends, a server that is waiting for commands must find none that is refused.
func FuzzCommands(f *testing.F) {
	f.Add(slices.Concat(text(0, "\x03SELECT 1"), text(0, "\x11root"), text(0, "\x19\x01\x00\x00\x00"), text(0, "\x02payroll"), text(0, "\x12")))
	f.Fuzz(func(t *testing.T, sent []byte) {
		c := newConversation(&database.Session{Report: error.Error}, anAccount(), says(), 0)
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range c.awaited {
				c.turns <- turn{}
			}
		}()
		server := says()
		_, _ = database.Copy(server, database.NewFilter(says(sent), c.commands))
		close(c.awaited)
		<-done
		for rest := server.heard.Bytes(); len(rest) > headerSize; {
			length, sequence := parseHeader(rest)
			payload := rest[headerSize:min(len(rest), headerSize+length)]
			if sequence != 0 || length == 0 || slices.Contains([]byte{17, 18, 19, 21, 30, 32, 33}, payload[0]) || payload[0] == 2 && string(payload[1:]) != "shop" {
				t.Fatalf("the server heard %q", &server.heard)
			}
			rest = rest[headerSize+len(payload):]
		}
	})
}

func FuzzReplies(f *testing.F) {
	f.Add(uint8(results), false, numbered(1, "\x01", "\x03def", eofPacket, "\xfb", eofPacket))
	f.Add(uint8(results), true, numbered(1, morePacket, "\xfbname", okPacket))
	f.Add(uint8(statement), true, numbered(1, "\x00\x01\x00\x00\x00\x01\x00\x00\x00", "\x03def"))
	f.Fuzz(func(t *testing.T, s uint8, deprecateEOF bool, sent []byte) {
		c := newConversation(nil, nil, nil, 0)
		<-c.turns
		c.deprecateEOF = deprecateEOF
		c.awaited <- awaited{shape: shape(s) % (results + 1)}
		var heard bytes.Buffer
		out := bufio.NewWriter(&heard)
		err := c.replies(bufio.NewReader(bytes.NewReader(sent)), out)
		if _ = out.Flush(); !bytes.HasPrefix(sent, heard.Bytes()) || !errors.Is(err, io.EOF) && !errors.Is(err, errOutOfOrder) {
			t.Errorf("the client heard %q, and then %v", &heard, err)
		}
	})
}
