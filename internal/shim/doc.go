// Package shim takes over a process that is started under the name git, and
// executes the real git in its place. If the subcommand may replace or rename
// files of the work tree, it first attaches package tracer, which makes those
// calls work on the sandbox's mounts. It is a convenience, not a security boundary.
//
// Import it, and package tracer, for the side effect. Go initialises a package
// as soon as its imports are initialised, so one more import here, even strings,
// would make every git command wait for most of postern's other packages.
package shim

// TracerName is the whole command line of the tracer process.
const TracerName = "postern-tracer"
