package sandbox

import (
	"fmt"
	"io/fs"
	"net"
)

const (
	// OwnDir is a read-only directory inside, and the place for Layout.Files
	// that replace nothing.
	OwnDir = "/run/postern"
	// BinDir holds Layout.Programs.
	BinDir = OwnDir + "/bin"
	// SocketPath is where Inside.Socket listens.
	SocketPath = OwnDir + "/proxy.sock"
	// SSHAgentPath is where Inside.SSHAgent listens.
	SSHAgentPath = OwnDir + "/ssh-agent.sock"
)

// A Layout says what exists inside, besides the system directories, which are
// read-only, and a fresh /proc, /dev, /tmp and /run. All paths are absolute.
type Layout struct {
	// Read and Write are files and directories of the host. Each appears at
	// its own path.
	Read, Write []string
	// Overlays keep the changes to directories of Write from the host.
	Overlays []Overlay
	// Binds show directories of the host in OwnDir.
	Binds []Bind
	// ShadowRoots are the directories of Write in which SetShadows may mount, free of links.
	// ShadowStore is the host's directory that has the sources. Both are set, or neither.
	ShadowRoots []string
	ShadowStore string
	// Sockets are Unix sockets of the host that may be connected to.
	Sockets []string
	// Home is where the private home appears. It is kept in the host's
	// directory HomeStore, or in memory if that is empty.
	Home, HomeStore string
	// Fence keeps writes beside a grant out of the private home and /tmp.
	Fence Fence
	// Hide takes paths out of view. Within Write they read as empty.
	Hide []string
	// Protect makes paths within Write read-only.
	Protect []string
	// Files last for the run. They are shown in place of system files, in
	// OwnDir, or in the private home. A name that ends in a slash is a writable
	// directory in memory.
	Files map[string][]byte
	// SlowFiles are Files whose content is worked out while the root is built.
	SlowFiles []SlowFile
	// LocalPorts each get a listener on the sandbox's loopback.
	LocalPorts []uint16
	// SSHAgent asks for Inside.SSHAgent.
	SSHAgent bool
	// Programs are files of the host that appear in BinDir, by name.
	Programs map[string]string
}

// An Overlay has what is written below Path go to Upper, in the format of
// Linux's overlayfs with user.* attributes. Work is an empty directory on the
// same file system as Upper.
type Overlay struct{ Path, Upper, Work string }

// A Bind shows the host's Source at Path.
type Bind struct {
	Source, Path string
	Writable     bool
}

// A Shadow keeps the sandbox from changing a file or directory of the host, and may give it a copy instead.
type Shadow struct {
	Root string // one of Layout.ShadowRoots
	Path string // from Root
	// Parent is the inode of the directory that has the name, and Type what the name is.
	// If either changes, the shadow is not mounted again.
	Parent uint64
	Type   fs.FileMode
	// Source is the copy's path from Layout.ShadowStore. With none, the host's own is shown read-only.
	Source string
	// Except are directories below Path, and below Source, where the host's own stay writable.
	Except []string
	// IsMask makes Source read-only, and keeps the directories above Path from being renamed. Parent does not count then.
	IsMask bool
}

// A SlowFile is one content at several paths.
type SlowFile struct {
	Paths []string
	// Content is called at most once, during Build. If it is empty, the paths are left as they are.
	Content func() []byte
}

// A Fence makes Dir read-only, with only the way to the grants in it, unless Dir is
// empty or is itself within a grant. Note is shown at NotePath if that is in a read-only
// directory that the sandbox has made up. The paths are free of links. Without
// mounts a Fence has no effect, and the host's own directory is closed.
type Fence struct {
	Dir, NotePath string
	Note          []byte
}

// Inside holds the sockets that the sandbox can reach. The caller must serve
// and close them.
type Inside struct {
	Proxy  net.Listener // on 127.0.0.1, at a free port
	Socket net.Listener // at SocketPath
	// SSHAgent is at SSHAgentPath. It is nil unless the Layout asks for it.
	SSHAgent net.Listener
	// CatchAll gets every TCP connection to an address that is not the
	// sandbox's own, as the connection's local address. It is empty if the
	// kernel lacks nftables' tproxy; Listen then stands in for it.
	CatchAll []net.Listener
	Local    []net.Listener // for Layout.LocalPorts
	// DNSStream and DNSPackets are port 53, which /etc/resolv.conf names.
	DNSStream  net.Listener
	DNSPackets net.PacketConn

	// LandlockABI is the version of Landlock that Run enforces.
	LandlockABI int

	dial   func(port uint16) (net.Conn, error)
	listen func(port uint16) ([]net.Listener, error)
}

// Dial connects to a server inside that listens on a port of the loopback,
// for either IP version. It never reaches one of Inside's own listeners.
func (in *Inside) Dial(port uint16) (net.Conn, error) {
	conn, err := in.dial(port)
	if err != nil {
		return nil, fmt.Errorf("connect to port %d inside: %w", port, err)
	}
	return conn, nil
}

// Listen returns listeners as for one more of Layout.LocalPorts. Where there is no CatchAll they
// are on every address, and so get the connections to that port which it would have.
func (in *Inside) Listen(port uint16) ([]net.Listener, error) {
	listeners, err := in.listen(port)
	if err != nil {
		err = fmt.Errorf("listen on port %d inside: %w", port, err)
	}
	return listeners, err
}
