package backend_test

import (
	"reflect"
	"testing"

	"github.com/tensord/tensord/internal/backend"
)

// Two kernels with one key would share their code, so a change to any field, a new one too, must show.
func TestKernelKeyCoversEveryField(t *testing.T) {
	var k backend.Kernel
	seen := map[string]string{string(k.AppendKey(nil)): "nothing"}
	var change func(path string, v reflect.Value)
	change = func(path string, v reflect.Value) {
		switch {
		case path == "Kernel.Anchor":
			return
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				change(path+"."+v.Type().Field(i).Name, v.Field(i))
			}
			return
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Kind() == reflect.String:
			v.SetString("x")
		case v.CanInt():
			v.SetInt(1)
		default:
			v.SetUint(1)
		}
		key := string(k.AppendKey(nil))
		if other, ok := seen[key]; ok {
			t.Errorf("a change to %s gives the same key as one to %s", path, other)
		}
		seen[key] = path
		if v.Kind() == reflect.Pointer {
			change(path, v.Elem())
		} else if v.Kind() == reflect.Slice {
			change(path+"[0]", v.Index(0))
		}
		v.SetZero()
	}
	change("Kernel", reflect.ValueOf(&k).Elem())
}
