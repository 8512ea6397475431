package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/service"
)

func execute(t *testing.T, arguments ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(arguments)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("TENSORD_MEMORY_LIMIT", "1.5GiB")
	t.Setenv("TENSORD_STRICT", "1")
	t.Setenv("TENSORD_CPU_OPS", "sort,topk")
	t.Setenv("TENSORD_DEVICE", "cuda")
	t.Setenv("TENSORD_ADDR", "")
	var o serveOptions
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	o.register(flags)
	if err := flags.Parse([]string{"--device", "cpu"}); err != nil {
		t.Fatal(err)
	}
	err, config := flagsFromEnvironment(flags), o.engine.config
	if err != nil || o.engine.memoryLimit != 3<<29 || !config.Strict || len(config.CPUOps) != 2 || config.Device != "cpu" || o.addr != "127.0.0.1:8000" {
		t.Errorf("got %+v, %v", o, err)
	}

	t.Setenv("TENSORD_MAX_STEPS", "0")
	if _, err := execute(t, "serve"); err == nil || !strings.Contains(err.Error(), "TENSORD_MAX_STEPS") {
		t.Errorf("a bad variable gave %v", err)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int{"8GiB": 8 << 30, "512Mi": 512 << 20, "2 gb": 2e9, "1000": 1000, "1e3": 1000, "0": 0, "-1": 0, "8 apples": 0, "1ii": 0, "NaN": 0, "1e30": 0, "": 0} {
		if got, err := parseSize(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestEveryFlagIsDocumented(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var manual []byte
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	eachCommand(newRootCommand(), func(command *cobra.Command) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !bytes.Contains(manual, []byte("--"+flag.Name)) {
				t.Errorf("docs/ does not mention --%s of %s", flag.Name, command.CommandPath())
			}
		})
	})
}

// Nothing listens here: open only judges the address.
func TestOnlyLoopbackGoesWithoutKeys(t *testing.T) {
	loopback, everywhere := &net.TCPAddr{IP: net.IPv6loopback}, &net.TCPAddr{}
	t.Setenv("TENSORD_API_KEY", "")
	if access, keys, err := new(accessOptions).open(loopback); err != nil || !access.CheckHost || keys != nil {
		t.Errorf("loopback: %+v, %v", access, err)
	}
	for _, address := range []*net.TCPAddr{everywhere, {IP: net.IPv4zero}} {
		if _, _, err := new(accessOptions).open(address); err == nil || !strings.Contains(err.Error(), "--no-auth") {
			t.Errorf("%v without keys: %v", address, err)
		}
	}
	if access, _, err := (&accessOptions{noAuth: true}).open(everywhere); err != nil || access.CheckHost {
		t.Errorf("--no-auth: %+v, %v", access, err)
	}
	if _, _, err := (&accessOptions{origins: []string{"app.example"}}).open(loopback); err == nil {
		t.Error("an origin without a scheme, which would never match, was taken")
	}
	t.Setenv("TENSORD_API_KEY", "secret")
	for _, address := range []*net.TCPAddr{loopback, everywhere} {
		if access, keys, err := (&accessOptions{noAuth: true}).open(address); err != nil || keys == nil {
			t.Errorf("%v with a key: %+v, %v", address, access, err)
		}
	}
}

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	donor.Close()
	pair := donor.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	o := accessOptions{tlsCert: filepath.Join(t.TempDir(), "cert")}
	if _, err := o.certificate(); err == nil {
		t.Error("a certificate without its key was taken")
	}
	o.tlsKey = o.tlsCert
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(o.tlsCert, both, 0o600); err != nil {
		t.Fatal(err)
	}
	cert, err := o.certificate()
	if err != nil {
		t.Fatal(err)
	}
	proc := &process{options: &serveOptions{limits: service.DefaultLimits()}, log: slog.New(slog.DiscardHandler)}
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, tls.VersionName(r.TLS.Version)) })
	server, url, err := proc.listen(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, hello, cert)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()

	if err := os.WriteFile(o.tlsCert, nil, 0o600); err != nil || cert.reload() == nil {
		t.Fatalf("an empty certificate was loaded; %v", err)
	}
	response, err := donor.Client().Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "TLS 1.3" {
		t.Errorf("got %q", body)
	}
}

func TestDoctorAgreesWithItself(t *testing.T) {
	out, err := execute(t, "doctor", "--json", "--cache", t.TempDir())
	var d diagnosis
	if err != nil || json.Unmarshal([]byte(out), &d) != nil || d.Checks[0].Name != "cpu" || d.Checks[0].Status != statusOK {
		t.Fatalf("%v: %s", err, out)
	}
	for _, f := range d.Checks {
		if (f.Status == statusOK) != (f.Advice == "") {
			t.Errorf("advice goes with each lack, and only then: %+v", f)
		}
	}
	if (d.verdict(true) == nil) != (d.UsableGPUs > 0) || d.UsableGPUs == 0 && os.Getenv("TENSORD_REQUIRE_GPU") == "1" {
		t.Errorf("--strict gives %v with %d usable GPUs", d.verdict(true), d.UsableGPUs)
	}
}

func TestBenchMatmul(t *testing.T) {
	out, err := execute(t, "bench", "matmul", "--sizes", "33", "--device", "cpu")
	if err != nil || !strings.Contains(out, "GFLOP/s") || !strings.Contains(out, "No GPU was measured") {
		t.Errorf("%v: %s", err, out)
	}
	rows := []matmulTimes{{size: 1, cpu: 2, resident: 1}, {size: 2, cpu: 2, resident: 3}, {size: 3, cpu: 9, resident: 4}, {size: 4, cpu: 20, resident: 5}}
	if got := winsFrom(rows, func(row matmulTimes) time.Duration { return row.resident }); got != "from size 3" {
		t.Errorf("the GPU wins %s", got)
	}
}
