package access_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/store/sqlite"
)

func TestSessionsFollowTheGroupsOfTheDay(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	books, err := sqlite.Open(t.Context(), t.TempDir())
	must(err)
	defer books.Close()
	now := time.Now()
	var keys *access.Keyring
	groups := map[string]access.Rights{
		"admins":  {Role: access.Admin, Scope: fleet.AllAccounts()},
		"finance": {Role: access.Viewer, Scope: fleet.AllAccounts()},
		"red":     {Role: access.Viewer, Scope: fleet.Accounts("red")},
		"blue":    {Role: access.Viewer, Scope: fleet.Accounts("blue")},
	}
	reopen := func() {
		keys, err = access.Open(t.Context(), books, func() time.Time { return now })
		must(err)
		keys.Configure(access.Settings{Groups: groups})
	}
	signIn := func(groups ...string) string {
		now = now.Add(time.Second)
		secret, err := keys.StartSession(t.Context(), access.Person{Name: "ann", Groups: groups})
		must(err)
		return secret
	}
	is := func(secret, want string) {
		t.Helper()
		who, ok := keys.Identify(secret)
		if got := fmt.Sprint(ok, " ", who.Role, " ", who.Scope.All(), " ", who.Scope.List()); got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
	const nobody = "false  false []"
	reopen()
	stranger := access.Person{Name: "bob", Groups: []string{"Red", "other"}}
	if _, err := keys.StartSession(t.Context(), stranger); !errors.Is(err, access.ErrNoGroup) {
		t.Error(err)
	}
	first := signIn("red")
	both := signIn("red", "other", "blue")
	is(signIn("red", "finance", "blue"), "true viewer true []")
	is(signIn("finance", "admins", "red"), "true admin true []")
	reopen()
	is(both, "true viewer false [red blue]")
	delete(groups, "red")
	reopen()
	is(both, "true viewer false [blue]")
	is(first, nobody)

	// One person cannot fill the books.
	var latest string
	for range 20 {
		latest = signIn("blue")
	}
	is(both, nobody)
	ended := signIn("blue")
	must(keys.EndSession(t.Context(), ended))
	reopen()
	is(ended, nobody)
	is(latest, "true viewer false [blue]")
	now = now.Add(access.SessionLife)
	is(latest, nobody)
}
