package backup

import (
	"archive/tar"
	"cmp"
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

const maxManifestBytes = 64 << 20

var errNoBackup = errors.New("it is not a backup of gputally's")

// Read passes each file of a backup to keep, and fails unless the whole is as it was written.
func Read(in io.Reader, keep func(name string, content io.Reader) error) (*Manifest, error) {
	unpacked, err := gzip.NewReader(in)
	if err != nil {
		return nil, errNoBackup
	}
	archive, manifest := tar.NewReader(watched{unpacked}), new(Manifest)
	if header, err := archive.Next(); errors.As(err, new(damage)) {
		return nil, err
	} else if err != nil || header.Name != manifestFile || header.Size > maxManifestBytes {
		return nil, errNoBackup
	} else if err := json.NewDecoder(archive).Decode(manifest); err != nil {
		return nil, damaged(err)
	} else if manifest.Format > newestFormat {
		return nil, migration.TooNew(manifest.Format, newestFormat)
	}
	for left := maps.Clone(manifest.Files); len(left) > 0; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil, damaged(fmt.Errorf("it lacks %s", words.Count(len(left), "file")))
		} else if err != nil {
			return nil, damaged(err)
		}
		if size, listed := left[header.Name]; !listed || size != header.Size || header.Typeflag != tar.TypeReg || !fs.ValidPath(header.Name) {
			return nil, damaged(fmt.Errorf("its manifest does not list %.100q", header.Name))
		}
		if err := keep(header.Name, archive); err != nil {
			return nil, err
		}
		delete(left, header.Name)
	}
	// The checksum is at the end, after tar's padding.
	const mostPadding = 1 << 20
	if _, err := io.CopyN(io.Discard, unpacked, mostPadding); !errors.Is(err, io.EOF) {
		return nil, damaged(cmp.Or(err, errors.New("more follows its end")))
	}
	return manifest, nil
}

type damage struct{ error }

func damaged(err error) error {
	if errors.As(err, new(damage)) {
		return err
	}
	return damage{fmt.Errorf("it is cut off or damaged: %w", err)}
}

// watched tells the errors of reading from those of keeping.
type watched struct{ io.Reader }

func (w watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}
