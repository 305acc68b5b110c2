// Package shim takes over a process that is started under the name git or rm, and executes
// the real program in its place, once it has made way for it among the sandbox's mounts. It is a
// convenience, not a security boundary.
//
// If a git subcommand may replace or rename files of the work tree, it attaches package tracer.
// Before a directory is deleted, it asks the supervisor to take the mounts below it off.
//
// Import it, and package tracer, for the side effect. Go initialises a package
// as soon as its imports are initialised, so one more import here, even strings,
// would make every git command wait for most of postern's other packages.
package shim

// TracerName is the whole command line of the tracer process.
const TracerName = "postern-tracer"

// UncoverName is the first argument of the process that asks the supervisor to take mounts off.
const UncoverName = "postern-uncover"
