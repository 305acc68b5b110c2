package lend

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// findCertificate returns the files with which one of the user's clients reaches t, and that client's name, which is
// empty if there is none.
func (q *ForgeRequest) findCertificate(ctx context.Context, t policy.Target) (r CertificateRequest, client string) {
	if r = q.registryCertificate(t); r.Certificate != "" {
		return r, "Docker or Podman"
	} else if r = q.gitCertificate(ctx, t); r.Certificate != "" {
		return r, "git"
	} else if r = q.curlCertificate(); r.Certificate != "" {
		return r, "curl"
	}
	return CertificateRequest{}, ""
}

// registryCertificate looks in the host's certs.d, where NAME.cert goes with NAME.key, and a CA ends in .crt.
func (q *ForgeRequest) registryCertificate(t policy.Target) (r CertificateRequest) {
	for _, base := range []string{
		filepath.Join(q.Home, ".docker"), filepath.Join(q.Home, ".config", "docker"), filepath.Join(q.Home, ".config", "containers"), "/etc/docker", "/etc/containers",
	} {
		dir := filepath.Join(base, "certs.d", strings.TrimSuffix(t.String(), ":443"))
		entries, _ := os.ReadDir(dir)
		r = CertificateRequest{}
		for _, e := range entries {
			path := filepath.Join(dir, e.Name())
			if stem, ok := strings.CutSuffix(path, ".cert"); ok && r.Certificate == "" {
				r.Certificate, r.Key = path, stem+".key"
			} else if filepath.Ext(path) == ".crt" {
				r.CA = cmp.Or(r.CA, path)
			}
		}
		if r.Certificate != "" {
			break
		}
	}
	return r
}

// gitCertificate asks only for the user's own settings, because a sandbox may have written a repository's.
func (q *ForgeRequest) gitCertificate(ctx context.Context, t policy.Target) CertificateRequest {
	setting := func(name string) string {
		path, _ := q.output(ctx, "git", "config", "--global", "--includes", "--type=path", "--get-urlmatch", "http."+name, urlOf(t))
		return q.fullPath(path)
	}
	return CertificateRequest{Certificate: setting("sslCert"), Key: setting("sslKey"), CA: setting("sslCAInfo")}
}

// curlCertificate reads ~/.curlrc, whose settings apply to every host.
func (q *ForgeRequest) curlCertificate() CertificateRequest {
	path := filepath.Join(q.Home, ".curlrc")
	raw, err := textfile.Read(path, secret.MaxSize)
	if err != nil || q.Planted(path) {
		return CertificateRequest{}
	}
	text, _ := textfile.Decode(raw)
	settings := map[string]string{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if i := strings.IndexAny(line, " \t=:"); i > 0 {
			settings[strings.TrimPrefix(line[:i], "--")] = strings.Trim(line[i:], " \t=:\"")
		}
	}
	certificate, _, _ := strings.Cut(cmp.Or(settings["cert"], settings["-E"]), ":") // A passphrase may follow.
	return CertificateRequest{Certificate: q.fullPath(certificate), Key: q.fullPath(settings["key"]), CA: q.fullPath(settings["cacert"])}
}

// fullPath returns "" for a relative path, whose meaning depends on where the client is run.
func (q *ForgeRequest) fullPath(path string) string {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(q.Home, rest)
	} else if !filepath.IsAbs(path) {
		return ""
	}
	return path
}
