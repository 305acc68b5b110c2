package sshagent

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func madeUpKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

// A fixture is an agent with the key user, for git at named.test.
type fixture struct {
	*Agent
	user, named, other ssh.Signer
	id                 []byte

	mu       sync.Mutex
	events   []audit.Event
	logError error
}

func newFixture(t testing.TB, key any, more string) *fixture {
	f := &fixture{
		user: must(ssh.NewSignerFromKey(key)), named: must(ssh.NewSignerFromKey(madeUpKey(2))), other: must(ssh.NewSignerFromKey(madeUpKey(3))),
		id: bytes.Repeat([]byte{7}, 32),
	}
	path := filepath.Join(t.TempDir(), "policy.hcl")
	text := fmt.Sprintf("credential \"deploy\" {\nhosts = [\"named.test\"]\nssh {\nusers = [\"git\"]\nkey = env(\"KEY\")\nhost_keys = [%q]\n}\n%s\n}",
		strings.TrimSpace(string(ssh.MarshalAuthorizedKey(f.named.PublicKey()))), more)
	pol := must(policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: text}}))
	f.Agent = &Agent{
		Policy: func() *policy.Policy { return pol },
		Places: secret.Places{Environ: []string{"KEY=" + string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))))}},
		Record: func(e audit.Event) (uint64, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, e)
			return 0, f.logError
		},
	}
	return f
}

func (f *fixture) bind(host ssh.Signer, change func(*bindRequest)) []byte {
	b := bindRequest{HostKey: host.PublicKey().Marshal(), Session: f.id, Signature: ssh.Marshal(must(host.Sign(rand.Reader, f.id)))}
	if change != nil {
		change(&b)
	}
	return append(appendString([]byte{msgExtension}, []byte(bindExtension)), ssh.Marshal(b)...)
}

func (f *fixture) auth(change func(*userAuth)) []byte {
	key := f.user.PublicKey()
	u := userAuth{Session: f.id, Type: msgUserAuth, User: "git", Service: "ssh-connection", Method: "publickey", Signed: 1, Algorithm: key.Type(), Key: key.Marshal()}
	if change != nil {
		change(&u)
	}
	return ssh.Marshal(u)
}

func (f *fixture) signing(data []byte, flags agent.SignatureFlags) []byte {
	return ssh.Marshal(signRequest{f.user.PublicKey().Marshal(), data, uint32(flags)})
}

func boundTo(host ssh.Signer) func(*userAuth) {
	return func(u *userAuth) { u.Method, u.Rest = hostBound, appendString(nil, host.PublicKey().Marshal()) }
}

func frame(messages ...[]byte) (stream []byte) {
	for _, m := range messages {
		stream = appendString(stream, m)
	}
	return stream
}

func unframe(stream []byte) (messages [][]byte) {
	for r := bytes.NewReader(stream); ; {
		m, err := readMessage(r)
		if err != nil {
			return messages
		}
		messages = append(messages, m)
	}
}

// talk sends a stream on a new connection, and returns the answers.
func (f *fixture) talk(stream []byte) [][]byte {
	var out bytes.Buffer
	f.events = nil
	f.serveConn(context.Background(), struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(stream), &out})
	return unframe(out.Bytes())
}

// signatureIn returns nil for any other answer.
func signatureIn(answer []byte) *ssh.Signature {
	if answer[0] != msgSignature {
		return nil
	}
	s := new(ssh.Signature)
	must(0, ssh.Unmarshal(answer[5:], s))
	return s
}

// want has the last message end in a signature over data, or else in one refusal for that reason.
func (f *fixture) want(t *testing.T, reason audit.Reason, data []byte, messages ...[]byte) {
	t.Helper()
	answers := f.talk(frame(messages...))
	s := signatureIn(answers[len(messages)-1])
	if len(f.events) != 1 || f.events[0].Kind != audit.SSH || f.events[0].Reason != reason || f.events[0].Blocked() != (reason != audit.ByRule) {
		t.Errorf("want one event for the reason %s, got %+v", reason, f.events)
	}
	if reason != audit.ByRule && s != nil || reason == audit.ByRule && (s == nil || f.user.PublicKey().Verify(data, s) != nil) {
		t.Errorf("with the reason %s, got the signature %v", reason, s)
	}
}

