package postgres

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/postern/postern/internal/credential/database"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/test/testca"
)

const password = "made-up-password"

// A script is a peer that says its bytes and then hangs up. Before each read, reply may add to them.
type script struct {
	net.Conn
	says, heard bytes.Buffer
	reply       func(heard string) []byte
}

func scripted(parts ...[]byte) *script {
	s := &script{}
	s.says.Write(bytes.Join(parts, nil))
	return s
}

func (s *script) Write(p []byte) (int, error) { return s.heard.Write(p) }

func (s *script) Read(p []byte) (int, error) {
	if s.says.Len() == 0 && s.reply != nil {
		s.says.Write(s.reply(s.heard.String()))
	}
	return s.says.Read(p)
}

func account() *database.Account {
	return &database.Account{Password: secret.NewValue(password), Rejected: func() {}}
}

func startupBody(pairs ...string) []byte { return []byte(terminated(append(pairs, "")...)) }

func TestSCRAMGivesTheFiguresOfRFC7677(t *testing.T) {
	const nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	keys, salt := new(database.KeyCache), decode("W22ZaJ0SNY7soEsUEjb6gQ==")
	// None of these may be mistaken for the key that is wanted.
	saltedPassword(keys, "pen", salt, 4096)
	saltedPassword(keys, "pencil", salt[1:], 4096)
	saltedPassword(keys, "pencil", salt, 1)
	proof, signature := scramProofs(saltedPassword(keys, "pencil", salt, 4096),
		"n=user,r=rOprNGfwEbeRWgbNEkqO,"+nonce+",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,"+nonce)
	if encode(proof) != "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=" || encode(signature) != "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" {
		t.Errorf("got %s and %s", encode(proof), encode(signature))
	}
}

func TestPasswordsAreNormalizedAsPostgreSQLDoes(t *testing.T) {
	for text, want := range map[string]string{
		"I\u00adX": "IX", "\u2168": "IX", "a\u00a0b": "a b", "\u2168\a": "\u2168\a", "\u2168\xff": "\u2168\xff", "\u00ad": "\u00ad", "\u2168😀": "\u2168😀",
		"\u2168₹": "\u2168₹", "\u2168\u05d0": "\u2168\u05d0", "\u05d0\u00a01": "\u05d0\u00a01", "\u05d0\u00a0\u05d1": "\u05d0 \u05d1",
	} {
		if got := saslPrep(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestStartupMessages(t *testing.T) {
	for pairs, want := range map[string]string{
		"user|me":                             "me/me",
		"user|me|database|":                   "me/me",
		"user|me|DataBase|shop":               "me/shop",
		"user|me|replication|off":             "me/me",
		"user|me|User|admin":                  "twice",
		"user|me|database|a|database|b":       "twice",
		"user|me||x|user|admin":               "only log-ins",
		"user|me|database":                    "only log-ins",
		"user|me|replication|y":               "replication",
		"user|me|replication|1|replication|0": "replication",
		"user|me|options|a|Options|b":         "twice",
	} {
		s, err := parseStartup(version3, startupBody(strings.Split(pairs, "|")...))
		var got string
		if err != nil {
			got = err.Error()
		} else if got = s.forbidden; got == "" {
			got = s.user + "/" + s.database
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", pairs, got, want)
		}
	}
}

func TestRoutesAreFoundAsAnyServiceReadsThem(t *testing.T) {
	for options, want := range map[string]string{
		"-c search_path=project -c app.project=1 -c app.my_cluster=50%": "",
		"-c x=1 --cluster=a":    "--cluster=a",
		"-c cluster=a":          "cluster=a",
		`-cEnd\point=a`:         `-cEnd\point=a`,
		"-c a.b=--cluster=a":    "a.b=--cluster=a",
		"a=b&%72eference=a":     "a=b&%72eference=a",
		"a=%&%72eference=a":     "a=%&%72eference=a",
		"a.project=1&project=a": "a.project=1&project=a",
	} {
		if got := strings.Join(routes(options), " "); got != want {
			t.Errorf("%s: got %q", options, got)
		}
	}
}

func TestTheCredentialsRouteIsSentOnce(t *testing.T) {
	for client, want := range map[string]string{"": "--cluster=a", "-c x=1": "--cluster=a -c x=1", "-c x=1 --cluster=a": "-c x=1 --cluster=a"} {
		var sent pgproto3.StartupMessage
		if err := sent.Decode((&startup{options: client}).encode("--cluster=a")[4:]); err != nil || sent.Parameters["options"] != want {
			t.Errorf("for %q: sent %q, %v", client, sent.Parameters, err)
		}
	}
}

func TestAnOversizedMessageIsRefusedUnread(t *testing.T) {
	filler := bytes.Repeat([]byte{'x'}, maxMessage)
	peer := scripted([]byte(number(maxPacket+1)), filler)
	if _, _, err := (&client{Conn: peer}).greet(nil); !errors.Is(err, errNotPostgres) || peer.says.Len() != len(filler) {
		t.Errorf("from a client: %v, with %d bytes left", err, peer.says.Len())
	}
	peer = scripted([]byte("R"+number(maxMessage+1)), filler)
	if err := authenticate(peer, &startup{}, account(), new(database.KeyCache)); !errors.Is(err, errBadServer) || peer.says.Len() != len(filler) {
		t.Errorf("from a server: %v, with %d bytes left", err, peer.says.Len())
	}
}

func TestAServerThatHasThePasswordIsNotQuoted(t *testing.T) {
	echo := errorResponse("XX000", "you said "+password)
	// The control: before the password is sent, the server's words are passed on.
	if err := authenticate(scripted(echo), &startup{}, account(), new(database.KeyCache)); err == nil || !strings.Contains(err.Error(), "you said") {
		t.Errorf("got %v", err)
	}
	peer := scripted(authentication(authCleartext, ""), message(typeNotice, "M"+password), echo)
	err := authenticate(peer, &startup{}, account(), new(database.KeyCache))
	if !strings.Contains(peer.heard.String(), password) || err == nil || strings.Contains(err.Error(), "you said") || sqlState(err) != "XX000" {
		t.Errorf("got %v", err)
	}
}

func TestAServerMustFinishSCRAM(t *testing.T) {
	for _, c := range []struct {
		iterations string
		last       []byte
		want       string
	}{
		{"1", authentication(authOK, ""), "did not prove"},
		{"1", authentication(authSASLFinal, "v="), "did not prove"},
		{"1", authentication(authCleartext, ""), "did not prove"},
		{"0", nil, "does not answer as"},
		{"1000001", nil, "iterations"},
	} {
		peer := scripted(authentication(authSASL, terminated(scram, "")))
		peer.reply = func(heard string) []byte {
			_, nonce, _ := strings.Cut(heard, "n=,r=")
			return append(authentication(authSASLContinue, "r="+nonce+"x,s=c2FsdA==,i="+c.iterations), c.last...)
		}
		if err := authenticate(peer, &startup{}, account(), new(database.KeyCache)); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(peer.heard.String(), password) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestTheLogInIsBoundToTheServersCertificate(t *testing.T) {
	ca := testca.New()
	pair := ca.Server("db.test").TLS()
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		_ = authenticate(tls.Client(near, &tls.Config{RootCAs: ca.Pool(), ServerName: "db.test"}), &startup{user: "me"}, account(), new(database.KeyCache))
	}()
	defer far.Close()
	secure := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true})
	if _, err := readBody(secure, maxPacket); err != nil {
		t.Fatal(err)
	}
	// The half that faces clients stands in for the server, and believes that it showed another certificate.
	_, err := (&client{secure, ca.Server("db.test").TLS().Leaf}).challenge(&startup{}, nil)
	if err == nil || !strings.Contains(err.Error(), "another TLS connection") {
		t.Errorf("got %v", err)
	}
}

func TestNothingButTheRequestGoesToAServerWithoutTLS(t *testing.T) {
	for _, answer := range []string{"N", "E"} {
		peer := scripted([]byte(answer))
		_, err := connect(&database.Session{Dial: func() (net.Conn, error) { return peer, nil }}, &database.Server{})
		if err == nil || !bytes.Equal(peer.heard.Bytes(), packet(sslRequest, nil)) {
			t.Errorf("after %s: %v, and the server got %q", answer, err, peer.heard.Bytes())
		}
	}
}

// FuzzStartup checks that pgx reads, in what goes to the server, the user and database that were decided on.
func FuzzStartup(f *testing.F) {
	f.Add(startupBody("user", "me", "database", "shop", "options", "-c a=b", "_pq_.x", "1", "replication", "0"))
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := parseStartup(version3, body)
		if err != nil {
			return
		}
		var theirs pgproto3.StartupMessage
		if err := theirs.Decode(s.encode("")[4:]); err != nil {
			t.Fatal(err)
		}
		if p := theirs.Parameters; p["user"] != s.user || p["database"] != s.database || p["replication"] != "" {
			t.Errorf("decided on %+v, but sent %q", s, p)
		}
	})
}

