package ipam

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// seed is fixed for a short run and new for a long one, unless HOST_LEDGER_SEED gives it.
func seed(t *testing.T) uint64 {
	n, err := strconv.ParseUint(os.Getenv("HOST_LEDGER_SEED"), 10, 64)
	if err != nil && os.Getenv("HOST_LEDGER_LONG") != "" {
		n = rand.Uint64()
	}
	t.Logf("HOST_LEDGER_SEED=%d", n)
	return n
}
