package ipam

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestSpanOf(t *testing.T) {
	for prefix, want := range map[string]string{
		"10.0.0.5/29":  "10.0.0.0-10.0.0.7",
		"10.0.0.5/32":  "10.0.0.5-10.0.0.5",
		"10.1.0.0/15":  "10.0.0.0-10.1.255.255",
		"0.0.0.0/0":    "0.0.0.0-255.255.255.255",
		"fd00::80/121": "fd00::80-fd00::ff",
	} {
		if got := SpanOf(netip.MustParsePrefix(prefix)).String(); got != want {
			t.Errorf("%s: got %s", prefix, got)
		}
	}
}

func TestMerge(t *testing.T) {
	span := func(first, last string) Span { return Span{ip(first), ip(last)} }
	tests := []struct {
		name  string
		spans []Span
		want  string
	}{
		{"apart, and out of order", []Span{span("::2", "::3"), span(".5", ".6"), span(".1", ".2")}, "[10.0.0.1-10.0.0.2 10.0.0.5-10.0.0.6 fd00::2-fd00::3]"},
		{"with one address in common", []Span{span(".1", ".3"), span(".3", ".6")}, "[10.0.0.1-10.0.0.6]"},
		{"one within the other", []Span{span(".1", ".6"), span(".2", ".3")}, "[10.0.0.1-10.0.0.6]"},
	}
	for _, tt := range tests {
		if got := fmt.Sprint(Merge(tt.spans)); got != tt.want {
			t.Errorf("%s: got %s", tt.name, got)
		}
	}
}
