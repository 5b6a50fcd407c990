//go:build !riscv64 && !loong64

package faults

import "golang.org/x/sys/unix"

// sysRename is the system call behind os.Rename.
const sysRename = unix.SYS_RENAMEAT
