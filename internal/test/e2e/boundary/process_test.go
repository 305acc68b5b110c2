//go:build linux

package boundary

import (
	"fmt"
	"os"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestExitStatus(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside("exit 7").Exits(7)
		if last := w.Events()[1]; last.Phase != audit.End || *last.Exit != 7 {
			w.Errorf("last record: %+v", last)
		}
		w.Inside("kill -TERM $$").Exits(143)
		w.Postern("run", "no-such-program").Exits(127).Says("command not found")
		w.Write("data", "echo no shebang")
		w.Postern("run", "./data").Exits(126)
		w.Must(os.Chmod(w.Path("data"), 0o755))
		w.Postern("run", "./data").Prints("no shebang")
		w.Write("~/unseen/tool", "")
		w.Must(os.Chmod(w.Path("~/unseen/tool"), 0o755))
		w.Postern("run", w.Path("~/unseen/tool")).Exits(127).Says("add its directory to read")
		w.Postern("run", "echo", "--quiet", "--allow").Prints("--quiet --allow")
		w.Postern("run", "--no-such-flag", "true").Exits(125)
	})
}

func TestStandardStreams(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		run := e2e.Binary() + " run -- "
		w.Outside("echo piped | " + run + "cat | cat").Prints("piped")
		w.Write("~/in", "original")
		w.Outside(run + "sh -c 'cat /dev/stdin >/dev/stdout; echo changed >/dev/stdin' <~/in >~/out; cat ~/in ~/out").Prints("originaloriginal")
		w.Outside(run + "true <~").Exits(125).Says("is a directory")
	})
}

func TestOrphansAreReaped(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside(`pid=$(sh -c 'true & echo $!'); for i in $(seq 3000); do [ -e /proc/$pid ] || exit 0; sleep 0.01; done; exit 1`).Succeeds()
	})
}

func TestTheCommandCannotSignalItsGroupOutside(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const script = `trap 'echo hit' USR1; %s sh -c 'trap "" USR1; kill -USR1 0'; echo done`
		w.Outside(fmt.Sprintf(script, "")).Prints("hit\ndone")
		w.Outside(fmt.Sprintf(script, e2e.Binary()+" run")).Prints("done")
	})
}
