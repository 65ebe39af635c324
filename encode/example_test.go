package encode_test

import (
	"fmt"
	"log"
	"math"
	"time"

	"github.com/gputally/gputally/encode"
)

func Example() {
	for _, format := range []string{encode.Influx, encode.JSON} {
		e, err := encode.New(format)
		if err != nil {
			log.Fatal(err)
		}
		e.StartLine("tf_node_resources")
		e.AddTag("pool", "shared a100")
		e.AddTag("node", "gpu-17")
		e.AddField("gpu_count", 8)
		e.AddField("raw_cost", 0.252)
		e.EndLine(time.UnixMilli(1767225600000))
		fmt.Printf("%s", e.Bytes())
	}
	// Output:
	// tf_node_resources,node=gpu-17,pool=shared\ a100 gpu_count=8i,raw_cost=0.252 1767225600000
	// {"measure":"tf_node_resources","tag":{"node":"gpu-17","pool":"shared a100"},"field":{"gpu_count":8,"raw_cost":0.252},"ts":1767225600000}
}

func ExampleEncoder_Err() {
	e, _ := encode.New(encode.Influx)
	e.StartLine("gpu")
	e.AddField("power", math.NaN())
	e.AddField("temperature", 61.0)
	e.EndLine(time.UnixMilli(1767225600000))
	fmt.Printf("%s%v\n", e.Bytes(), e.Err())
	// Output:
	// gpu temperature=61 1767225600000
	// encode: field "power" of "gpu" was left out: the format has no NaN or infinity
}
