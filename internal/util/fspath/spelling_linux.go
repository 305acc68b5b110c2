package fspath

import "io/fs"

func spelled(path string, _ fs.FileInfo) string { return path }
