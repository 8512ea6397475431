package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestADeadlineEndsWhetherItIsPolledOrAwaited(t *testing.T) {
	for name, await := range map[string]func(context.Context) context.Context{
		"polled": func(ctx context.Context) context.Context {
			for ctx.Err() == nil {
				time.Sleep(time.Second)
			}
			return ctx
		},
		"awaited": func(ctx context.Context) context.Context {
			<-ctx.Done()
			return ctx
		},
		"by a child": func(ctx context.Context) context.Context {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			return child
		},
	} {
		for hangUp, want := range map[time.Duration]error{time.Hour: errRunTime, 5 * time.Second: context.Canceled} {
			synctest.Test(t, func(t *testing.T) {
				caller, leave := context.WithCancel(t.Context())
				defer time.AfterFunc(hangUp, leave).Stop()
				start := time.Now()
				d := &deadline{Context: caller, at: start.Add(time.Minute)}
				defer d.stop()
				cause := context.Cause(await(d))
				if late := time.Since(start) - min(hangUp, time.Minute); !errors.Is(cause, want) || late < 0 || late > time.Second {
					t.Errorf("%s: it ended with %v, %v late", name, cause, late)
				}
			})
		}
	}
}
