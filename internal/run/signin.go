package run

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

const (
	// signInTime is how long the host's port waits for a callback.
	signInTime = 10 * time.Minute
	// maxSignIns keeps a run from holding a port for good, by asking again and again.
	maxSignIns = 10
	// maxSignInURL is what a pipe takes in one piece.
	maxSignInURL = 4096
)

const signInAdvice = "to sign in for %s, open this in your browser; the host's port %d waits for its answer:\r\n  %s\r"

// signIns lead a browser's callback to the sandbox, one sign-in at a time.
// postern never opens the browser itself: that is the user's say.
type signIns struct {
	*session
	browser *browser // nil if no credential takes callbacks
	work    sync.WaitGroup
}

// prepareSignIns adds to f what makes programs inside hand their sign-in over.
func (s *session) prepareSignIns(f *furnishing) *signIns {
	in := &signIns{session: s}
	home := s.privateHome()
	if home.store == "" || s.Posture == Landlock || !slices.ContainsFunc(s.policy.Credentials(), takesCallbacks) {
		return in
	}
	var err error
	if in.browser, err = newBrowser(home, s.id); err != nil {
		f.notes = append(f.notes, fmt.Sprintf("a sign-in can't call back into the sandbox: %q", err))
		return in
	}
	if _, set := f.env["PATH"]; !set {
		f.env["PATH"] = s.broker.Mask(os.Getenv("PATH"))
	}
	in.browser.addVariables(f.env)
	if slices.Contains(s.policy.Presets(), "gemini") {
		// Gemini CLI wants a display before it tries a browser, and nothing else still heeds this one.
		f.env["MIR_SOCKET"] = "none"
	}
	return in
}

func takesCallbacks(c *policy.Credential) bool { return c.Capture != nil && c.Capture.TakesCallbacks() }

func (in *signIns) serve(inside *sandbox.Inside) {
	if in.browser == nil {
		return
	}
	in.work.Go(func() {
		stop := func() {}
		lines := bufio.NewScanner(in.browser.pipe)
		lines.Buffer(nil, maxSignInURL)
		for n := 0; n < maxSignIns && lines.Scan(); n++ {
			stop()
			stop = in.begin(lines.Text(), inside)
		}
		// With no reader, the stand-in fails as a missing browser does.
		in.browser.retire()
		<-in.browser.closed
		stop()
	})
}

// begin takes the port for a sign-in, if the policy allows it. stop gives it up.
func (in *signIns) begin(url string, inside *sandbox.Inside) (stop func()) {
	e := audit.Event{Kind: audit.Connect, Door: audit.ExposeDoor, Host: "localhost"}
	refuse := func(why string) func() {
		e.Decision, e.Reason, e.Message = audit.Deny, audit.InvalidInput, "no port is opened for a sign-in: "+why
		_, _ = in.record(e) // it is refused either way
		return func() {}
	}
	callback, err := expose.ParseCallback(url)
	if err != nil {
		return refuse(err.Error())
	}
	e.Port = callback.Port
	page, err := policy.ParseRequest(url)
	credentials := in.policy.Credentials()
	i := slices.IndexFunc(credentials, func(c *policy.Credential) bool {
		return err == nil && c.Capture != nil && c.Capture.AllowsCallback(page, callback.Port)
	})
	if i < 0 {
		return refuse("no capture block has its page in authorize_urls and its port in callback_ports")
	}
	e = explain.Citing(e, credentials[i].Rule)
	relay, err := callback.Listen()
	if err != nil {
		return refuse(err.Error())
	}
	e.Decision, e.Reason, e.Message = audit.Allow, audit.Local, "listening on the host for the callback of a sign-in at "+page.Target.Host.String()
	if _, err := in.record(e); err != nil {
		return relay.Close
	}
	ctx, cancel := context.WithTimeout(context.Background(), signInTime)
	var serving sync.WaitGroup
	serving.Go(func() { relay.Serve(ctx, inside.Dial, in.record) })
	// Even with --quiet, and while a program has the screen: it can't wait.
	go advise(fmt.Sprintf(signInAdvice, credentials[i].Rule.ID(), callback.Port, url), false)
	return func() { cancel(); serving.Wait() }
}

// close returns once no port is held.
func (in *signIns) close() {
	if in.browser != nil {
		in.browser.close()
		in.work.Wait()
	}
}
