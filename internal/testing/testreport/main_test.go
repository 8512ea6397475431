package main

import (
	"strings"
	"testing"
)

func TestReportShowsFailuresCrashesAndSkips(t *testing.T) {
	var got strings.Builder
	report(&got, strings.NewReader(`{"Action":"output","Package":"m/a","Test":"TestGood","Output":"noise\n"}
{"Action":"pass","Package":"m/a","Test":"TestGood"}
{"Action":"output","Package":"m/a","Test":"TestGPU","Output":"    a_test.go:9: needs a GPU\n"}
{"Action":"skip","Package":"m/a","Test":"TestGPU"}
{"Action":"output","Package":"m/a","Test":"TestBad","Output":"wrong\n"}
{"Action":"fail","Package":"m/a","Test":"TestBad"}
{"Action":"output","Package":"m/a","Test":"TestCrash","Output":"panic\n"}
{"Action":"fail","Package":"m/a"}
`))
	if want := "wrong\npanic\n\n1 tests passed.\n1 skipped: needs a GPU\n    a.TestGPU\n"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}
