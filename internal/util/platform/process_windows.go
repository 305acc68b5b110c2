package platform

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Detach keeps the command from the console and its signals.
func Detach(cmd *exec.Cmd) {
	attributes(cmd).CreationFlags |= windows.CREATE_NO_WINDOW | windows.CREATE_NEW_PROCESS_GROUP
}

// IgnoreBackgroundReads has nothing to do: Windows stops no job for reading.
func IgnoreBackgroundReads() {}

// DetachTree is Detach for a command with a context. When the context ends, the command's children are killed
// too.
func DetachTree(cmd *exec.Cmd) {
	Detach(cmd)
	cmd.Cancel = func() error {
		system, err := windows.GetSystemDirectory()
		if err == nil && exec.Command(filepath.Join(system, "taskkill.exe"), "/F", "/T", "/PID", strconv.Itoa(cmd.Process.Pid)).Run() == nil {
			return nil
		}
		return cmd.Process.Kill()
	}
}

// RunTied is cmd.Run for a command that is killed if this process dies first.
func RunTied(cmd *exec.Cmd) error {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(job)
	// The command's own children are left out of the job: one may be an agent that is meant to stay.
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	// It fails if the command has ended already.
	_ = cmd.Process.WithHandle(func(h uintptr) { _ = windows.AssignProcessToJobObject(job, windows.Handle(h)) })
	return cmd.Wait()
}
