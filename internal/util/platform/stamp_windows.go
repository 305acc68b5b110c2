package platform

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// StampOf returns the Stamp of a file, following links. A missing file has the zero Stamp.
func StampOf(path string) (Stamp, error) { return stamp(path, 0) }

// StampOfLink is StampOf without following a final link.
func StampOfLink(path string) (Stamp, error) { return stamp(path, NoFollow) }

// basicInfo is FILE_BASIC_INFO.
type basicInfo struct {
	created, accessed, written, changed int64
	_                                   [2]uint32
}

func stamp(path string, flags uint32) (Stamp, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Stamp{}, err
	}
	h, err := windows.CreateFile(name, windows.FILE_READ_ATTRIBUTES, shareAll, nil, windows.OPEN_EXISTING, flags|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return Stamp{}, err
	}
	defer windows.CloseHandle(h)
	var file windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(h, &file); err != nil {
		return Stamp{}, err
	}
	var times basicInfo
	if err := windows.GetFileInformationByHandleEx(h, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&times)), uint32(unsafe.Sizeof(times))); err != nil {
		return Stamp{}, err
	}
	changed := max(times.changed, times.written) // FAT keeps no time of change
	return Stamp{
		Inode:    uint64(file.FileIndexHigh)<<32 | uint64(file.FileIndexLow),
		Size:     int64(file.FileSizeHigh)<<32 | int64(file.FileSizeLow),
		Modified: file.LastWriteTime.Nanoseconds(),
		Changed:  (&windows.Filetime{LowDateTime: uint32(changed), HighDateTime: uint32(changed >> 32)}).Nanoseconds(),
	}, nil
}
