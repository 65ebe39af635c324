package stream_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func tarred(text string) string {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	_ = w.WriteHeader(&tar.Header{Name: "jobs.txt", Size: int64(len(text))})
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func TestOpenGivesTheText(t *testing.T) {
	for name, c := range map[string]struct{ file, want, layout string }{
		"plain":                 {"a,é\n", "a,é\n", ""},
		"BOM":                   {"\xef\xbb\xbfa,é\n", "a,é\n", ""},
		"UTF-16, little-endian": {"\xff\xfea\x00,\x00\xe9\x00\n\x00", "a,é\n", "UTF-16"},
		"UTF-16, big-endian":    {"\xfe\xff\x00a\x00,\x00\xe9\x00\n", "a,é\n", "UTF-16"},
		"UTF-16 with no mark":   {"a\x00,\x00\x16\x04,\x001\x00\n\x00", "a,Ж,1\n", "UTF-16"},
		"gzip of UTF-16":        {gzipped("\xff\xfea\x00\n\x00"), "a\n", "gzip, UTF-16"},
		"old Mac":               {"a\rb\r", "a\nb\n", "CR line ends"},
		"unit separators":       {strings.Repeat("a\x1fb\x01", 20), strings.Repeat("a\x1fb\x01", 20), ""},
		"padded with zeros":     {"a\n" + strings.Repeat("\x00", 99), "a\n" + strings.Repeat("\x00", 99), ""},
		"starts like a program": {"MZ,gpus\n", "MZ,gpus\n", ""},
	} {
		text, err := stream.Open(strings.NewReader(c.file), 0)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		got, err := io.ReadAll(text)
		if err != nil || string(got) != c.want || strings.Join(text.Layout, ", ") != c.layout {
			t.Errorf("%s: got %q as %q, %v", name, got, text.Layout, err)
		}
	}
}

func TestOpenNamesWhatItCannotRead(t *testing.T) {
	for want, file := range map[string]string{
		"in the old format":          "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
		"zstdcat":                    "\x28\xb5\x2f\xfd\x04",
		"xzcat":                      "\xfd7zXZ\x00\x00",
		"bzcat":                      "BZh91AY&SY",
		"Parquet":                    "PAR1\x15\x04",
		"a PDF":                      "%PDF-1.7\n",
		"a tar archive":              gzipped(tarred("a,b\n")),
		"not a text file":            strings.Repeat("\x02\x03\x04", 9),
		"the gzip header is damaged": "\x1f\x8b\x00",
	} {
		_, err := stream.Open(strings.NewReader(file), 0)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheLimitAppliesToUnpackedText(t *testing.T) {
	file := gzipped(strings.Repeat("a\n", 1000))
	if _, err := stream.Open(strings.NewReader(file), 2000); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := stream.Open(strings.NewReader(file), 1999); !errors.Is(err, stream.ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
}

func TestLinesBeforeACutAreStillRead(t *testing.T) {
	const trailerSize = 8
	file := gzipped("one\r\ntwo\n")
	text, err := stream.Open(strings.NewReader(file[:len(file)-trailerSize]), 0)
	if err != nil {
		t.Fatal(err)
	}
	out := source.NewResult("file")
	var lines []string
	err = stream.Lines(text, out, func(_ int, line []byte) error {
		lines = append(lines, string(line))
		return nil
	})
	if err != nil || !slices.Equal(lines, []string{"one", "two"}) {
		t.Errorf("got %q, %v", lines, err)
	}
	if len(out.Problems) != 1 || out.Problems[0].Line != 3 || !strings.Contains(out.Problems[0].Message, "cut off") {
		t.Errorf("problems: %v", out.Problems)
	}
}
