package run

import (
	"maps"

	"github.com/postern/postern/sandbox"
)

// A furnishing is what a kind of program needs inside, so that it works with no setting.
type furnishing struct {
	read, hide, protect []string
	files               map[string][]byte
	slow                []sandbox.SlowFile
	env                 map[string]string // the policy's set overrides it
	notes               []string          // for the user, before the command starts
}

// furnish adds to l, and returns the variables and notes that go with it. ca
// is the run's certificate and then the policy's ca_files, as PEM.
func (s *session) furnish(l *sandbox.Layout, ca []byte) (furnishing, error) {
	all := furnishing{env: map[string]string{}}
	wanted := *l
	l.Files = map[string][]byte{}
	for _, find := range []func() (furnishing, error){
		s.toolchains,
		func() (furnishing, error) { return s.git(wanted), nil },
		func() (furnishing, error) { return s.certificates(ca) },
		s.account,
		func() (furnishing, error) { return s.ssh(wanted.Hide) },
		s.systemProxySettings,
		s.agent,
		s.placeholderFiles,
	} {
		f, err := find()
		if err != nil {
			return all, err
		}
		l.Read, l.Hide, l.Protect = append(l.Read, f.read...), append(l.Hide, f.hide...), append(l.Protect, f.protect...)
		maps.Copy(l.Files, f.files)
		l.SlowFiles = append(l.SlowFiles, f.slow...)
		maps.Copy(all.env, f.env)
		all.notes, all.protect = append(all.notes, f.notes...), append(all.protect, f.protect...)
	}
	unlockHome(*l)
	return all, nil
}
