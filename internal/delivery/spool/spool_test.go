package spool_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gputally/gputally/internal/delivery/spool"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/testkit/damagetest"
)

func TestFormat1StillOpens(t *testing.T) {
	dir := t.TempDir()
	errCopy := os.CopyFS(dir, os.DirFS("testdata"))
	s, err := spool.Open(t.Context(), filepath.Join(dir, "format1.db"), 1<<20)
	if err := errors.Join(errCopy, err); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, want := range []string{
		"m,k=a v=1i 1767225600000000000\nm,k=a v=3i 1767225610000000000",
		`m,k=a v=5i,f=0.25,u=7u,b=true,s="x" 1796040000000000000`,
		"m,k=a v=5.5,T=1 1796040000000000000",
	} {
		var got sampletest.Sink
		position, err := s.Peek(t.Context(), &got.Batch, 1)
		if err := errors.Join(err, s.Remove(t.Context(), position)); err != nil || got.String() != want {
			t.Fatal(&got, err)
		}
	}
	if rows, bytes := s.Size(); rows != 0 || bytes != 0 {
		t.Errorf("%d rows in %d bytes are left", rows, bytes)
	}
}

func TestADamagedSpoolGivesItsRowsOrAnError(t *testing.T) {
	drain := func(path string) (rows string, _ error) {
		s, err := spool.Open(t.Context(), path, 1<<20)
		if err != nil {
			return "", err
		}
		defer s.Close()
		var got sampletest.Sink
		_, err = s.Peek(t.Context(), &got.Batch, 1<<20)
		return got.String(), err
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "format1.db")
	errCopy := os.CopyFS(dir, os.DirFS("testdata"))
	want, err := drain(path)
	if err := errors.Join(errCopy, err); err != nil || want == "" {
		t.Fatal(want, err)
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		how, mend := damagetest.Damage(t, random, path)
		// A file that is cut to nothing is a new spool. The time of its rows is then unknown.
		if got, err := drain(path); err == nil && got != want && how != "cut at 0" {
			t.Fatalf("with %s it has\n%s", how, got)
		}
		mend()
	}
}
