package chtest

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"
	"github.com/ebitengine/purego"
)

// library is chdb, which is the current ClickHouse engine with no server around it.
type library struct {
	// arguments are the command line that each session is opened with.
	arguments []string

	// These are its C functions.
	connect       func(count int32, arguments **byte) *uintptr
	disconnect    func(*uintptr)
	query         func(session uintptr, sql string, size int, format string, formatSize int) uintptr
	resultBuffer  func(result uintptr) *byte
	resultLength  func(result uintptr) int
	resultError   func(result uintptr) string
	destroyResult func(result uintptr)
}

// chdbConfig makes the library itself the cluster's only shard, so Distributed tables need no socket.
const chdbConfig = `<clickhouse>
	<timezone>` + serverZone + `</timezone>
	<tcp_port>9000</tcp_port>
	<remote_servers><tally>
		<shard><replica><host>127.0.0.1</host><port>9000</port></replica></shard>
	</tally></remote_servers>
</clickhouse>`

// loadLibrary loads the library that GPUTALLY_TEST_CHDB names, and sets it up to keep its data in dir.
func loadLibrary(t testing.TB, dir string) *library {
	t.Helper()
	path := os.Getenv("GPUTALLY_TEST_CHDB")
	if _, err := os.Stat(path); err != nil {
		skipOutsideCI(t, "GPUTALLY_TEST_CHDB does not name libchdb.so")
	}
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	must(t, err)
	config := filepath.Join(dir, "config.xml")
	writeFile(t, config, chdbConfig)

	l := &library{arguments: []string{"clickhouse", "--path=" + filepath.Join(dir, "data"), "--config-file=" + config}}
	purego.RegisterLibFunc(&l.connect, handle, "chdb_connect")
	purego.RegisterLibFunc(&l.disconnect, handle, "chdb_close_conn")
	purego.RegisterLibFunc(&l.query, handle, "chdb_query_n")
	purego.RegisterLibFunc(&l.resultBuffer, handle, "chdb_result_buffer")
	purego.RegisterLibFunc(&l.resultLength, handle, "chdb_result_length")
	purego.RegisterLibFunc(&l.resultError, handle, "chdb_result_error")
	purego.RegisterLibFunc(&l.destroyResult, handle, "chdb_destroy_query_result")

	// The Go runtime needs to keep its own signal handlers.
	var enableSignalHandlers func(int32)
	purego.RegisterLibFunc(&enableSignalHandlers, handle, "chdb_set_signal_handlers_enabled")
	enableSignalHandlers(0)
	return l
}

// session has settings and temporary tables of its own. The engine runs for as long as any session is open.
type session struct {
	*library
	handle *uintptr
}

func (l *library) openSession() (*session, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	arguments := make([]*byte, len(l.arguments))
	for i, text := range l.arguments {
		arguments[i] = unsafe.StringData(text + "\x00")
		pinner.Pin(arguments[i])
	}
	handle := l.connect(int32(len(arguments)), &arguments[0])
	if handle == nil {
		return nil, errors.New("chdb did not start")
	}
	return &session{library: l, handle: handle}, nil
}

func (s *session) close() { s.disconnect(s.handle) }

// run runs a statement, and returns its rows in ClickHouse's Native format.
func (s *session) run(sql string) ([]byte, error) {
	const format = "Native"
	result := s.query(*s.handle, sql, len(sql), format, len(format))
	defer s.destroyResult(result)
	message := s.resultError(result)
	if message != "" {
		return nil, errors.New(message)
	}
	return slices.Clone(unsafe.Slice(s.resultBuffer(result), s.resultLength(result))), nil
}

func (s *session) exec(sql string) error {
	_, err := s.run(sql)
	return err
}

func (s *session) selectBlocks(sql string) ([]*proto.Block, error) {
	native, err := s.run(sql)
	if err != nil {
		return nil, err
	}
	return decodeBlocks(native)
}

// describe returns a block with the columns of a query, and no rows.
func (s *session) describe(sql string) (*proto.Block, error) {
	blocks, err := s.selectBlocks("DESCRIBE (" + sql + ")")
	if err != nil {
		return nil, err
	}
	header := newBlock()
	for _, block := range blocks {
		for row := range block.Rows() {
			name := block.Columns[0].Row(row, false).(string)
			engineType := block.Columns[1].Row(row, false).(string)
			if err := header.AddColumn(name, column.Type(engineType)); err != nil {
				return nil, err
			}
		}
	}
	return header, nil
}
