package cookies

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/textfile"
)

const httpOnlyMark = "#HttpOnly_"

// ReadNetscape parses a cookies.txt, as curl, wget and browser extensions write it. Its errors never quote the file.
func ReadNetscape(raw []byte) ([]Cookie, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, err
	}
	if start := textfile.Trim(text); strings.HasPrefix(start, "[") && !strings.HasPrefix(start, "[::") || strings.HasPrefix(start, "{") {
		return nil, errors.New("it looks like JSON; export the cookies in Netscape's format")
	}
	var all []Cookie
	for i, line := range strings.Split(text, "\n") {
		line, httpOnly := strings.CutPrefix(textfile.Trim(line), httpOnlyMark)
		if line == "" || line[0] == '#' {
			continue
		}
		c, err := readFields(splitFields(line))
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		c.HTTPOnly = httpOnly
		all = append(all, c)
	}
	return all, nil
}

// splitFields splits a line at tabs, or at spaces if pasting has turned the tabs into spaces.
func splitFields(line string) (fields []string) {
	if strings.Contains(line, "\t") {
		for field := range strings.SplitSeq(line, "\t") {
			fields = append(fields, textfile.Trim(field))
		}
		return fields
	}
	for line != "" && len(fields) < 6 {
		field, rest, _ := strings.Cut(line, " ")
		fields, line = append(fields, field), textfile.Trim(rest)
	}
	return append(fields, line)
}

func readFields(fields []string) (c Cookie, err error) {
	// Trimming the line has removed the tabs before an empty value, or before an empty name and value.
	if len(fields) < 5 || len(fields) > 7 {
		return c, errors.New("a cookie has seven fields, parted by tabs: domain, subdomains, path, secure, expiry, name and value")
	}
	fields = append(fields, "", "")
	c.Domain, c.Path, c.Name, c.Value = fields[0], fields[2], fields[5], fields[6]
	if host, _, err := net.SplitHostPort(c.Domain); err == nil {
		c.Domain = host // wget adds the port
	}
	c.Domain = strings.ToLower(strings.TrimPrefix(c.Domain, "."))
	if c.Subdomains, err = strconv.ParseBool(fields[1]); err != nil {
		return c, errors.New("its second field, subdomains, must be TRUE or FALSE")
	}
	if c.Secure, err = strconv.ParseBool(fields[3]); err != nil {
		return c, errors.New("its fourth field, secure, must be TRUE or FALSE")
	}
	if fields[4] != "" {
		seconds, err := strconv.ParseFloat(fields[4], 64)
		if err != nil || math.IsNaN(seconds) {
			return c, errors.New("its fifth field, the expiry, must be seconds since 1970, or 0")
		}
		c.Expires = Expiry(seconds)
	}
	return c, nil
}

// Expiry converts seconds since 1970 to a Cookie's Expires. 0 and -1 mean a session cookie.
func Expiry(seconds float64) time.Time {
	if seconds <= 0 {
		return time.Time{}
	}
	return time.Unix(int64(min(seconds, 1<<36)), 0).UTC()
}
