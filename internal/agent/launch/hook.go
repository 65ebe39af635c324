// Package launch runs a training command with the PyTorch hook, and reads its step files as they grow.
package launch

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gputally/gputally/python"
)

// Unpack writes the hook under dir, and returns the folder to put first on PYTHONPATH. That has
// only sitecustomize, so it hides no module of the user's. Many nodes may do this at once.
func Unpack(dir string) (string, error) {
	root := filepath.Join(dir, ".hook")
	return filepath.Join(root, "inject"), fs.WalkDir(python.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(root, name)
		if err != nil || entry.IsDir() {
			return errors.Join(err, os.MkdirAll(path, 0o755))
		}
		content, err := python.Files.ReadFile(name)
		if there, _ := os.ReadFile(path); err != nil || bytes.Equal(there, content) {
			return err
		}
		file, err := os.CreateTemp(filepath.Dir(path), ".new")
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		if err = errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
			return errors.Join(err, os.Remove(file.Name()))
		}
		return os.Rename(file.Name(), path)
	})
}
