// Command clients is the Go client's part of measure.py. Its arguments are the URL, the model's input and a count of requests.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/tensord/tensord/api"
	"github.com/tensord/tensord/tensor"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("measure.py runs this")
	}
	if err := measure(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func measure(url, port, requests string) error {
	count, err := strconv.Atoi(requests)
	if err != nil {
		return err
	}
	client, err := api.NewClientWithResponses(url)
	if err != nil {
		return err
	}
	pixels := make([]float32, 3*256*320)
	for i := range pixels {
		pixels[i] = float32(i % 251)
	}
	var answer *api.Answer
	seconds, sum := make([]float64, count), 0.0
	for i := range seconds {
		start := time.Now()
		answer, err = client.InferTensors(context.Background(), "m", nil, api.InferRequest{}, api.Tensors{port: tensor.Of(tensor.Shape{1, 3, 256, 320}, pixels...)})
		if err != nil {
			return err
		}
		seconds[i] = time.Since(start).Seconds()
	}
	for _, output := range answer.Outputs {
		for i := range output.Len() {
			sum += output.Float(i)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"seconds": seconds, "sum": sum})
}
