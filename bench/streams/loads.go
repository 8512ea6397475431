package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/tensor"
)

// measureRun adds two small stored tensors: over one HTTP connection, and over one socket with one or 32 in flight.
func measureRun(s *launch.Server) error {
	const steps = `"steps":[{"op":"add","inputs":["a","a"]}]}`
	if _, err := request(s, http.MethodPut, "/v1/tensors/a", []byte("[1.5,2,3,4]")); err != nil {
		return err
	}
	check := func(answer []byte, err error) error {
		if err == nil && !bytes.Contains(answer, []byte("[3,4,6,8]")) {
			return fmt.Errorf("the sum is %s", answer)
		}
		return err
	}
	plain, err := dialHTTP(s)
	if err != nil {
		return err
	}
	defer plain.Close()
	prepared := append(post("/v1/run", "", 1+len(steps)), "{"+steps...)
	overHTTP, err := drive(s, 1, func(int, int) (time.Time, error) { return time.Now(), check(plain.infer(prepared)) })
	if err != nil {
		return err
	}
	fmt.Printf("a small run\n  http                 %v\n", overHTTP)

	message := []byte(`{"id":1,"type":"run",` + steps)
	for _, inFlight := range []int{1, 32} {
		socket, err := dialSocket(s)
		if err != nil {
			return err
		}
		defer socket.Close()
		var sent []time.Time
		got, err := drive(s, 1, func(int, int) (due time.Time, err error) {
			for len(sent) < inFlight && err == nil {
				sent, err = append(sent, time.Now()), socket.WriteMessage(websocket.TextMessage, message)
			}
			due, sent = sent[0], sent[1:]
			_, answer, readErr := socket.receive()
			return due, check(answer, cmp.Or(err, readErr))
		})
		if err != nil {
			return err
		}
		fmt.Printf("  socket, %2d in flight %v: %.2f × the rate\n", inFlight, got, got.rate()/overHTTP.rate())
	}
	return nil
}

// The layout of what bench/streams_peer.py writes.
const (
	chunkSamples = 576
	chunkBytes   = 4 * chunkSamples
	streamChunks = 128
	chunkTime    = 32 * time.Millisecond
)

func floatAt(data []byte, i int) float64 {
	return float64(math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:])))
}

func measureVAD(s *launch.Server) error {
	fmt.Printf("silero_vad, %d streams that send without a pause; ONNX Runtime takes %v\n", *busy, *peerTime)
	return driveStreams(s, *busy, false)
}

func measureLive(s *launch.Server) error {
	fmt.Printf("silero_vad, %d streams in real time, which is %.0f chunks a second\n", *live, float64(*live)/chunkTime.Seconds())
	return driveStreams(s, *live, true)
}

