package chtest

import (
	"bytes"
	"errors"
	"io"
	"time"

	chproto "github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"
)

// fileRevision is the protocol revision whose blocks are in the Native file format.
const fileRevision = 0

func newBlock() *proto.Block {
	return &proto.Block{ServerContext: &column.ServerContext{Timezone: time.UTC}}
}

// withoutRows returns a new block with the same columns.
func withoutRows(block *proto.Block) (*proto.Block, error) {
	empty := newBlock()
	for _, c := range block.Columns {
		if err := empty.AddColumn(c.Name(), c.Type()); err != nil {
			return nil, err
		}
	}
	return empty, nil
}

func encodeBlock(block *proto.Block, revision uint64) ([]byte, error) {
	var out chproto.Buffer
	err := block.Encode(&out, revision)
	return out.Buf, err
}

// decodeBlocks reads the Native file format.
func decodeBlocks(native []byte) ([]*proto.Block, error) {
	in := chproto.NewReader(bytes.NewReader(native))
	var blocks []*proto.Block
	for {
		block := newBlock()
		err := block.Decode(in, fileRevision)
		if errors.Is(err, io.EOF) && block.Columns == nil {
			return blocks, nil
		}
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block)
	}
}
