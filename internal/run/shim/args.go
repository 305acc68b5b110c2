package shim

// subcommand returns the first of git's arguments that is not an option, and the arguments after it.
func subcommand(args []string) (name string, rest []string) {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; arg {
		case "-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--super-prefix", "--attr-source", "--shallow-file":
			i++ // The next argument is the option's value.
		default:
			if arg != "" && arg[0] != '-' {
				return arg, args[i+1:]
			}
		}
	}
	return "", nil
}

// mayWrite reports whether git, given args, may replace, delete or rename a file
// of the work tree. An alias or an unknown subcommand may.
func mayWrite(args []string) bool {
	switch name, _ := subcommand(args); name {
	case "", "add", "blame", "branch", "cat-file", "check-attr", "check-ignore", "clone", "commit", "config",
		"describe", "diff", "diff-files", "diff-index", "diff-tree", "fetch", "for-each-ref", "format-patch",
		"fsck", "gc", "grep", "hash-object", "help", "init", "log", "ls-files", "ls-remote", "ls-tree",
		"merge-base", "name-rev", "push", "reflog", "remote", "rev-list", "rev-parse", "shortlog", "show",
		"show-ref", "status", "symbolic-ref", "tag", "update-index", "update-ref", "var", "version", "write-tree":
		return false
	}
	return true
}

// mayDelete returns the arguments that may name a directory which the program will delete.
func mayDelete(program string, args []string) []string {
	switch name, rest := subcommand(args); {
	case program == "rm":
		return args
	case name == "rm", name == "clean", name == "submodule", name == "worktree" && len(rest) > 0 && rest[0] == "remove":
		return rest
	}
	return nil
}
