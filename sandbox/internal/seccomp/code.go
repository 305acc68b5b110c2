//go:build linux

package seccomp

import (
	"math"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// Code is a fragment of a filter. If it returns no verdict, execution continues with the next fragment.
type Code = []bpf.Instruction

func ret(verdict uint32) Code { return Code{bpf.RetConstant{Val: verdict}} }

// Allow lets the system call through.
func Allow() Code { return ret(unix.SECCOMP_RET_ALLOW) }

// Fail makes the system call return errno without running it.
func Fail(errno unix.Errno) Code { return ret(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// Notify pauses the system call until a Listener answers it.
func Notify() Code { return ret(unix.SECCOMP_RET_USER_NOTIF) }

// FailFrom makes every system call whose number is first or higher fail with ENOSYS.
func FailFrom(first uint32) Code {
	return append(Code{
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: first, SkipFalse: 1},
	}, Fail(unix.ENOSYS)...)
}

// A Condition wraps fragments so that they run only if it holds.
type Condition func(parts ...Code) Code

// Call holds for the system calls with these numbers.
func Call(numbers ...uint32) Condition { return word(offsetNumber).Is(numbers...) }

// A Field is some bits of a word in struct seccomp_data.
type Field struct{ offset, mask uint32 }

func word(offset uint32) Field { return Field{offset, math.MaxUint32} }

// Arg is an argument's low half on a little-endian machine. Use it only for one that the kernel reads as 32 bits.
func Arg(n uint32) Field { return word(offsetArgs + 8*n) }

// Bits narrows the field to those in mask.
func (f Field) Bits(mask uint32) Field { return Field{f.offset, mask} }

// Has holds if the bit is set.
func (f Field) Has(bit uint32) Condition { return f.Bits(bit).Is(bit) }

// Is holds if the field has one of the values.
func (f Field) Is(values ...uint32) Condition {
	return func(parts ...Code) Code {
		body := slices.Concat(parts...)
		p := Code{bpf.LoadAbsolute{Off: f.offset, Size: 4}}
		if f.mask != math.MaxUint32 {
			p = append(p, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: f.mask})
		}
		for i, v := range values {
			p = append(p, bpf.JumpIf{Cond: bpf.JumpEqual, Val: v, SkipTrue: uint8(len(values) - i)})
		}
		return slices.Concat(p, Code{bpf.Jump{Skip: uint32(len(body))}}, body)
	}
}
