package config

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// fields yields a struct's fields by their names in the configuration, with those of embedded structs.
func fields(t reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		for _, field := range reflect.VisibleFields(t) {
			if !field.Anonymous && !yield(field.Tag.Get("json"), field) {
				return
			}
		}
	}
}

// Descriptor describes inference.ModelConfig. It is proto2, whose scalars remember whether they were given.
var Descriptor = sync.OnceValue(func() protoreflect.MessageDescriptor {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name:        new("model_config.proto"),
		Package:     new("inference"),
		MessageType: []*descriptorpb.DescriptorProto{describeMessage("ModelConfig", reflect.TypeFor[Model]())},
	}, nil)
	if err != nil {
		panic(err)
	}
	return file.Messages().Get(0)
})

var scalarTypes = map[reflect.Kind]descriptorpb.FieldDescriptorProto_Type{
	reflect.Bool:    descriptorpb.FieldDescriptorProto_TYPE_BOOL,
	reflect.String:  descriptorpb.FieldDescriptorProto_TYPE_STRING,
	reflect.Int:     descriptorpb.FieldDescriptorProto_TYPE_INT64,
	reflect.Int32:   descriptorpb.FieldDescriptorProto_TYPE_INT32,
	reflect.Uint32:  descriptorpb.FieldDescriptorProto_TYPE_UINT32,
	reflect.Uint64:  descriptorpb.FieldDescriptorProto_TYPE_UINT64,
	reflect.Float32: descriptorpb.FieldDescriptorProto_TYPE_FLOAT,
	reflect.Float64: descriptorpb.FieldDescriptorProto_TYPE_DOUBLE,
}

func describeMessage(name string, t reflect.Type) *descriptorpb.DescriptorProto {
	message := &descriptorpb.DescriptorProto{Name: &name}
	for name, field := range fields(t) {
		describeField(message, name, field.Type)
		tag := field.Tag.Get("proto")
		if t == reflect.TypeFor[Output]() {
			tag = cmp.Or(field.Tag.Get("output"), tag)
		}
		if number, err := strconv.ParseInt(tag, 10, 32); err == nil {
			message.Field[len(message.Field)-1].Number = new(int32(number))
		}
	}
	return message
}

// describeField adds a field to a message, with its type nested beside it.
func describeField(message *descriptorpb.DescriptorProto, name string, t reflect.Type) {
	field := &descriptorpb.FieldDescriptorProto{
		Name: &name, Number: new(int32(len(message.Field) + 1)), Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
	}
	message.Field = append(message.Field, field)
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		field.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
	}
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	typeName := ""
	for word := range strings.SplitSeq(name, "_") {
		typeName += strings.ToUpper(word[:1]) + word[1:]
	}
	field.JsonName = new(name[:1] + typeName[1:])
	named, isEnum := reflect.Zero(t).Interface().(enum)
	switch {
	case isEnum:
		values := &descriptorpb.EnumDescriptorProto{Name: &typeName}
		for number, name := range named.names() {
			values.Value = append(values.Value, &descriptorpb.EnumValueDescriptorProto{Name: &name, Number: new(int32(number))})
		}
		message.EnumType = append(message.EnumType, values)
		field.Type, field.TypeName = descriptorpb.FieldDescriptorProto_TYPE_ENUM.Enum(), &typeName
	case t.Kind() == reflect.Map:
		entry := &descriptorpb.DescriptorProto{Name: new(typeName + "Entry"), Options: &descriptorpb.MessageOptions{MapEntry: new(true)}}
		describeField(entry, "key", t.Key())
		describeField(entry, "value", t.Elem())
		if len(entry.NestedType) > 0 { // an entry may declare nothing
			entry.NestedType[0].Name, entry.Field[1].TypeName = &typeName, &typeName
			message.NestedType, entry.NestedType = append(message.NestedType, entry.NestedType[0]), nil
		}
		message.NestedType = append(message.NestedType, entry)
		field.Type, field.TypeName = descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), entry.Name
	case t.Kind() == reflect.Struct:
		message.NestedType = append(message.NestedType, describeMessage(typeName, t))
		field.Type, field.TypeName = descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), &typeName
	default:
		field.Type = scalarTypes[t.Kind()].Enum()
	}
}

// fill copies a parsed value into the Go value that its type was derived from.
func fill(target reflect.Value, value protoreflect.Value) (err error) {
	t := target.Type()
	switch t.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(t.Elem()))
		return fill(target.Elem(), value)
	case reflect.Struct:
		message := value.Message()
		for name, field := range fields(t) {
			if d := message.Descriptor().Fields().ByName(protoreflect.Name(name)); message.Has(d) && err == nil {
				err = fill(target.FieldByIndex(field.Index), message.Get(d))
			}
		}
	case reflect.Slice:
		list := value.List()
		target.Set(reflect.MakeSlice(t, list.Len(), list.Len()))
		for i := 0; i < list.Len() && err == nil; i++ {
			err = fill(target.Index(i), list.Get(i))
		}
	case reflect.Map:
		target.Set(reflect.MakeMap(t))
		value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
			element := reflect.New(t.Elem()).Elem()
			err = fill(element, value)
			target.SetMapIndex(reflect.ValueOf(key.Interface()), element)
			return err == nil
		})
	default:
		target.Set(reflect.ValueOf(value.Interface()).Convert(t))
		if named, ok := target.Interface().(enum); ok && (target.Int() < 0 || int(target.Int()) >= len(named.names())) {
			return fmt.Errorf("%d stands for none of %s", target.Int(), strings.Join(named.names(), ", "))
		}
	}
	return err
}

// plain returns a value as Triton prints it: zero scalars and empty lists are there, unset messages are not.
func plain(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		return plain(v.Elem())
	case reflect.Struct:
		object := map[string]any{}
		for name, field := range fields(v.Type()) {
			if value := v.FieldByIndex(field.Index); value.Kind() != reflect.Pointer || !value.IsNil() {
				object[name] = plain(value)
			}
		}
		return object
	case reflect.Slice:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = plain(v.Index(i))
		}
		return list
	case reflect.Map:
		object := map[string]any{}
		for key, value := range v.Seq2() {
			object[fmt.Sprint(key.Interface())] = plain(value)
		}
		return object
	default:
		if named, ok := v.Interface().(enum); ok {
			return named.names()[v.Int()]
		}
		return v.Interface()
	}
}
