package offline

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/service/backup"
)

// WriteBackup writes a backup of a data directory. A server may be running on it.
func WriteBackup(ctx context.Context, dir string, out io.Writer) error {
	snapshot, err := backup.Take(ctx, dir, process.Version(), true)
	if err != nil {
		return err
	}
	return errors.Join(snapshot.Write(out), snapshot.Close())
}

// CopyChecked reads the backup that write makes, on its way to out, and fails if that is not whole.
func CopyChecked(out io.Writer, write func(io.Writer) error) (*backup.Manifest, error) {
	pipeOut, pipeIn := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(io.MultiWriter(out, pipeIn))
		_ = pipeIn.CloseWithError(err) // Closing a pipe never fails.
		written <- err
	}()
	manifest, errChecking := backup.Read(pipeOut, func(string, io.Reader) error { return nil })
	_ = pipeOut.Close()

	// If the check gave up first, the writer has only found the pipe closed.
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return nil, err
	}
	if errChecking != nil {
		return nil, fmt.Errorf("the backup as it came: %w", errChecking)
	}
	return manifest, nil
}