// FuzzClient checks that no fixed bytes prove a placeholder, since the nonce is fresh.
func FuzzClient(f *testing.F) {
	start := packet(version3+2, startupBody("user", "me"))
	f.Add(bytes.Join([][]byte{packet(gssRequest, nil), start, message(typePassword, terminated(scram)+number(11)+"n,,n=,r=abc"), message(typePassword, "c=biws,r=abc,p=")}, nil))
	f.Add(packet(sslRequest, nil))
	f.Add(packet(cancelRequest, []byte("12345678")))
	pair := testca.New().Server("db.test").TLS()
	f.Fuzz(func(t *testing.T, says []byte) {
		reports := 0
		conn, _ := LogIn(t.Context(), &database.Session{
			Client:          scripted(says),
			ClientTLS:       &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil }},
			Authorize:       func(database.Attempt) (*database.Account, error) { t.Error("it got through SCRAM"); return nil, io.EOF },
			AuthorizeCancel: func() (*database.Server, error) { return nil, io.EOF },
			Report:          func(error) string { reports++; return "no" },
		})
		if conn != nil || reports != 1 {
			t.Errorf("got %v and %d reports", conn, reports)
		}
	})
}

func FuzzServer(f *testing.F) {
	f.Add(append(authentication(authCleartext, ""), errorResponse("XX000", password)...))
	f.Add(append(authentication(authMD5, "salt"), authentication(authOK, "")...))
	f.Add(append(authentication(authSASL, terminated(scram, "")), authentication(authSASLContinue, "r=a,s=YQ==,i=1")...))
	f.Fuzz(func(t *testing.T, says []byte) {
		peer := scripted(says)
		err := authenticate(peer, &startup{user: "me"}, account(), new(database.KeyCache))
		if err != nil && strings.Contains(peer.heard.String(), password) && strings.Contains(err.Error(), password) {
			t.Errorf("the password came back in %q", err)
		}
	})
}
