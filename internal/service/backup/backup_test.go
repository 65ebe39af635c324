package backup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/store/sqlite"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func passes(string) error { return nil }

// tarOf takes pairs of name and content.
func tarOf(t testing.TB, files ...string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for i := 0; i < len(files); i += 2 {
		must(t, archive.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))}))
		_, err := io.WriteString(archive, files[i+1])
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

func gzipped(plain []byte) *bytes.Buffer {
	var out bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&out, gzip.HuffmanOnly)
	_, _ = packer.Write(plain)
	_ = packer.Close()
	return &out
}

func TestEveryCutAndEveryChangedByteIsNoticed(t *testing.T) {
	dir := t.TempDir()
	books, err := sqlite.Open(t.Context(), dir)
	must(t, err)
	defer books.Close()
	snapshot, err := backup.Take(t.Context(), dir, "test", true)
	must(t, err)
	if _, err := backup.Take(t.Context(), dir, "test", true); !errors.Is(err, backup.ErrBusy) {
		t.Error(err)
	}
	var whole bytes.Buffer
	must(t, errors.Join(snapshot.Write(&whole), snapshot.Close()))
	read := func(file []byte) (all string, err error) {
		_, err = backup.Read(bytes.NewReader(file), func(_ string, content io.Reader) error {
			text, err := io.ReadAll(content)
			all += string(text)
			return err
		})
		return all, err
	}
	want, err := read(whole.Bytes())
	must(t, err)
	for at := range whole.Len() {
		changed := bytes.Clone(whole.Bytes())
		changed[at] ^= 0x10
		if _, err := read(changed[:at]); err == nil {
			t.Fatal("it was read when cut at", at)
		}
		// Some bytes of gzip's header mean nothing, so a change may also be read correctly.
		if got, err := read(changed); err == nil && got != want {
			t.Fatal("it was misread with a change at", at)
		}
	}
}

func TestWhatIsRefusedLeavesNoData(t *testing.T) {
	const manifest = "gputally-backup.json"
	for why, files := range map[string][]string{
		"not a backup":          {"books.db", ""},
		"it has format 2":       {manifest, `{"format": 2}`},
		"it lacks 1 file":       {manifest, `{"files": {"a": 1, "b": 1}}`, "a", "1"},
		`does not list "b"`:     {manifest, `{"files": {"a": 1}}`, "b", "1"},
		`not list "../outside"`: {manifest, `{"files": {"../outside": 1}}`, "../outside", "1"},
	} {
		parent := t.TempDir()
		_, err := backup.Restore(gzipped(tarOf(t, files...)), filepath.Join(parent, "data"), passes)
		left, _ := fs.Glob(os.DirFS(parent), "*/[^LR]*") // all but the lock and the mark
		if err == nil || !strings.Contains(err.Error(), why) || len(left) > 0 {
			t.Error(why, err, left)
		}
		wantMarked := why != "not a backup"
		if isMarked := sqlite.IsHalfRestored(filepath.Join(parent, "data")); isMarked != wantMarked {
			t.Errorf("%s: that the directory is marked is %t", why, isMarked)
		}
	}
}

func FuzzRead(f *testing.F) {
	const manifest = `{"format": 1, "files": {"FORMAT": 2, "samples/a": 1}}`
	f.Add(tarOf(f, "gputally-backup.json", manifest, "FORMAT", "4\n", "samples/a", "1"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		kept := 0
		manifest, err := backup.Read(gzipped(archive), func(name string, _ io.Reader) error {
			kept++
			if !filepath.IsLocal(name) {
				t.Fatal(name)
			}
			return nil
		})
		if err == nil && kept != len(manifest.Files) {
			t.Fatal(kept, manifest)
		}
	})
}
