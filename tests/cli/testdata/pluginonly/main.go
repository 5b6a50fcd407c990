// Command pluginonly is host-ledger without the operator's tool, to measure what that costs a plugin call.
package main

import (
	"os"

	"github.com/host-ledger/host-ledger/plugins/hostledger"
)

func main() { os.Exit(hostledger.Main()) }
