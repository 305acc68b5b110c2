package redis

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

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

func says(text string) *scripted { return &scripted{says: strings.NewReader(text)} }

func (s *scripted) Read(p []byte) (int, error)  { return s.says.Read(p) }
func (s *scripted) Write(p []byte) (int, error) { return s.heard.Write(p) }
func (s *scripted) Close() error                { return nil }

// converse runs a whole connection, and returns the commands that the server has got after its PING, and what the
// client has heard. The placeholder is "ph".
func converse(t *testing.T, databases []string, fromClient, fromServer string) (commands []string, heard string) {
	client, server := says(fromClient), says("-NOAUTH\r\n"+fromServer)
	account := &database.Account{
		Server: database.Server{MayBePlain: true}, Password: secret.NewValue(password), Rejected: func() {}, Databases: databases,
		MayUse: func(name string) error {
			if databases != nil && !slices.Contains(databases, name) {
				return &database.Refusal{Reason: audit.WrongDatabase, Message: "not " + name}
			}
			return nil
		},
	}
	c, s := LogIn(t.Context(), &database.Session{
		Client: client, ClientTLS: new(tls.Config), Dial: func() (net.Conn, error) { return server, nil }, Report: error.Error,
		Authorize: func(a database.Attempt) (*database.Account, error) {
			if !a.Proves("ph") {
				return nil, &database.Refusal{Reason: audit.ForeignKey, Message: "wrong"}
			}
			return account, nil
		},
	})
	if c != nil {
		_, _ = database.Copy(s, c)
		_, _ = database.Copy(c, s)
	}
	all := asServerReads(t, server.heard.String())
	return all[min(1, len(all)):], client.heard.String()
}

// asServerReads returns the whole commands in a stream, with spaces only between their arguments. Like Redis, it skips the
// two bytes after a string without looking at them.
func asServerReads(t *testing.T, stream string) (commands []string) {
	length := func(kind byte) int {
		line, rest, _ := strings.Cut(stream, "\r\n")
		n, err := strconv.Atoi(line[1:])
		if stream = rest; err != nil || line != fmt.Sprintf("%c%d", kind, n) {
			t.Fatalf("the server got the length %q", line)
		}
		return n
	}
	for stream != "" {
		var args []string
		for range length('*') {
			if stream == "" {
				return commands
			}
			size := length('$')
			if size+2 > len(stream) {
				return commands
			}
			args, stream = append(args, strings.ReplaceAll(stream[:size], " ", "_")), stream[size+2:]
		}
		commands = append(commands, strings.Join(args, " "))
	}
	return commands
}

func TestLogIns(t *testing.T) {
	const auth = "AUTH default " + password
	for _, tt := range []struct{ client, server, commands, heard string }{
		{"AUTH ph\n", "+OK\r\n", auth, "+OK\r\n"},
		{"auth app ph\nPING\n", "+OK\r\n+PONG\r\n", "AUTH app " + password + "|PING", "+OK\r\n+PONG\r\n"},
		{"HELLO 3 SETNAME auth AUTH default ph\n", "+OK\r\n%0\r\n", auth + "|HELLO 3 SETNAME auth", "%0\r\n"},
		{"HELLO 3\nCLIENT SETINFO a b\nAUTH ph\n", "+OK\r\n", auth, "-NOAUTH"},
		{"AUTH guess\nAUTH ph\n", "", "", "-WRONGPASS wrong\r\n"},
		{"GET a\n", "", "", "-NOAUTH"},
		{strings.Repeat("PING\n", maxEarlyCommands) + "AUTH ph\n", "", "", "-NOAUTH"},
		{"*2\r\n$4\r\nAUTH\r\n$70000\r\n", "", "", "-ERR postern must read"},
		{strings.Repeat("a", maxHeld+1), "", "", "-ERR postern must read"},
		{"AUTH app ph\n", "-ERR unknown command 'AUTH', with args beginning with: '" + password + "'\r\n", "AUTH app " + password, "-ERR it does not accept"},
		{"AUTH ph\nAUTH default ph\n", "+OK\r\n-ERR unknown command 'postern-logged-in'\r\n", auth + "|postern-logged-in", "+OK\r\n+OK\r\n"},
		// Redis 5 knows no users, and shows AUTH to those who watch.
		{"AUTH ph\nMONITOR\nSLOWLOG GET\nEVAL a 0\n", "-ERR wrong number\r\n+OK\r\n", auth + "|AUTH " + password + "|postern-refused-0|postern-refused-1|postern-refused-2", "+OK\r\n"},
	} {
		commands, heard := converse(t, nil, tt.client, tt.server)
		if strings.Join(commands, "|") != tt.commands || !strings.HasPrefix(heard, tt.heard) || strings.Contains(heard, password) {
			t.Errorf("after %.80q the server got %q, and the client heard %q", tt.client, commands, heard)
		}
	}
}