// driveStreams has each stream on a connection of its own. In real time a chunk's latency counts from when it was due.
func driveStreams(s *launch.Server, count int, realTime bool) error {
	recorded, err := os.ReadFile(*chunksFile)
	if err != nil {
		return err
	}
	if _, err := request(s, http.MethodGet, "/v1/models/vad", nil); err != nil {
		if err := upload(s, "/v1/models/vad?state=state:stateN", *vadFile); err != nil {
			return err
		}
	}
	const rowBytes = chunkBytes + 4
	rate := binary.LittleEndian.AppendUint64(nil, 16000)
	for transport := range strings.SplitSeq(*transports, ",") {
		err := withClients(s, transport, count, func(clients []client) error {
			first, later := make([][]byte, count), make([][]byte, count)
			for i, c := range clients {
				r := inference{model: "vad", sequence: i + 1, inputs: []oip.Input{input("input", tensor.Float32, 1, chunkSamples), input("sr", tensor.Int64)}}
				later[i] = c.prepare(r)
				r.start = true
				first[i] = c.prepare(r)
			}
			before, began := countRuns(s, "vad"), time.Now()
			got, err := drive(s, count, func(i, round int) (time.Time, error) {
				due := time.Now()
				if realTime {
					due = began.Add(time.Duration(round)*chunkTime + chunkTime*time.Duration(i)/time.Duration(count))
					time.Sleep(time.Until(due))
				}
				length := streamChunks - i%(streamChunks/2) // so that the streams start anew at different times
				at, prepared := round%length, later[i]
				if at == 0 {
					prepared = first[i]
				}
				row := recorded[(i*streamChunks+at)*rowBytes%len(recorded):][:rowBytes]
				answer, err := clients[i].infer(prepared, row[:chunkBytes], rate)
				if err == nil && (len(answer) != 4 || !(math.Abs(floatAt(answer, 0)-floatAt(row, chunkSamples)) < 1e-3)) {
					err = fmt.Errorf("chunk %d of stream %d: %x is not ONNX Runtime's %v", at, i, answer, floatAt(row, chunkSamples))
				}
				return due, err
			})
			if err == nil {
				after := countRuns(s, "vad")
				fmt.Printf("  %-12s%v; %.1f chunks in a run\n", transport, got, (after.Rows-before.Rows)/(after.Runs-before.Runs))
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", transport, err)
		}
	}
	return nil
}

type runCounts struct {
	Rows float64 `json:"inference_count"`
	Runs float64 `json:"execution_count"`
}

// countRuns returns zeros if the server does not say.
func countRuns(s *launch.Server, model string) runCounts {
	var stats struct {
		Models [1]runCounts `json:"model_stats"`
	}
	text, _ := request(s, http.MethodGet, "/v2/models/"+model+"/stats", nil)
	_ = json.Unmarshal(text, &stats)
	return stats.Models[0]
}

// measureBERT has 128 clients send rows of 128 tokens. Each answer must be within 1% of the one that its row got alone.
func measureBERT(s *launch.Server) error {
	const count, length, vocabulary = 128, 128, 30000
	fmt.Printf("bert, %d clients\n", count)
	r := inference{model: "bert", inputs: []oip.Input{input("input_ids", tensor.Int64, 1, length), input("attention_mask", tensor.Int64, 1, length)}}
	mask := tensor.Of(tensor.Shape{length}, slices.Repeat([]int64{1}, length)...).Data
	tokens, alone := make([][]byte, count), make([][]byte, count)
	random := rand.New(rand.NewPCG(1, 0))
	for i := range count * length {
		tokens[i/length] = binary.LittleEndian.AppendUint64(tokens[i/length], random.Uint64N(vocabulary))
	}
	rates := map[string]float64{}
	for _, transport := range []string{"http", "grpc", "http", "grpc"} { // the first two also warm up
		err := withClients(s, transport, count, func(clients []client) error {
			prepared := clients[0].prepare(r)
			for i := 0; i < count && len(rates) == 0; i++ {
				answer, err := clients[0].infer(prepared, tokens[i], mask)
				if err != nil {
					return err
				}
				alone[i] = bytes.Clone(answer)
			}
			got, err := drive(s, count, func(i, _ int) (time.Time, error) {
				due := time.Now()
				answer, err := clients[i].infer(prepared, tokens[i], mask)
				if err == nil && !isNear(answer, alone[i]) {
					err = fmt.Errorf("row %d differs from its lone answer", i)
				}
				return due, err
			})
			if err == nil {
				rates[transport] = got.rate()
				fmt.Printf("  %-12s%v\n", transport, got)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", transport, err)
		}
	}
	fmt.Printf("  gRPC has %.0f%% of HTTP's rate\n", 100*rates["grpc"]/rates["http"])
	return nil
}

func isNear(got, want []byte) bool {
	if len(got) != len(want) || len(want) == 0 {
		return false
	}
	var difference, norm float64
	for i := range len(want) / 4 {
		x, y := floatAt(got, i), floatAt(want, i)
		difference, norm = difference+(x-y)*(x-y), norm+y*y
	}
	return difference <= 1e-4*norm
}
