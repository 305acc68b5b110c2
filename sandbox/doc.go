// Package sandbox runs a command on Linux with no network and with only the files
// that it is granted. It needs no privileges, daemon or helper program.
//
// Create a sandbox with [New], describe its files to [Sandbox.Build], serve the
// listeners that Build returns, and start the command with [Sandbox.Run]:
//
//	box, err := sandbox.New(os.Stdin, os.Stdout, os.Stderr)
//	…
//	defer box.Close()
//	inside, err := box.Build(sandbox.Layout{Write: []string{project}})
//	…
//	go http.Serve(inside.Proxy, handler)
//	status, err := box.Run(sandbox.Command{Args: []string{"make"}, Env: env, Dir: project})
//
// The command and its descendants can connect only to the listeners in [Inside].
// None of them outlives Run, even if the caller is killed. If the kernel lacks
// something that the sandbox needs, the error is a [*StepError] that says what.
//
// # Back ends
//
// [New] uses three kernel features. Namespaces give the command its own view of
// files, processes and the network. Landlock has the kernel check file access a
// second time. Seccomp refuses dangerous system calls. [NewLandlock] is a weaker
// back end for hosts that forbid namespaces, and uses only the last two.
//
// # The init process
//
// The calling process is the sandbox's owner. It starts its own executable again
// as the sandbox's init process, which sets the sandbox up and then starts and
// supervises the command. This package's init function takes that process over
// before main runs, so importing the package is all that a program has to do.
package sandbox
