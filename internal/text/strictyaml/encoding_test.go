package strictyaml_test

import (
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestFilesAsWindowsSavesThem(t *testing.T) {
	for name, form := range map[string]encoding.Encoding{
		"UTF-8 with a byte order mark": unicode.UTF8BOM,
		"UTF-16LE":                     unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":                     unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		text, err := form.NewEncoder().String("```yaml\r\nsite_name: café\r\n```\r\n")
		if err != nil {
			t.Fatal(err)
		}
		if got, err := load(text); err != nil || got != "café" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
