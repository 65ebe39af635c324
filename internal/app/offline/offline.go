// Package offline works on a data directory that no server has open: it issues tokens, verifies and
// restores, and migrates to PostgreSQL and ClickHouse.
package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// Admin is the books of a stopped server, as the user of this machine may change them. Whoever can open
// the files needs no token, but what they do is audited.
type Admin struct {
	Keys  *access.Keyring
	audit *audit.Log
	who   access.Identity
}

// WithAdmin opens a data directory, or creates it, for the time that work takes.
func WithAdmin(ctx context.Context, dir string, stderr io.Writer, work func(*Admin) error) (err error) {
	books, err := sqlite.Open(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, books.Close()) }()
	keys, err := access.Open(ctx, books, time.Now)
	if err != nil {
		return err
	}
	warnings := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return work(&Admin{
		Keys:  keys,
		audit: &audit.Log{Books: books, Now: time.Now, Logger: warnings},
		who:   access.Local(cmp.Or(process.Login(), "unknown"), access.ByMachine),
	})
}

// CreateToken issues a token.
func (a *Admin) CreateToken(ctx context.Context, request access.NewToken) (issued *access.Issued, _ error) {
	err := a.audit.Do(ctx, a.who, "create token", fmt.Sprintf("%+v", request), func() (err error) {
		issued, err = a.Keys.Issue(ctx, request, a.who)
		return err
	})
	return issued, err
}

// RevokeToken ends a token.
func (a *Admin) RevokeToken(ctx context.Context, name string) (revoked *access.Token, _ error) {
	err := a.audit.Do(ctx, a.who, "revoke token", name, func() (err error) {
		revoked, err = a.Keys.Revoke(ctx, name)
		return err
	})
	return revoked, err
}

// ListTokens returns the tokens of a data directory, which must exist.
func ListTokens(ctx context.Context, dir string, stderr io.Writer) (tokens []access.Token, _ error) {
	if err := sqlite.CheckExists(dir); err != nil {
		return nil, err
	}
	err := WithAdmin(ctx, dir, stderr, func(admin *Admin) error {
		tokens = admin.Keys.Tokens()
		return nil
	})
	return tokens, err
}
