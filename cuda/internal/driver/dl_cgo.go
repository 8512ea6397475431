//go:build cgo && unix

package driver

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t word;
typedef struct { word at[16]; } words;

// Every function that we call takes integers and pointers only, and the caller
// clears the stack, so one prototype with the most arguments serves them all.
typedef word (*function)(word, word, word, word, word, word, word, word,
                         word, word, word, word, word, word, word, word);

// Goroutines move between threads, so each call binds its context anew.
static word call(word address, word bind, word context, words a) {
	if (bind) {
		int status = ((int (*)(word))bind)(context);
		if (status) return status;
	}
	return ((function)address)(a.at[0], a.at[1], a.at[2], a.at[3], a.at[4], a.at[5], a.at[6], a.at[7],
	                           a.at[8], a.at[9], a.at[10], a.at[11], a.at[12], a.at[13], a.at[14], a.at[15]);
}

// dlerror belongs to the thread, so it is read within the same call.
static word open_library(const char *path, char **problem) {
	void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
	if (!handle) *problem = strdup(dlerror());
	return (word)handle;
}

static word find_symbol(word library, const char *name) { return (word)dlsym((void *)library, name); }
static void *as_pointer(word address) { return (void *)address; }
*/
import "C"

import (
	"errors"
	"unsafe"
)

// Built reports whether this build can open libraries at all.
const Built = true

func dlopen(path string) (uintptr, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var problem *C.char
	if handle := C.open_library(name, &problem); handle != 0 { //nolint:gocritic // it objects to the pointer check that cgo writes
		return uintptr(handle), nil
	}
	defer C.free(unsafe.Pointer(problem))
	return 0, errors.New(C.GoString(problem))
}

func dlsym(library uintptr, symbol string) uintptr {
	name := C.CString(symbol)
	defer C.free(unsafe.Pointer(name))
	return uintptr(C.find_symbol(C.word(library), name))
}

// invoke calls a C function, after bind(context) unless bind is 0.
func invoke(address, bind, context uintptr, args []uintptr) uintptr {
	var words C.words
	for i, arg := range args {
		words.at[i] = C.word(arg)
	}
	return uintptr(C.call(C.word(address), C.word(bind), C.word(context), words))
}

func goString(address uintptr) string { return C.GoString((*C.char)(C.as_pointer(C.word(address)))) }

func goBytes(address uintptr, size int) []byte {
	return unsafe.Slice((*byte)(C.as_pointer(C.word(address))), size)
}
