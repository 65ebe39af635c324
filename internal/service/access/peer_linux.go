package access

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// PeerUser returns the id of the user whose process has the client's end of a TCP connection
// within this machine. The kernel says so, and no client can claim to be another.
func PeerUser(client, server netip.AddrPort) (int, error) {
	uid, err := askKernel(client, server)
	if err != nil && !errors.Is(err, errNoPeer) {
		return searchProc(client, server) // Sandboxes often lack sock_diag.
	}
	return uid, err
}

// These mirror inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg in linux/inet_diag.h.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	socketRequest struct {
		Header                     unix.NlMsghdr
		Family, Protocol, Ext, Pad uint8
		States                     uint32
		ID                         socketID
	}
	socketAnswer struct {
		Header                                     unix.NlMsghdr
		Family, State, Timer, Retransmits          uint8
		ID                                         socketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

// askKernel looks one socket up by its two ends, with the sock_diag protocol of netlink.
func askKernel(client, server netip.AddrPort) (int, error) {
	request := newSocketRequest(client, server)
	reply, err := exchangeWithKernel(request)
	if err != nil {
		return 0, err
	}

	var answer socketAnswer
	_, err = binary.Decode(reply, binary.NativeEndian, &answer)
	if err != nil || answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, errors.New("the kernel does not describe the socket")
	}
	// If there is no such connection, the kernel may describe a listener on that port.
	isOtherSocket := answer.ID.DestinationPort != request.ID.DestinationPort
	// A socket that its process has closed has no inode, and is reported as root's.
	isClosed := answer.Inode == 0
	if isOtherSocket || isClosed {
		return 0, errNoPeer
	}
	return int(answer.UID), nil
}

func newSocketRequest(client, server netip.AddrPort) socketRequest {
	const (
		allStates = ^uint32(0)
		noCookie  = ^uint32(0)
	)
	request := socketRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: allStates}
	if client.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{
		Len:   uint32(binary.Size(request)),
		Type:  unix.SOCK_DIAG_BY_FAMILY,
		Flags: unix.NLM_F_REQUEST,
	}
	request.ID.Cookie = [2]uint32{noCookie, noCookie}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], server.Port())
	copy(request.ID.Source[:], client.Addr().AsSlice())
	copy(request.ID.Destination[:], server.Addr().AsSlice())
	return request
}

func exchangeWithKernel(request socketRequest) (reply []byte, _ error) {
	const maxReplyBytes = 1024
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)

	message, _ := binary.Append(nil, binary.NativeEndian, request) // A struct of fixed size cannot fail.
	if err := unix.Sendto(socket, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	// The kernel answers before Sendto returns, so there is nothing to wait for.
	reply = make([]byte, maxReplyBytes)
	length, _, err := unix.Recvfrom(socket, reply, unix.MSG_DONTWAIT)
	if err != nil {
		return nil, err
	}
	return reply[:length], nil
}

// searchProc reads the list of all sockets in /proc, which is slow on a busy machine.
func searchProc(client, server netip.AddrPort) (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	//nolint:staticcheck // These are deprecated in favour of netlink, which has just failed.
	lists := []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6}
	for _, list := range lists {
		sockets, err := list()
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return 0, err
		}
		for _, socket := range sockets {
			local := addrPortOf(socket.LocalAddr, socket.LocalPort)
			remote := addrPortOf(socket.RemAddr, socket.RemPort)
			if socket.Inode != 0 && local == client && remote == server {
				return int(socket.UID), nil
			}
		}
	}
	return 0, errNoPeer
}

func addrPortOf(address []byte, port uint64) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port))
}
