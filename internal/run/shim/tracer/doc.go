// Package tracer takes over the process that package shim starts. It traces
// git and git's descendants, and completes the calls that fail because of a mount:
//
//   - Unlinking a file that is a mount point succeeds, and the file then seems
//     to be gone. If git creates it again, the file is rewritten in place. If
//     not, postern run is asked to remove it just before git exits.
//   - Removing an empty directory that is a mount point succeeds, and leaves it there.
//   - Renaming across mounts, or a directory of an overlay, copies and deletes.
//
// It also sends the shim's requests to postern run, which the shim can't do with its few imports.
package tracer
