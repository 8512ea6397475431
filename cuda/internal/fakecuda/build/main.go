// Command build prints the folder of the fake driver's libraries, for tests that start a server with TENSORD_CUDA_PATH.
package main

import (
	"fmt"
	"log"

	"github.com/tensord/tensord/cuda/internal/fakecuda"
)

func main() {
	folder, err := fakecuda.Build()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(folder)
}
