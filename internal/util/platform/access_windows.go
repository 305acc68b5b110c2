package platform

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// trustedInstaller owns the system's own files.
const trustedInstaller = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"

const deleteChild = 0x40 // FILE_DELETE_CHILD

func isAdmin(sid *windows.SID) bool {
	return sid.IsWellKnown(windows.WinLocalSystemSid) || sid.IsWellKnown(windows.WinBuiltinAdministratorsSid) || sid.String() == trustedInstaller
}

func nameOf(sid *windows.SID) string {
	name, _, _, _ := sid.LookupAccount("")
	return cmp.Or(name, sid.String())
}

// untrustedAccess returns the name of the file's owner and of the first account that has one of the rights.
// Each is "" if it is trusted.
func untrustedAccess(path string, rights windows.ACCESS_MASK, trusted func(*windows.SID) bool) (owner, account string, err error) {
	d, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION|windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return "", "", &fs.PathError{Op: "read the access list of", Path: path, Err: err}
	} else if d == nil {
		return "Everyone", "Everyone", nil // as on FAT
	}
	if sid, _, _ := d.Owner(); sid == nil {
		owner = "nobody"
	} else if !trusted(sid) {
		owner = nameOf(sid)
	}
	list, _, _ := d.DACL()
	if list == nil {
		return owner, "Everyone", nil
	}
	for i := range uint32(list.AceCount) {
		var entry *windows.ACCESS_ALLOWED_ACE
		if err := windows.GetAce(list, i, &entry); err != nil {
			return "", "", &fs.PathError{Op: "read the access list of", Path: path, Err: err}
		}
		switch sid := (*windows.SID)(unsafe.Pointer(&entry.SidStart)); {
		case entry.Header.AceType == windows.ACCESS_DENIED_ACE_TYPE, entry.Header.AceFlags&windows.INHERIT_ONLY_ACE != 0:
		case entry.Mask&(rights|windows.GENERIC_ALL|windows.WRITE_DAC|windows.WRITE_OWNER) == 0:
		case entry.Header.AceType != windows.ACCESS_ALLOWED_ACE_TYPE:
			return owner, "those who meet a condition", nil
		case !trusted(sid) && !sid.IsWellKnown(windows.WinCreatorOwnerRightsSid):
			return owner, nameOf(sid), nil
		}
	}
	return owner, "", nil
}

// NonAdminAccess returns the name of path's owner and of one account that can change it. Each is "" if only
// administrators qualify. The right to add files to a directory, which everyone has on ProgramData, does not
// count.
func NonAdminAccess(path string) (owner, writer string, err error) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", "", err
	}
	if info.IsDir() {
		return untrustedAccess(path, windows.DELETE|deleteChild, isAdmin)
	}
	return untrustedAccess(path, windows.DELETE|windows.GENERIC_WRITE|windows.FILE_WRITE_DATA|windows.FILE_APPEND_DATA, isAdmin)
}

// OpenToOthers reports whether other users can read or write the file, and returns a command that would stop
// that.
func OpenToOthers(path string) (remedy string, open bool) {
	const rights = windows.GENERIC_READ | windows.GENERIC_WRITE | windows.FILE_READ_DATA | windows.FILE_WRITE_DATA | windows.FILE_APPEND_DATA
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return "whoami /user", true
	}
	owner, account, err := untrustedAccess(path, rights, func(sid *windows.SID) bool { return isAdmin(sid) || sid.Equals(user.User.Sid) })
	remedy = fmt.Sprintf(`icacls "%s" /inheritance:r /grant:r *%s:F`, path, user.User.Sid)
	if account != "" {
		remedy += fmt.Sprintf(` /remove "%s"`, account)
	}
	return remedy, owner != "" || account != "" || err != nil && !errors.Is(err, fs.ErrNotExist)
}
