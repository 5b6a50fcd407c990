//go:build riscv64 || loong64

package faults

import "golang.org/x/sys/unix"

// sysRename is the system call behind os.Rename. These architectures have no renameat.
const sysRename = unix.SYS_RENAMEAT2
