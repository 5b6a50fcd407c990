package network

import (
	"github.com/host-ledger/host-ledger/ipam"
)

// probe asks the wire what the decision wants to know, with no lock held. A
// wire that cannot be asked counts as silent, since host-local would serve the call.
func (t *turn) probe() {
	if len(t.Ask) == 0 {
		return
	}
	enough := len(t.Ask)
	if t.Step == ipam.Answer {
		enough = 1
	}
	var answers []ipam.Memory
	wire, err := t.host.Wire(t.Pool.Wire)
	if err == nil {
		answers, err = wire.Ask(t.Ask, t.Pool.Probe, enough)
	}
	if err != nil {
		t.warn("ipam.probe: the wire was not asked: %v", err)
	}
	t.Decision = t.Hear(answers)
}
