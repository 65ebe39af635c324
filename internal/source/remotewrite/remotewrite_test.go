package remotewrite_test

import (
	"testing"

	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source/remotewrite"
)

func FuzzRead(f *testing.F) {
	const up = "\x0a\x1d\x0a\x0e\x0a\x08__name__\x12\x02up\x12\x0b\x09\x00\x00\x00\x00\x00\x00\xf0\x3f\x10\x05"
	var sink sampletest.Sink
	if err := remotewrite.Read([]byte(up), &sink); sink.String() != "up value=1 5000000" {
		f.Fatal(&sink, err)
	}
	f.Add([]byte(up + up))
	f.Fuzz(func(t *testing.T, body []byte) {
		var sink sampletest.Sink
		if err := remotewrite.Read(body, &sink); err != nil && sink.String() != "" {
			t.Fatalf("%v, after %s", err, &sink)
		}
	})
}
