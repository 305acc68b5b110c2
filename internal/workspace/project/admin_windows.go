package project

import (
	"cmp"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/postern/postern/internal/util/platform"
)

// adminPolicy is fixed: no variable or flag moves it. The known folder ProgramData would heed SystemDrive.
var adminPolicy = func() string {
	system, _ := windows.GetSystemWindowsDirectory()
	return cmp.Or(filepath.VolumeName(system), "C:") + `\ProgramData\postern\policy.hcl`
}()

func checkStep(path string) error {
	owner, writer, err := platform.NonAdminAccess(path)
	switch {
	case err != nil:
		return err
	case owner != "":
		return fmt.Errorf("%s belongs to %s, not to the administrators\n  to mend it, as one of them: icacls %[1]s /setowner *S-1-5-32-544", path, owner)
	case writer != "":
		return fmt.Errorf("%s can be changed by %s\n  to mend it, keep the file elsewhere, or as an administrator: icacls %[1]s /inheritance:d /grant:r \"%[2]s:RX\"", path, writer)
	}
	return nil
}
