package chtest

import (
	"cmp"
	"io"
	"iter"
	"maps"
	"net"
	"regexp"
	"strconv"

	"github.com/ClickHouse/ch-go/compress"
	chproto "github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"github.com/gputally/gputally/internal/store/clickhouse/sqlguard"
)

// wireRevision is the protocol revision that the server claims. It is the first that sends settings as text,
// and so has the fewest other fields to skip.
const wireRevision = proto.DBMS_MIN_REVISION_WITH_SETTINGS_SERIALIZED_AS_STRINGS + 1

// wire is the server's side of ClickHouse's native protocol. Its methods return no errors: the first one is
// kept in err.
type wire struct {
	conn net.Conn
	in   *chproto.Reader
	out  chproto.Buffer
	err  error
}

func newWire(conn net.Conn) *wire { return &wire{conn: conn, in: chproto.NewReader(conn)} }

func (w *wire) keepError(err error) { w.err = cmp.Or(w.err, err) }

func (w *wire) readNumber() uint64 {
	number, err := w.in.UVarInt()
	w.keepError(err)
	return number
}

func (w *wire) readText() string {
	text, err := w.in.Str()
	w.keepError(err)
	return text
}

func (w *wire) skipNumbers(count int) {
	for range count {
		w.readNumber()
	}
}

func (w *wire) skipTexts(count int) {
	for range count {
		w.readText()
	}
}

// send adds ints and strings to the output buffer, and sends all of that.
func (w *wire) send(values ...any) {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			w.out.PutString(value)
		case int:
			w.out.PutUVarInt(uint64(value))
		}
	}
	_, err := w.conn.Write(w.out.Buf)
	w.keepError(err)
	w.out.Reset()
}

// handshake answers the client's hello, and returns the database that it asked for.
func (w *wire) handshake() (database string) {
	w.skipNumbers(1) // packet type
	w.skipTexts(1)   // client name
	w.skipNumbers(3) // major version, minor version, revision
	database = w.readText()
	w.skipTexts(2) // user, password

	const name, major, minor, patch = "chdb", 26, 7, 0
	w.send(proto.ServerHello, name, major, minor, wireRevision, serverZone, name, patch)
	return database
}

type request struct {
	sql string
	// settings are in the form that SET takes.
	settings []string
	// tables are the external tables that came with the query.
	tables map[string]*proto.Block
}

// readRequest reads the rest of a query packet, and the blocks that follow it.
func (w *wire) readRequest() request {
	var r request
	w.skipTexts(1) // query id
	w.skipClientInfo()
	for {
		name := w.readText()
		if name == "" {
			break
		}
		w.skipNumbers(1) // flags
		r.settings = append(r.settings, name+" = "+sqlguard.Literal(w.readText()))
	}
	w.skipNumbers(2) // processing stage, whether blocks are compressed
	r.sql = w.readText()
	r.tables = maps.Collect(w.readBlocks())
	return r
}

func (w *wire) skipClientInfo() {
	w.skipNumbers(1) // kind of query
	w.skipTexts(3)   // initial user, query id and address
	w.skipNumbers(1) // interface
	w.skipTexts(3)   // system user, host name, client name
	w.skipNumbers(3) // major version, minor version, revision
	w.skipTexts(1)   // quota key
	w.skipNumbers(1) // patch version
}

// readBlocks yields each block with the name of its table, up to the empty block that ends the series.
func (w *wire) readBlocks() iter.Seq2[string, *proto.Block] {
	return func(yield func(string, *proto.Block) bool) {
		for {
			table, block := w.readBlock()
			if w.err != nil || len(block.Columns) == 0 || !yield(table, block) {
				return
			}
		}
	}
}

func (w *wire) readBlock() (table string, block *proto.Block) {
	block = newBlock()
	if w.readNumber() != proto.ClientData {
		w.keepError(io.ErrUnexpectedEOF)
		return "", block
	}
	table = w.readText()
	w.in.EnableCompression()
	defer w.in.DisableCompression()
	w.keepError(block.Decode(w.in, wireRevision))
	return table, block
}

func (w *wire) sendBlocks(blocks ...*proto.Block) {
	compressor := compress.NewWriter(0, compress.LZ4)
	for _, block := range blocks {
		encoded, err := encodeBlock(block, wireRevision)
		w.keepError(err)
		w.keepError(compressor.Compress(encoded))
		w.out.PutByte(proto.ServerData)
		w.out.PutString("") // table name
		w.out.PutRaw(compressor.Data)
		w.send()
	}
}

// codedMessage splits an error of the library into its code, if it has one, and the rest.
var codedMessage = regexp.MustCompile(`(?s)^(?:Code: (\d+)\. )?(.*)`)

func (w *wire) sendException(err error) {
	match := codedMessage.FindStringSubmatch(err.Error())
	code, _ := strconv.ParseInt(match[1], 10, 32) // A missing code becomes 0.
	message := match[2]
	w.out.PutByte(proto.ServerException)
	w.out.PutInt32(int32(code))
	const stackTrace, hasNested = "", 0
	w.send("DB::Exception", message, stackTrace, hasNested)
}
