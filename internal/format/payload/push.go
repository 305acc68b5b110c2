package payload

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	// The lengths of object ids, in hexadecimal.
	sha1Length, sha256Length = 40, 64
	maxPacket                = 65520
	maxRef                   = 1024
)

var errCommands = errors.New("its list of refs is not as git writes one")

// IsRef reports whether name is a full name that git check-ref-format takes, and has nothing invisible in it.
func IsRef(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > maxRef || !isPrintable(name) || strings.ContainsAny(name, ` ~^:?*[\`) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func isObjectID(s string) bool { return (len(s) == sha1Length || len(s) == sha256Length) && isHex(s) }

// A pushReader reads what comes before the pack, by the grammar in gitprotocol-pack(5).
type pushReader struct {
	*Reading
	from         io.Reader
	body         *Body
	capabilities string
	idLength     int
}

func (q Request) readPush(r *Reading) error {
	if q.Body == nil {
		return errNoBody
	}
	from, err := q.decoded(q.Body.fromStart(maxGit), maxGit)
	if err != nil {
		return err
	}
	r.Operations = []Operation{{Kind: Push}}
	p := pushReader{Reading: r, from: from, body: q.Body}
	if err := p.commands(); err != nil {
		return err
	}
	offered := strings.Fields(p.capabilities)
	if slices.Contains(offered, "report-status") || slices.Contains(offered, "report-status-v2") {
		r.refuser = pushRefuser{r.Refs, slices.Contains(offered, "side-band-64k")}.refuse
	}
	// If a server saw this capability where we don't, it would find a pack instead of options, and fail.
	if slices.Contains(offered, "push-options") {
		if err := p.untilFlush(p.option); err != nil {
			return err
		}
	}
	return p.pack()
}

// packet returns "" for a flush.
func (p *pushReader) packet() (string, error) {
	var head [4]byte
	if _, err := io.ReadFull(p.from, head[:]); err != nil {
		return "", unreadable(err)
	}
	size, err := strconv.ParseUint(string(head[:]), 16, 16)
	switch {
	case err != nil, size > maxPacket, size > 0 && int(size) <= len(head):
		return "", errCommands
	case size == 0:
		return "", nil
	}
	// The refs are parts of these lines, and last as long as the request.
	if err := p.body.take(int(size)); err != nil {
		return "", err
	}
	line := make([]byte, int(size)-len(head))
	if _, err := io.ReadFull(p.from, line); err != nil {
		return "", unreadable(err)
	}
	return string(line), nil
}

func (p *pushReader) untilFlush(read func(line string) error) error {
	for {
		line, err := p.packet()
		if line == "" {
			return err
		}
		if err := read(strings.TrimSuffix(line, "\n")); err != nil {
			return err
		}
	}
}

func (p *pushReader) commands() error {
	signed := false
	return p.untilFlush(func(line string) error {
		if signed {
			return errCommands
		} else if len(p.Refs) > 0 {
			return p.command(line)
		} else if id, ok := strings.CutPrefix(line, "shallow "); ok && isObjectID(id) {
			return nil
		}
		line, p.capabilities, _ = strings.Cut(line, "\x00")
		if signed = line == "push-cert"; signed {
			return p.certificate()
		}
		return p.command(line)
	})
}

func (p *pushReader) command(line string) error {
	words := strings.SplitN(line, " ", 3)
	if p.idLength == 0 {
		p.idLength = len(words[0])
	}
	if len(words) != 3 || slices.ContainsFunc(words[:2], func(id string) bool { return !isObjectID(id) || len(id) != p.idLength }) {
		return errCommands
	}
	if !IsRef(words[2]) {
		return fmt.Errorf("%.100q is not a valid name for a ref", words[2])
	}
	p.Refs = append(p.Refs, Ref{words[2], strings.Trim(words[1], "0") == ""})
	return nil
}

// certificate reads a signed push. git joins its packets and splits them anew,
// so each must be one whole line.
func (p *pushReader) certificate() error {
	const version, header, commands, signature = 0, 1, 2, 3
	for part := version; ; {
		line, err := p.packet()
		if err != nil {
			return err
		}
		line, whole := strings.CutSuffix(line, "\n")
		word, _, _ := strings.Cut(line, " ")
		switch {
		case !whole || strings.ContainsAny(line, "\n\x00"), part == version && line != "certificate version 0.1":
			return errCommands
		case part == version:
			part = header
		case part == header && line == "":
			part = commands
		case part == header:
			if key, ok := strings.CutPrefix(line, "push-option "); ok {
				err = p.option(key)
			} else if !slices.Contains([]string{"pusher", "pushee", "nonce"}, word) {
				err = errCommands
			}
		case part == commands && word == "-----BEGIN" && len(p.Refs) > 0:
			part = signature
		case part == commands:
			err = p.command(line)
		case line == "push-cert-end":
			return nil
		case word == "-----BEGIN" || word != line && isObjectID(strings.ToLower(word)):
			// To git the signature begins at the last such mark, and all before it is commands.
			err = errCommands
		}
		if err != nil {
			return err
		}
	}
}

func (p *pushReader) option(line string) error {
	name, _, _ := strings.Cut(line, "=")
	if !isWord(name, "_-.") || strings.ContainsAny(line, "\n\x00") {
		return errors.New("one of its push options is not NAME or NAME=VALUE")
	}
	return p.add(PushOption, name)
}

// pack checks that nothing but a pack follows, and leaves that unread.
func (p *pushReader) pack() error {
	var mark [4]byte
	switch _, err := io.ReadFull(p.from, mark[:]); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return unreadable(err)
	case string(mark[:]) != "PACK" || len(p.Refs) == 0:
		return errCommands
	}
	return nil
}
