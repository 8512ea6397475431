//go:build cgo && unix

package driver

/*
#include <signal.h>

typedef struct { struct sigaction of[32]; } handlers;

static void save_handlers(handlers *saved) {
	for (int number = 1; number < 32; number++) sigaction(number, 0, &saved->of[number]);
}

static void restore_handlers(const handlers *saved) {
	for (int number = 1; number < 32; number++) {
		struct sigaction now;
		if (sigaction(number, 0, &now) == 0 && (saved->of[number].sa_flags & ~now.sa_flags & SA_ONSTACK)) sigaction(number, &saved->of[number], 0);
	}
}
*/
import "C"

import "unsafe"

// keepingSignals calls f, and then puts back Go's signal handlers where a library has replaced them or
// dropped their SA_ONSTACK. Without that flag the next such signal would crash the process.
func keepingSignals(f func()) {
	var saved [unsafe.Sizeof(C.handlers{}) / 8]uint64 // handlers are no pointers for the collector to follow
	handlers := (*C.handlers)(unsafe.Pointer(&saved))
	C.save_handlers(handlers)
	f()
	C.restore_handlers(handlers)
}
