package models_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
)

func configured(t *testing.T, config string) *rig {
	t.Helper()
	return start(t, files{"m/1/model.onnx": scale(2), "m/config.pbtxt": config})
}

const anHour = "3600000000"

func TestALoneRequestNeverWaits(t *testing.T) {
	r := configured(t, "max_batch_size: 8 dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: "+anHour+" }")
	r.ask("m").gives(2, 4)
	release := r.occupy("m", 1)
	behind := r.enqueue("m", "", request(pairs(1, 2)))
	release()
	behind.gives(2, 4)
}

func TestADelayLetsABatchGrow(t *testing.T) {
	r := configured(t, "max_batch_size: 8 dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: "+anHour+" }")
	release := r.occupy("m", 1)
	first, second := r.enqueue("m", "", request(pairs(1, 2))), r.enqueue("m", "", request(pairs(3, 4)))
	release()
	r.ask("m").gives(2, 4)
	first.gives(2, 4)
	second.gives(6, 8)
	r.expectBatches("m", "map[1:1 3:1]")

	r = configured(t, "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 50000 }")
	release, sent := r.occupy("m", 1), time.Now()
	first, second = r.enqueue("m", "", request(pairs(1, 2))), r.enqueue("m", "", request(pairs(3, 4)))
	release()
	first.gives(2, 4)
	second.gives(6, 8)
	if waited := time.Since(sent); waited < 50*time.Millisecond {
		t.Errorf("the batch waited only %v", waited)
	}
}

func TestAFullBatchOverlapsTheRunningOne(t *testing.T) {
	r := configured(t, "max_batch_size: 2")
	release := r.occupy("m", 1)
	waiting := []*reply{r.enqueue("m", "", request(pairs(1, 2))), r.ask("m")}
	r.await("the full batch has begun", func() bool { return r.runs() == 2 })
	waiting = append(waiting, r.enqueue("m", "", request(pairs(1, 2))), r.enqueue("m", "", request(pairs(1, 2))))
	if r.runs() != 2 {
		t.Errorf("%d batches run at once", r.runs())
	}
	release()
	for _, p := range waiting {
		p.gives(2, 4)
	}
	r.expectBatches("m", "map[1:1 2:2]")
}

func TestInstancesRunAtOnce(t *testing.T) {
	r := configured(t, "instance_group { kind: KIND_CPU count: 3 }")
	release := r.occupy("m", 1)
	waiting := []*reply{r.ask("m"), r.ask("m")}
	r.await("three run", func() bool { return r.runs() == 3 })
	waiting = append(waiting, r.enqueue("m", "", request(pairs(1, 2))))
	release()
	for _, p := range waiting {
		p.gives(2, 4)
	}
}

func TestARequestWhoseClientHasGoneIsNotRun(t *testing.T) {
	r := configured(t, "")
	release := r.occupy("m", 1)
	gone, stays := r.enqueue("m", "", request(pairs(1, 2, 3, 4))), r.enqueue("m", "", request(pairs(5, 6)))
	gone.hangUp()
	<-gone.done
	if !errors.Is(gone.err, context.Canceled) {
		t.Errorf("got %v", gone.err)
	}
	release()
	stays.gives(10, 12)
	r.expectBatches("m", "map[1:2]")
	if failures := r.totals("m").Failures; fmt.Sprint(failures) != "[0 1 0 0]" {
		t.Errorf("the failures by %v are %v", models.FailureReasons, failures)
	}
}

func TestABatchOutlastsTheClientThatLeadsIt(t *testing.T) {
	r := configured(t, "max_batch_size: 2")
	release := r.occupy("m", 1)
	leader, follower := r.enqueue("m", "", request(pairs(1, 2))), r.send("m", "", request(pairs(3, 4)))
	r.await("the batch has begun", func() bool { return r.runs() == 2 })
	leader.hangUp()
	release()
	follower.gives(6, 8)
	<-leader.done
}

func TestPriorities(t *testing.T) {
	r := configured(t, "max_batch_size: 1 dynamic_batching { priority_levels: 3 default_priority_level: 2 }")
	release := r.occupy("m", 1)
	var waiting []*reply
	for _, priority := range []uint64{3, 0, 1, 9, 2} {
		waiting = append(waiting, r.enqueue("m", fmt.Sprint(priority), request(pairs(1, 2), func(r *models.Request) { r.Priority = priority })))
	}
	release()
	for _, p := range waiting {
		p.gives(2, 4)
	}
	if order := fmt.Sprint(r.leaders); order != "[first 1 0 9 2 3]" {
		t.Errorf("they ran as %s", order)
	}
}

func TestQueuePolicies(t *testing.T) {
	r := configured(t, `max_batch_size: 1 dynamic_batching { priority_levels: 4 default_priority_level: 4
		priority_queue_policy { key: 1 value { default_timeout_microseconds: `+anHour+` allow_timeout_override: true timeout_action: DELAY } }
		priority_queue_policy { key: 2 value { default_timeout_microseconds: `+anHour+` allow_timeout_override: true } }
		priority_queue_policy { key: 3 value { default_timeout_microseconds: `+anHour+` } }
		default_queue_policy { max_queue_size: 1 allow_timeout_override: true } }`)
	with := func(priority, timeout uint64) *models.Request {
		return request(pairs(1, 2), func(r *models.Request) { r.Priority, r.Timeout = priority, timeout })
	}
	release := r.occupy("m", 1)
	waiting := []*reply{
		r.enqueue("m", "late", with(1, 1)), r.enqueue("m", "on time", with(1, 0)),
		r.enqueue("m", "may not override", with(3, 1)), r.enqueue("m", "has no default", with(0, 1)),
	}
	r.send("m", "", with(0, 0)).fails(fault.Busy, "max_queue_size of 1")
	r.send("m", "", with(2, 200_000)).fails(fault.Busy, "timed out after 200ms")
	release()
	for _, p := range waiting {
		p.gives(2, 4)
	}
	if order := fmt.Sprintf("%q", r.leaders); order != `["first" "on time" "late" "may not override" "has no default"]` {
		t.Errorf("they ran as %s", order)
	}
}

func TestTheServersLimitOnWaitingCountsTheQueue(t *testing.T) {
	r := start(t, files{"m.onnx": scale(2)}, func(c *engine.Config, _ *models.Config) { c.Limits.Waiting = 1 })
	release := r.occupy("m", 1)
	admitted := r.enqueue("m", "", request(pairs(1, 2)))
	r.ask("m").fails(fault.Busy, "--max-waiting")
	release()
	admitted.gives(2, 4)
	r.ask("m").gives(2, 4)
}

func TestAConfigurationTurnsBatchingOff(t *testing.T) {
	r := configured(t, `max_batch_size: 0 input { name: "x" data_type: TYPE_FP32 dims: [-1, 2] } output { name: "y" data_type: TYPE_FP32 dims: [-1, 2] }`)
	release := r.occupy("m", 1)
	others := []*reply{r.ask("m"), r.ask("m")}
	r.await("three run", func() bool { return r.runs() == 3 })
	release()
	for _, p := range others {
		p.gives(2, 4)
	}
}
