// Package publicdata gives tests the public files with reference answers. Some
// may not be redistributed, so they are read from GPUTALLY_TESTDATA.
package publicdata

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// Path returns that of a folder or file. Without the data it skips the test, or
// in CI fails it.
func Path(t testing.TB, names ...string) string {
	t.Helper()
	root := cmp.Or(os.Getenv("GPUTALLY_TESTDATA"), "../shared/data")
	if !filepath.IsAbs(root) {
		root = filepath.Join(moduleRoot(t), root)
	}
	if _, err := os.Stat(root); err != nil && os.Getenv("CI") != "" {
		t.Fatalf("CI needs the public data; set GPUTALLY_TESTDATA: %v", err)
	} else if err != nil {
		t.Skip("the public data is not here; set GPUTALLY_TESTDATA")
	}
	return filepath.Join(root, filepath.Join(names...))
}

func moduleRoot(t testing.TB) string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test is not inside the module:", err)
	return ""
}

// Text reads a file.
func Text(t testing.TB, names ...string) string {
	t.Helper()
	data, err := os.ReadFile(Path(t, names...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// JSON decodes a file.
func JSON[T any](t testing.TB, names ...string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(Text(t, names...)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}
