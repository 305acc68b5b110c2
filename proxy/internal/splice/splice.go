// Package splice copies between sockets inside the kernel, with splice(2).
//
// io.Copy does that too, but it holds a pipe of 1 MiB while it waits. That triples the file descriptors of an
// idle tunnel, and 32 tunnels use up the user's allowance of pipe memory, which slows all their other
// programs.
package splice
