package redis

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// commands passes on what the client sends.
func (c *conversation) commands(in *bufio.Reader, out *bufio.Writer) error {
	for cmd := (&command{in: in}); ; {
		err := cmd.next()
		if err == nil {
			err = c.judge(cmd)
		}
		_, isBroken := errors.AsType[protocolError](err)
		if _, isRefused := errors.AsType[*database.Refusal](err); isRefused {
			writeCommand(out, c.refusals.standIn(c.session.Report(err)))
			if isBroken {
				return io.EOF
			}
			err = cmd.skip()
		} else if err == nil {
			err = cmd.pass(out)
		}
		if err != nil {
			if _, isBroken := errors.AsType[protocolError](err); isBroken {
				c.session.Report(err)
			}
			return err
		}
	}
}

// judge reads as much of a command as it takes to decide. It returns a *database.Refusal if the command must not reach
// the server, and may rewrite one that does.
func (c *conversation) judge(cmd *command) error {
	name := cmd.word(0)
	switch name {
	case "auth", "hello", "select", "move", "copy", "swapdb", "config":
		if err := cmd.readAll(); err != nil {
			return err
		}
	case "acl", "slowlog", "commandlog", "sentinel", "script":
		if err := cmd.read(2); err != nil {
			return err
		}
	}
	refuse := func(reason audit.Reason, why string) error {
		return &database.Refusal{Reason: reason, Message: strings.ToUpper(name) + " " + why}
	}
	switch {
	case name == "auth" || name == "hello":
		return c.logInAgain(cmd)
	case name == "reset":
		return refuse(audit.Protocol, "would change the connection's user; connect again")
	case slices.Contains([]string{"sync", "psync", "replconf", "replicaof", "slaveof", "failover"}, name):
		return refuse(audit.Protocol, "is for replication, which a credential can't be used for")
	case name == "script" && cmd.word(1) == "debug":
		// The debugger reads the socket by itself, and can start in the middle of a command.
		return refuse(audit.Protocol, "DEBUG would let the server read commands that postern has not seen")
	case name == "config" && cmd.word(1) == "get" && slices.ContainsFunc(cmd.args[2:], matchesPassword):
		return refuse(audit.Leak, "GET could show a password; name the other settings that you need")
	case c.showsPasswords(cmd):
		return refuse(audit.Leak, "could show a password or its hash")
	case c.account.Databases != nil && reachesEveryDatabase(cmd):
		return refuse(audit.WrongDatabase, "can reach any database, and the credential lists some; to allow it, remove databases from the credential")
	}
	for _, number := range namedDatabases(cmd) {
		// The empty name would stand for no database.
		if number == "" {
			return refuse(audit.InvalidInput, "needs the number of a database")
		}
		if err := c.account.MayUse(number); err != nil {
			return err
		}
	}
	return nil
}

// logInAgain lets a client repeat the log-in that it has, as pools do. The connection is already logged in, so the
// password is never sent again, among commands that the client chooses.
func (c *conversation) logInAgain(cmd *command) error {
	isAuth := cmd.word(0) == "auth"
	if again, ok := takeClaim(cmd); again != c.claim && (ok || isAuth) {
		return &database.Refusal{Reason: audit.WrongUser, Message: fmt.Sprintf("a connection of the user %.64q can't change its user or password; connect again", c.claim.user)}
	}
	if isAuth {
		cmd.args = []string{repeatedLogIn}
	}
	return nil
}

// showsPasswords reports whether the reply to a command other than CONFIG GET could hold a password of the server's, or its hash.
func (c *conversation) showsPasswords(cmd *command) bool {
	switch sub := cmd.word(1); cmd.word(0) {
	case "acl":
		return sub == "list" || sub == "getuser"
	case "sentinel":
		return sub == "config"
	case "debug":
		return true
	case "monitor":
		return c.showsAuth
	case "slowlog":
		return c.showsAuth && sub == "get"
	}
	return c.showsAuth && runsScript(cmd)
}

func runsScript(cmd *command) bool {
	return slices.Contains([]string{"eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro"}, cmd.word(0))
}

// matchesPassword reports whether a pattern of CONFIG GET could match a setting that holds a password. A pattern with
// more than * and ? is taken to, since Redis and Go read those differently.
func matchesPassword(pattern string) bool {
	pattern = strings.ToLower(pattern)
	if len(pattern) > 128 || strings.Trim(pattern, "abcdefghijklmnopqrstuvwxyz0123456789-_.*?") != "" {
		return true
	}
	return slices.ContainsFunc([]string{"requirepass", "masterauth", "primaryauth", "tls-key-file-pass", "tls-client-key-file-pass"}, func(name string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// reachesEveryDatabase reports whether a command can read or change a database that postern can't tell from it.
// A script can call SELECT.
func reachesEveryDatabase(cmd *command) bool {
	switch cmd.word(0) {
	case "flushall", "migrate", "monitor", "function":
		return true
	case "slowlog", "commandlog":
		return cmd.word(1) == "get"
	}
	return runsScript(cmd)
}

// namedDatabases returns the arguments that are the numbers of databases.
func namedDatabases(cmd *command) (numbers []string) {
	switch cmd.word(0) {
	case "select", "swapdb":
		return cmd.args[1:]
	case "move":
		return cmd.args[min(2, len(cmd.args)):min(3, len(cmd.args))]
	case "copy":
		for i := 3; i+1 < len(cmd.args); i++ {
			if cmd.word(i) == "db" {
				numbers = append(numbers, cmd.args[i+1])
			}
		}
	}
	return numbers
}
