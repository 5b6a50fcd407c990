package ipam

import "testing"

func nodeUses(use NodeUse, addr string) setting { return func(s *scene) { s.onNode[ip(addr)] = use } }

func TestAddKeepsOffTheNodesAddresses(t *testing.T) {
	own, service := given{newPod, nodeUses(OnInterface, ".2")}, given{newPod, nodeUses(OnSilentDevice, ".2")}
	tests := []addTest{
		{"the next address is the node's", own, "take .3"},
		{"it is a service's", service, "take .3"},
		{"a pod requests a service's", given{service, wanting(".2")}, "take .2"},
		{"networks may share the subnet", given{own, checkNetwork}, "take .2"},
		{"liveCheck is off", given{own, checkOff}, "take .2"},
	}
	for _, tt := range tests {
		if s := tt.given.scene(); decisionOf(s.add().Decide(s.ledger())) != tt.want {
			t.Errorf("%s: without a look, it does not %s", tt.name, tt.want)
		}
	}
	testAdds(t, append(tests,
		addTest{"a pod requests the node's", given{own, wanting(".2")}, "refuse: unavailable"},
		addTest{"a service has been given a running pod's", given{service, runningPod(newNSID, alice, ".2").adds(alice)}, "take .2, keeping .2"},
	))
}
