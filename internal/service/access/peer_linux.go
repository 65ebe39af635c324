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
		return searchProc(client, server) // sandboxes often lack sock_diag
	}
	return uid, err
}

// These three are the structures of linux/inet_diag.h.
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

// askKernel looks one socket up by its two ends.
func askKernel(client, server netip.AddrPort) (int, error) {
	const all = ^uint32(0)
	request := socketRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: all}
	if client.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.ID.Cookie = [2]uint32{all, all}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], server.Port())
	copy(request.ID.Source[:], client.Addr().AsSlice())
	copy(request.ID.Destination[:], server.Addr().AsSlice())

	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	message, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed
	if err := unix.Sendto(socket, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, err
	}
	buffer := make([]byte, 1024)
	length, _, err := unix.Recvfrom(socket, buffer, unix.MSG_DONTWAIT) // the kernel has answered by now
	if err != nil {
		return 0, err
	}

	var answer socketAnswer
	if _, err := binary.Decode(buffer[:length], binary.NativeEndian, &answer); err != nil || answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, errors.New("the kernel does not describe the socket")
	}
	// With no such connection the kernel offers a listener on that port. A socket that no
	// process has any more has no inode, and passes for root's.
	if answer.ID.DestinationPort != request.ID.DestinationPort || answer.Inode == 0 {
		return 0, errNoPeer
	}
	return int(answer.UID), nil
}

// searchProc reads the list of all sockets, which is slow on a busy machine.
func searchProc(client, server netip.AddrPort) (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	endOf := func(address []byte, port uint64) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(address)
		return netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	for _, list := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // netlink, which it advises, has failed
		sockets, err := list()
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return 0, err
		}
		for _, s := range sockets {
			if s.Inode != 0 && endOf(s.LocalAddr, s.LocalPort) == client && endOf(s.RemAddr, s.RemPort) == server {
				return int(s.UID), nil
			}
		}
	}
	return 0, errNoPeer
}