func TestOnlyALoginToTheNamedHostIsSigned(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	named, sound := f.bind(f.named, nil), f.auth(nil)
	forwarding := f.bind(f.named, func(b *bindRequest) { b.Forwarding = true })
	long := bytes.Repeat([]byte{7}, maxSessionID+1)
	type binds = [][]byte
	for name, c := range map[string]struct {
		binds binds
		data  []byte
		want  audit.Reason
	}{
		"publickey":                 {binds{named}, sound, audit.ByRule},
		"host-bound":                {binds{named}, f.auth(boundTo(f.named)), audit.ByRule},
		"another host":              {binds{f.bind(f.other, nil)}, sound, audit.HostKey},
		"another user":              {binds{named}, f.auth(func(u *userAuth) { u.User = "root" }), audit.WrongUser},
		"a user in another case":    {binds{named}, f.auth(func(u *userAuth) { u.User = "Git" }), audit.WrongUser},
		"unbound":                   {nil, f.auth(boundTo(f.named)), audit.Unbound},
		"forwarding":                {binds{forwarding}, sound, audit.Unbound},
		"forwarding, then bound":    {binds{forwarding, named}, sound, audit.Unbound},
		"bound, then forwarding":    {binds{named, forwarding}, sound, audit.Unbound},
		"bound twice":               {binds{f.bind(f.other, nil), named}, sound, audit.Unbound},
		"bound three times":         {binds{named, named, named}, sound, audit.Unbound},
		"a binding cut short":       {binds{named[:len(named)-1]}, sound, audit.Unbound},
		"another host's signature":  {binds{f.bind(f.other, func(b *bindRequest) { b.HostKey = f.named.PublicKey().Marshal() })}, sound, audit.Unbound},
		"another session":           {binds{named}, f.auth(func(u *userAuth) { u.Session = make([]byte, 32) }), audit.Unbound},
		"host-bound to another":     {binds{named}, f.auth(boundTo(f.other)), audit.Unbound},
		"bytes after the host key":  {binds{named}, append(f.auth(boundTo(f.named)), 0), audit.Unbound},
		"bytes after the login":     {binds{named}, append(f.auth(nil), 0), audit.InvalidInput},
		"another service":           {binds{named}, f.auth(func(u *userAuth) { u.Service = "other" }), audit.InvalidInput},
		"another method":            {binds{named}, f.auth(func(u *userAuth) { u.Method = "hostbased" }), audit.InvalidInput},
		"another message":           {binds{named}, f.auth(func(u *userAuth) { u.Type++ }), audit.InvalidInput},
		"a query":                   {binds{named}, f.auth(func(u *userAuth) { u.Signed = 0 }), audit.InvalidInput},
		"another algorithm":         {binds{named}, f.auth(func(u *userAuth) { u.Algorithm = ssh.KeyAlgoRSASHA256 }), audit.InvalidInput},
		"another key in the login":  {binds{named}, f.auth(func(u *userAuth) { u.Key = f.other.PublicKey().Marshal() }), audit.InvalidInput},
		"a signature of ssh-keygen": {binds{named}, append([]byte("SSHSIG"), frame([]byte("git"), nil, []byte("sha512"), make([]byte, 64))...), audit.InvalidInput},
		"no session's id": {binds{f.bind(f.named, func(b *bindRequest) {
			b.Session, b.Signature = long, ssh.Marshal(must(f.named.Sign(rand.Reader, long)))
		})}, f.auth(func(u *userAuth) { u.Session = long }), audit.Unbound},
	} {
		t.Run(name, func(t *testing.T) { f.want(t, c.want, c.data, append(c.binds, f.signing(c.data, 0))...) })
	}
	f.user = f.other
	f.want(t, audit.ForeignKey, nil, named, f.signing(f.auth(nil), 0))
}

func TestAnExpiredCredentialSignsNothing(t *testing.T) {
	f := newFixture(t, madeUpKey(1), `expires = "2001-01-01"`)
	f.want(t, audit.Expired, nil, f.bind(f.named, nil), f.signing(f.auth(nil), 0))
}

func TestRSASignsWithSHA2Only(t *testing.T) {
	f := newFixture(t, must(rsa.GenerateKey(rand.Reader, 2048)), "")
	for _, c := range []struct {
		algorithm string
		flags     agent.SignatureFlags
		want      audit.Reason
	}{
		{ssh.KeyAlgoRSASHA256, agent.SignatureFlagRsaSha256, audit.ByRule},
		{ssh.KeyAlgoRSASHA512, agent.SignatureFlagRsaSha512, audit.ByRule},
		{ssh.KeyAlgoRSASHA512, agent.SignatureFlagRsaSha256, audit.InvalidInput},
		{ssh.KeyAlgoRSASHA512, 0, audit.InvalidInput},
		{ssh.KeyAlgoRSA, 0, audit.InvalidInput},
	} {
		data := f.auth(func(u *userAuth) { u.Algorithm = c.algorithm })
		messages := [][]byte{f.bind(f.named, nil), f.signing(data, c.flags)}
		f.want(t, c.want, data, messages...)
		if s := signatureIn(f.talk(frame(messages...))[1]); s != nil && s.Format != c.algorithm {
			t.Errorf("asked for %s, got %s", c.algorithm, s.Format)
		}
	}
}

