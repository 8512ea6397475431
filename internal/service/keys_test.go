package service

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeysReload(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys")
	write := func(text string) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("use secret-use\n")
	keys, err := LoadKeys(file, "from-environment")
	if err != nil {
		t.Fatal(err)
	}
	for _, bad := range []string{"secret-alone\n", "secret-first admin\n", "none secret\n", "use secret with spaces\n"} {
		write(bad)
		if err := keys.Reload(); err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), "line 1") || keys.roleOf("secret-use") != RoleUse {
			t.Errorf("%q: error %v, and the old key has the role %v", bad, err, keys.roleOf("secret-use"))
		}
	}
	write("read new\n")
	if err := keys.Reload(); err != nil || keys.roleOf("secret-use") != RoleNone || keys.roleOf("new") != RoleRead || keys.roleOf("from-environment") != RoleAdmin {
		t.Errorf("the new keys are not in force: %v", err)
	}
	write("# none\n")
	for _, name := range []string{file, "secret-given-as-file"} {
		if _, err := LoadKeys(name, ""); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
