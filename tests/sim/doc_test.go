// Package sim_test runs package ipam's decisions through random histories.
//
// It is a second interpreter of those decisions, beside internal/network. A
// model kernel knows who truly holds each address, every call stops between any
// two of its steps, and a fault can strike there. After each step the rules in
// rules_test.go must hold. A sample of the histories is replayed on the real
// binary and kernel, so that the model cannot drift from them.
package sim_test
