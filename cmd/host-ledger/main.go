// Command host-ledger is a CNI IPAM plugin that replaces host-local. Run with
// arguments, or without CNI_COMMAND, it is the operator's tool.
package main

import (
	"os"

	"github.com/host-ledger/host-ledger/plugins/hostledger"
)

func main() {
	os.Exit(hostledger.Main())
}
