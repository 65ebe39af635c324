package clickhouse

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	scheme          = "clickhouse://"
	defaultDatabase = "gputally"
	defaultUser     = "default"
	defaultPort     = "9000"
	defaultTLSPort  = "9440"
	defaultTimeout  = 10 * time.Second
)

// address is a parsed URL.
type address struct {
	hosts                 []string
	database, clusterName string
	// owner runs our own statements. reader runs users' SQL, unless it has no user name.
	owner, reader   account
	replicated, tls bool
	// timeout limits each short statement.
	timeout time.Duration
}

type account struct{ user, password string }

// No error of parseAddress quotes the URL, since a password with an unescaped character can end up in any
// part of it.
var errURL = errors.New("a ClickHouse URL is clickhouse://USER:PASSWORD@HOST:9000,HOST:9000/DATABASE?cluster=NAME, " +
	"with any of / ? # % in the password percent-encoded")

var (
	plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	hostName  = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)
)

// CheckURL reports what is wrong with the form of a URL, without connecting.
func CheckURL(url string) error {
	_, err := parseAddress(url)
	return err
}

func parseAddress(text string) (*address, error) {
	hostList, parsed, err := splitOffHosts(text)
	if err != nil {
		return nil, err
	}
	password, _ := parsed.User.Password()
	a := &address{
		database: cmp.Or(strings.TrimPrefix(parsed.Path, "/"), defaultDatabase),
		owner: account{
			user:     cmp.Or(parsed.User.Username(), defaultUser),
			password: cmp.Or(password, os.Getenv("CLICKHOUSE_PASSWORD")),
		},
		timeout: defaultTimeout,
	}
	options, err := url.ParseQuery(parsed.RawQuery)
	if err != nil || !plainName.MatchString(a.database) {
		return nil, errURL
	}
	for name := range options {
		if err := a.setOption(name, options.Get(name)); err != nil {
			return nil, err
		}
	}
	for host := range strings.SplitSeq(hostList, ",") {
		if err := a.addHost(host); err != nil {
			return nil, err
		}
	}
	if a.clusterName == "" && (len(a.hosts) > 1 || a.replicated) {
		return nil, errors.New("the ClickHouse URL needs ?cluster=NAME, the name that remote_servers gives its hosts")
	}
	return a, nil
}

// splitOffHosts parses a URL with a stand-in for its list of hosts, since net/url takes only one host.
func splitOffHosts(text string) (hostList string, _ *url.URL, _ error) {
	rest, ok := strings.CutPrefix(text, scheme)
	if !ok {
		return "", nil, errURL
	}
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		end = len(rest)
	}
	start := strings.LastIndex(rest[:end], "@") + 1
	parsed, err := url.Parse(scheme + rest[:start] + "host" + rest[end:])
	if err != nil || parsed.Fragment != "" {
		return "", nil, errURL
	}
	return rest[start:end], parsed, nil
}

// addHost takes a host with or without a port. The default port depends on the tls option.
func (a *address) addHost(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host = strings.Trim(text, "[]")
		port = defaultPort
		if a.tls {
			port = defaultTLSPort
		}
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || !hostName.MatchString(host) {
		return errURL
	}
	a.hosts = append(a.hosts, net.JoinHostPort(host, port))
	return nil
}

func (a *address) setOption(name, value string) error {
	switch name {
	case "cluster":
		a.clusterName = value
	case "sql_user":
		a.reader.user = value
	case "sql_password":
		a.reader.password = value
	case "replicated":
		return parseFlag(name, value, &a.replicated)
	case "tls":
		return parseFlag(name, value, &a.tls)
	case "timeout":
		timeout, err := time.ParseDuration(value)
		if err != nil || timeout < time.Second {
			return errors.New("the ClickHouse URL's timeout must be a time of 1s or more")
		}
		a.timeout = timeout
	default:
		return errors.New("the ClickHouse URL has an unknown option; " +
			"it takes cluster, replicated, sql_user, sql_password, timeout and tls")
	}
	return nil
}

func parseFlag(name, value string, into *bool) error {
	flag, err := strconv.ParseBool(value)
	if err != nil {
		return fmt.Errorf("the ClickHouse URL's %s must be true or false", name)
	}
	*into = flag
	return nil
}