func TestNoSignatureWithoutItsRecord(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	f.logError = errors.New("the disk is full")
	if answers := f.talk(frame(f.bind(f.named, nil), f.signing(f.auth(nil), 0))); signatureIn(answers[1]) != nil || f.events[0].Decision != audit.Allow {
		t.Errorf("got %v after %+v", answers, f.events)
	}
}

func TestEveryOtherRequestIsRefused(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	for kind := range 256 {
		if answer := f.talk(frame([]byte{byte(kind)}))[0]; kind != msgList && !bytes.Equal(answer, []byte{msgFailure}) {
			t.Errorf("request %d got %v", kind, answer)
		}
	}
	if answers := f.talk(frame(make([]byte, maxMessage+1), []byte{msgList})); answers != nil || len(f.events) != 1 {
		t.Errorf("an outsize message got %v, and logged %+v", answers, f.events)
	}
	forwarded := f.talk(frame(f.bind(f.named, func(b *bindRequest) { b.Forwarding = true }), []byte{msgList}))
	if want := []byte{msgKeys, 0, 0, 0, 0}; !bytes.Equal(forwarded[1], want) {
		t.Errorf("a forwarded agent listed %v", forwarded[1])
	}
}

func TestAKeyThatCantBeReadIsNotQuoted(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	f.Places.Environ = []string{"KEY=-----BEGIN hunter2-----\nAAAA\n-----END hunter2-----"}
	f.want(t, audit.NoSecret, nil, f.bind(f.named, nil), f.signing(f.auth(nil), 0))
	if message := f.events[0].Message; strings.Contains(message, "hunter2") || !strings.Contains(message, `env("KEY")`) {
		t.Errorf("the message is %q", message)
	}
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	f.Policy = func() *policy.Policy { panic("a fault") }
	if answers := f.talk(frame([]byte{msgList})); answers != nil || len(f.events) != 1 {
		t.Errorf("got %v, and logged %+v", answers, f.events)
	}
}

// pipes is a listener whose Accept is a meeting, so a test knows how many it has taken.
type pipes struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (p pipes) Close() error { close(p.closed); return nil }

func (p pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func TestConnectionsAreBoundedAndEndWithTheRun(t *testing.T) {
	f := newFixture(t, madeUpKey(1), "")
	l := pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { f.Serve(ctx, l) })
	var clients []net.Conn
	for range maxConnections {
		near, far := net.Pipe()
		l.conns <- far
		if clients = append(clients, near); len(must(agent.NewClient(near).List())) != 1 {
			t.Fatal("the agent lists no key")
		}
	}
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		t.Fatal("one connection too many was taken")
	default:
	}
	clients[0].Close()
	l.conns <- far
	must(agent.NewClient(near).List())
	cancel()
	serving.Wait()
	if _, err := near.Write([]byte{0}); err == nil {
		t.Error("a connection outlasted Serve")
	}
}

// FuzzAgent wants each signature to be logged, and to be over one of the two
// logins that the one binding which the seeds can prove allows.
func FuzzAgent(z *testing.F) {
	f := newFixture(z, madeUpKey(1), "")
	logins := [][]byte{f.auth(nil), f.auth(boundTo(f.named))}
	named := f.bind(f.named, nil)
	for _, data := range logins {
		z.Add(frame(named, []byte{msgList}, f.signing(data, 0)))
		z.Add(frame(f.bind(f.other, nil), f.signing(data, 0), named, f.signing(data, 0)))
	}
	z.Fuzz(func(t *testing.T, stream []byte) {
		requests, signed := unframe(stream), 0
		answers := f.talk(stream)
		if len(answers) != len(requests) {
			t.Fatalf("%d answers to %d requests: %+v", len(answers), len(requests), f.events)
		}
		for i, answer := range answers {
			s := signatureIn(answer)
			if s == nil {
				continue
			}
			signed++
			binds := slices.DeleteFunc(slices.Clone(requests[:i]), func(r []byte) bool { _, isBind := cutBind(r); return !isBind })
			if len(binds) != 1 || !bytes.Equal(binds[0], named) ||
				!slices.ContainsFunc(logins, func(data []byte) bool { return f.user.PublicKey().Verify(data, s) == nil }) {
				t.Fatalf("signed %q after %q", requests[i], binds)
			}
		}
		if allowed := slices.DeleteFunc(f.events, func(e audit.Event) bool { return e.Blocked() }); len(allowed) != signed {
			t.Fatalf("%d signatures, and the events %+v", signed, allowed)
		}
	})
}