func TestCommands(t *testing.T) {
	const refused = "postern-refused-0"
	for sent, want := range map[string]string{
		"\r\n*0\r\n  GET   a \r\n":                "GET a",
		`SET "a\x41\n\"" b'c\'\n' ""` + "\n":      "SET aA\n\" bc'\\n ",
		"*2\r\n$3\r\nGET\r\n$7\r\n\r\nSYNC\n\r\n": "GET \r\nSYNC\n",
		"AUTH ph\n":                                     repeatedLogIn,
		"HELLO 3 AUTH default ph\n":                     "HELLO 3",
		"HELLO 3 x AUTH root pw\n":                      "HELLO 3 x",
		"CONFIG GET maxmemory* save\nACL WHOAMI\n":      "CONFIG GET maxmemory* save|ACL WHOAMI",
		"SELECT 0\nCOPY db 1 DB 0\n":                    "SELECT 0|COPY db 1 DB 0",
		"*2\r\n$5\r\nPSYNC\r\n$5\r\nSYNC\n\r\nPING\r\n": refused + "|PING",

		"AUTH\n": refused, "AUTH root ph\n": refused, "HELLO 3 AUTH root pw\n": refused, `HELLO 3 "auth\x00x" root pw` + "\n": refused,
		"ReSeT\n": refused, `"\x53YNC"` + "\n": refused, `"sync\x00x"` + "\n": refused, "REPLICAOF a 1\n": refused,
		"CONFIG GET *pass\n": refused, "CONFIG GET MASTERAUTH\n": refused, `CONFIG GET "requirepass\x00"` + "\n": refused,
		`CONFIG GET require\pass` + "\n": refused, "ACL GETUSER default\n": refused, "DEBUG x\n": refused, "SCRIPT debug yes\n": refused,
		"SELECT 1\n": refused, "SELECT 00\n": refused, `SELECT ""` + "\n": refused, "COPY a b DB 0 DB 1\n": refused,
		"FLUSHALL\n": refused, "EVALSHA a 0\n": refused, "MIGRATE a 1 b 1 1\n": refused, "MONITOR\n": refused,

		// Redis would read on after each of these, and postern does not.
		"*1\r\n$4\r\nPINGxxSYNC\r\n": refused, "*1\rx$4\r\nSYNC\r\n": refused, "*-1\r\nPING\n": refused,
		"*2\r\n$3\r\nGET\r\n$1\r\naxxSYNC\r\n": "", `GET "a"b` + "\nPING\n": refused,
		"*70000\r\n$6\r\nSELECT\r\n" + strings.Repeat("$0\r\n\r\n", 69999): refused,
	} {
		commands, _ := converse(t, []string{"0"}, "AUTH ph\n"+sent, "+OK\r\n")
		if got := strings.Join(commands[1:], "|"); got != want {
			t.Errorf("for %.80q the server got %q, want %q", sent, got, want)
		}
	}
}

func TestAConnectionStartsInAListedDatabase(t *testing.T) {
	if commands, heard := converse(t, []string{"2", "3"}, "AUTH ph\nGET a\n", "+OK\r\n+OK\r\n"); !slices.Equal(commands[1:], []string{"SELECT 2", "GET a"}) {
		t.Errorf("the server got %q, and the client heard %q", commands, heard)
	}
	if commands, heard := converse(t, []string{"2"}, "AUTH ph\nGET a\n", "+OK\r\n-NOPERM\r\n"); len(commands) != 2 || !strings.Contains(heard, "no database 2") {
		t.Errorf("the server got %q, and the client heard %q", commands, heard)
	}
}

func TestOnlyErrorsAreReworded(t *testing.T) {
	const own = "-ERR unknown command 'postern-refused-0'\r\n"
	others := fmt.Sprintf("*2\r\n$%d\r\n%s\r\n+%s%s-ERR postern-refused-1\r\n", len(own), own, strings.Repeat("x", 32<<10-1), own)
	if _, heard := converse(t, []string{"0"}, "AUTH ph\nSELECT 1\n", "+OK\r\n"+others+own); heard != "+OK\r\n"+others+"-NOPERM not 1\r\n" {
		t.Errorf("the client heard %q", strings.ReplaceAll(heard, "x", ""))
	}
}

// Whatever the client sends, the server must find no command that is refused.
func FuzzCommands(f *testing.F) {
	f.Add("AUTH ph\n*2\r\n$6\r\nSELECT\r\n$1\r\n1\r\nset 'a' \"\\x41\"\nSYNC\nHELLO 3 AUTH default ph\n")
	f.Add("PING\nHELLO 3 AUTH default ph SETNAME a\nCONFIG GET *\nAUTH a b\n")
	f.Fuzz(func(t *testing.T, sent string) {
		commands, heard := converse(t, []string{"0"}, sent, "+OK\r\n")
		for _, c := range commands[min(1, len(commands)):] {
			if lower := strings.ToLower(c); strings.HasPrefix(lower, "auth ") || slices.Contains([]string{"sync", "reset", "select 1", "config get *"}, lower) {
				t.Errorf("the server got %q", c)
			}
		}
		if strings.Contains(heard, password) {
			t.Errorf("the client heard %q", heard)
		}
	})
}

func FuzzReplies(f *testing.F) {
	f.Add("*2\r\n$1\r\na\r\n$-1\r\n-ERR postern-refused-0\r\n=3\r\ntxt\r\n")
	f.Fuzz(func(t *testing.T, sent string) {
		var heard strings.Builder
		out := bufio.NewWriter(&heard)
		err := new(conversation).replies(bufio.NewReaderSize(iotest.OneByteReader(strings.NewReader(sent)), 32), out)
		if _ = out.Flush(); heard.String() != sent {
			t.Errorf("the client heard %q, and then %v", heard.String(), err)
		}
	})
}
