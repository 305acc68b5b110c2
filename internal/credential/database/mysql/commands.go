package mysql

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// A command is the first byte of what a client sends after the log-in.
type command byte

const (
	comSleep            command = 0 // A server takes an empty packet for this, which no client may send.
	comQuit             command = 1
	comInitDB           command = 2
	comQuery            command = 3
	comFieldList        command = 4
	comRefresh          command = 7
	comShutdown         command = 8
	comStatistics       command = 9
	comProcessInfo      command = 10
	comProcessKill      command = 12
	comDebug            command = 13
	comPing             command = 14
	comChangeUser       command = 17
	comBinlogDump       command = 18
	comTableDump        command = 19
	comRegisterReplica  command = 21
	comStmtPrepare      command = 22
	comStmtExecute      command = 23
	comStmtSendLongData command = 24
	comStmtClose        command = 25
	comStmtReset        command = 26
	comSetOption        command = 27
	comStmtFetch        command = 28
	comBinlogDumpGTID   command = 30
	comResetConnection  command = 31
	comClone            command = 32
	comGroupReplication command = 33
	comStmtBulkExecute  command = 250
)

// cursorTypes are the flags with which COM_STMT_EXECUTE asks for a cursor, in the byte after the statement's id.
const cursorTypes = 0x07

// maxDatabaseName is the length of the longest name of a database, in bytes: 64 characters of four each.
const maxDatabaseName = 256

// A conversation is a connection after its log-in.
//
// Only the server's replies tell whether it will take the next packet for a command or for a part of a file, which
// LOAD DATA LOCAL asks for. A server that gets the one in place of the other may lose its place within the packet, and
// read a command from the middle of it. So the two directions take turns, as they do in the server: a command is passed
// on only once the reply to the last one has ended.
type conversation struct {
	session      *database.Session
	account      *database.Account
	client       net.Conn
	deprecateEOF bool

	awaited   chan awaited // the reply to the command that is being passed on
	turns     chan turn    // what the server reads next; closed when the replies end
	uploading atomic.Bool  // set from the server's request for a file until the file's end
}

// A turn lets the client's next command or file through.
type turn struct {
	isFile   bool
	sequence byte // of its first packet
}

func newConversation(s *database.Session, a *database.Account, client net.Conn, agreed capabilities) *conversation {
	c := &conversation{
		session: s, account: a, client: client, deprecateEOF: agreed.has(capDeprecateEOF),
		awaited: make(chan awaited, 1), turns: make(chan turn, 1),
	}
	c.turns <- turn{}
	return c
}

// commands passes on what the client sends.
func (c *conversation) commands(in *bufio.Reader, out *bufio.Writer) error {
	for {
		// This notices a client that leaves while it waits for a reply.
		if _, err := in.Peek(headerSize); err != nil {
			return err
		}
		if err := out.Flush(); err != nil {
			return err
		}
		t, open := <-c.turns
		if !open {
			return io.EOF
		}
		var err error
		if t.isFile {
			err = c.file(in, out, t.sequence)
		} else {
			for again := true; again && err == nil; {
				again, err = c.command(in, out)
			}
		}
		if err == errOutOfOrder { //nolint:errorlint // It is never wrapped.
			c.session.Report(&database.Refusal{Reason: audit.Protocol, Message: err.Error()})
		}
		if err != nil {
			return err
		}
	}
}

// command passes on or refuses one command. It reports whether it is still the client's turn.
func (c *conversation) command(in *bufio.Reader, out *bufio.Writer) (again bool, err error) {
	length, start, err := peekPacket(in, 1+maxDatabaseName)
	if err != nil {
		return false, err
	}
	reply, refusal := c.judge(length, start)
	if refusal != nil {
		next, err := passMessage(io.Discard, in, 0)
		if err == nil {
			_, err = c.client.Write(packet(next, clientError(c.session, refusal).payload()))
		}
		return true, err
	}
	if reply != noReply {
		c.awaited <- awaited{reply, length == fullPacket}
	}
	_, err = passMessage(out, in, 0)
	return reply == noReply, err
}

// judge returns the reply that a command gets from the server, or the reason to refuse it.
func (c *conversation) judge(length int, start []byte) (shape, error) {
	refuse := func(reason audit.Reason, message string) (shape, error) {
		return noReply, &database.Refusal{Reason: reason, Message: message}
	}
	name := comSleep
	if length > 0 {
		name = command(start[0])
	}
	switch name {
	case comStmtExecute:
		if len(start) > 5 && start[5]&cursorTypes != 0 {
			return cursor, nil
		}
		return results, nil
	case comQuery, comStmtBulkExecute, comProcessInfo:
		return results, nil
	case comStmtPrepare:
		return statement, nil
	case comStmtFetch, comFieldList:
		return rows, nil
	case comPing, comStmtReset, comResetConnection, comSetOption, comStatistics, comRefresh, comProcessKill, comDebug, comShutdown:
		return onePacket, nil
	case comQuit:
		return noReply, nil
	case comStmtClose, comStmtSendLongData:
		// A server does reply to one that is cut short.
		if length < 5 || name == comStmtSendLongData && length < 7 {
			return refuse(audit.InvalidInput, errMalformed.Error())
		}
		return noReply, nil
	case comInitDB:
		if length > len(start) {
			return refuse(audit.InvalidInput, "the database's name is too long")
		}
		return onePacket, c.account.MayUse(string(start[1:]))
	case comChangeUser:
		return refuse(audit.WrongUser, "a connection can't change its user; connect again")
	case comBinlogDump, comBinlogDumpGTID, comTableDump, comRegisterReplica, comClone, comGroupReplication:
		return refuse(audit.Protocol, "a credential can't be used for replication")
	case comSleep:
	}
	return refuse(audit.Protocol, fmt.Sprintf("postern does not know MySQL's command %d", name))
}

// file passes on a file for LOAD DATA LOCAL, which an empty message ends.
func (c *conversation) file(in *bufio.Reader, out *bufio.Writer, sequence byte) error {
	for {
		length, _, err := peekPacket(in, 0)
		if err != nil {
			return err
		}
		if length == 0 {
			c.uploading.Store(false)
		}
		if sequence, err = passMessage(out, in, sequence); err != nil || length == 0 {
			return err
		}
	}
}

// peekPacket returns the length of the next packet, and at most limit bytes from the start of its payload. Those are
// valid until in is read again.
func peekPacket(in *bufio.Reader, limit int) (length int, start []byte, err error) {
	if start, err = in.Peek(headerSize); err != nil {
		return 0, nil, err
	}
	length, _ = parseHeader(start)
	if start, err = in.Peek(headerSize + min(length, limit)); err != nil {
		return 0, nil, err
	}
	return length, start[headerSize:], nil
}

// passMessage copies a packet and those that continue it, without holding them. It checks that they are numbered from
// sequence, and returns the number that follows.
func passMessage(out io.Writer, in *bufio.Reader, sequence byte) (next byte, err error) {
	for length := fullPacket; length == fullPacket && err == nil; sequence++ {
		var header []byte
		if header, err = in.Peek(headerSize); err != nil {
			break
		}
		if length, next = parseHeader(header); next != sequence {
			return 0, errOutOfOrder
		}
		err = database.Pass(out, in, headerSize+length)
	}
	return sequence, err
}
