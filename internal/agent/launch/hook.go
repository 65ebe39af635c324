// Package launch runs a training command with the PyTorch hook. [Unpack] writes the hook's files, [Run] runs the
// command, and a [Tail] reads the step files that the hook writes as they grow.
package launch

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gputally/gputally/python"
)

// Unpack writes the hook under dir, and returns the folder to put first on PYTHONPATH. That folder has only
// sitecustomize, so it hides none of the user's modules. Many nodes may unpack into one shared folder at once.
func Unpack(dir string) (string, error) {
	root := filepath.Join(dir, ".hook")
	err := fs.WalkDir(python.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path := filepath.Join(root, name)
		if entry.IsDir() {
			return os.MkdirAll(path, 0o755)
		}
		content, err := python.Files.ReadFile(name)
		if err != nil {
			return err
		}
		return replaceFile(path, content)
	})
	return filepath.Join(root, "inject"), err
}

// replaceFile gives a file some content, unless it has that already. A reader never sees a partly written file.
func replaceFile(path string, content []byte) error {
	existing, _ := os.ReadFile(path) // A file that cannot be read is treated as empty.
	if bytes.Equal(existing, content) {
		return nil
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new")
	if err != nil {
		return err
	}
	_, writeErr := file.Write(content)
	if err := errors.Join(writeErr, file.Chmod(0o644), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
