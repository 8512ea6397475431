package promise_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/promise"
)

func TestPromiseOfGoNames(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("some of package events is built only on Linux")
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	for _, name := range []string{"api", "tensor", "plan", "events", "cuda"} {
		p, err := packages.Import("github.com/tensord/tensord/" + name)
		if err != nil {
			t.Fatal(err)
		}
		promise.Check(t, "testdata/"+name+".txt", exportedBy(p))
	}
}

func exportedBy(p *types.Package) (lines []string) {
	add := func(name string, what ...any) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(name, fmt.Sprint(what...))))
	}
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			add(name, spell(p, object.Type()), " = ", object.Val().ExactString())
		case *types.TypeName:
			describeType(p, name, object.Type(), add)
		default:
			add(name, spell(p, object.Type()))
		}
	}
	return lines
}

func describeType(p *types.Package, name string, t types.Type, add func(name string, what ...any)) {
	if types.Comparable(t) {
		add(name, "is comparable")
	}
	receiver := types.Type(types.NewPointer(t))
	switch inside := t.Underlying().(type) {
	case *types.Struct:
		add(name, "struct")
		for field := range inside.Fields() {
			if _, nested := field.Type().(*types.Struct); nested && field.Exported() {
				describeType(p, name+"."+field.Name(), field.Type(), add)
			} else if field.Exported() {
				add(name+"."+field.Name(), spell(p, field.Type()))
			}
		}
	case *types.Interface:
		receiver = t
	default:
		add(name, spell(p, inside))
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		if m := method.Obj(); m.Exported() {
			on := name
			if types.NewMethodSet(t).Lookup(p, m.Name()) == nil {
				on = "*" + name
			}
			add(on+"."+m.Name(), spell(p, m.Type()))
		}
	}
}

// spell writes a type without the names of parameters, which no caller depends on.
func spell(p *types.Package, t types.Type) string {
	f, isFunc := t.(*types.Signature)
	if !isFunc {
		return types.TypeString(t, func(other *types.Package) string { return strings.TrimPrefix(other.Name(), p.Name()) })
	}
	list := func(tuple *types.Tuple) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, spell(p, v.Type()))
		}
		return strings.Join(parts, ", ")
	}
	dots := ""
	if f.Variadic() {
		dots = "..."
	}
	return fmt.Sprintf("func(%s%s) (%s)", list(f.Params()), dots, list(f.Results()))
}
