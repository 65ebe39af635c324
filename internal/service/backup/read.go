package backup

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"

	"github.com/klauspost/compress/gzip"

	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	maxManifestBytes = 64 << 20
	// maxPaddingBytes bounds what may follow the last file. tar pads an archive with zeros.
	maxPaddingBytes = 1 << 20
)

var errNotABackup = errors.New("it is not a backup of gputally's")

// Read passes each file of a backup to keep. It fails unless the whole backup is as it was written.
func Read(in io.Reader, keep func(name string, content io.Reader) error) (*Manifest, error) {
	decompressed, err := gzip.NewReader(in)
	if err != nil {
		return nil, errNotABackup
	}
	archive := tar.NewReader(damageReader{decompressed})
	manifest, err := readManifest(archive)
	if err != nil {
		return nil, err
	}
	if err := readFiles(archive, manifest, keep); err != nil {
		return nil, err
	}
	if err := readToEnd(decompressed); err != nil {
		return nil, err
	}
	return manifest, nil
}

func readManifest(archive *tar.Reader) (*Manifest, error) {
	header, err := archive.Next()
	if isDamage(err) {
		return nil, err
	}
	if err != nil || header.Name != manifestFile || header.Size > maxManifestBytes {
		return nil, errNotABackup
	}

	manifest := new(Manifest)
	if err := json.NewDecoder(archive).Decode(manifest); err != nil {
		return nil, asDamage(err)
	}
	if manifest.Format > newestFormat {
		return nil, migration.TooNew(manifest.Format, newestFormat)
	}
	return manifest, nil
}

// readFiles passes on exactly the files that the manifest lists, each of them once.
func readFiles(archive *tar.Reader, manifest *Manifest, keep func(name string, content io.Reader) error) error {
	remaining := maps.Clone(manifest.Files)
	for len(remaining) > 0 {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return asDamage(fmt.Errorf("it lacks %s", words.Count(len(remaining), "file")))
		}
		if err != nil {
			return asDamage(err)
		}

		size, isListed := remaining[header.Name]
		isLocalFile := header.Typeflag == tar.TypeReg && fs.ValidPath(header.Name)
		if !isListed || size != header.Size || !isLocalFile {
			return asDamage(fmt.Errorf("its manifest does not list %.100q", header.Name))
		}
		if err := keep(header.Name, archive); err != nil {
			return err
		}
		delete(remaining, header.Name)
	}
	return nil
}

// readToEnd skips tar's padding, because gzip verifies its checksum only at the end of the stream.
func readToEnd(decompressed io.Reader) error {
	_, err := io.CopyN(io.Discard, decompressed, maxPaddingBytes)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return asDamage(err)
	}
	return asDamage(errors.New("more follows its end"))
}

// damageError says that the backup itself is at fault, and not the place that it is copied to.
type damageError struct{ error }

func isDamage(err error) bool {
	return errors.As(err, new(damageError))
}

func asDamage(err error) error {
	if isDamage(err) {
		return err
	}
	return damageError{fmt.Errorf("it is cut off or damaged: %w", err)}
}

// damageReader marks its read errors as damage. When the keep function of Read fails to copy a
// file, the message then tells a bad backup from a bad destination.
type damageReader struct{ io.Reader }

func (r damageReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = asDamage(err)
	}
	return n, err
}
