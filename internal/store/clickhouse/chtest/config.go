package chtest

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

// serverZone is not UTC, so that tests notice a statement which counts on the server's zone.
const serverZone = "Asia/Kolkata"

// config returns a server's config.xml.
func (c *Cluster) config(server int, replicationAddress string) string {
	listenHost := "127.0.0.1"
	if c.options.AnyAddress {
		listenHost = "0.0.0.0"
	}
	data := c.Data(server)
	return `<yandex>
		<logger><level>information</level><console>1</console></logger>
		<listen_host>` + listenHost + `</listen_host>
		<tcp_port>` + portOf(c.Addresses[server]) + `</tcp_port>
		<path>` + data + `/</path>
		<tmp_path>` + data + `/tmp/</tmp_path>
		<users_config>users.xml</users_config>
		<mark_cache_size>268435456</mark_cache_size>
		<timezone>` + serverZone + `</timezone>
		<remote_servers><tally>` + c.shardsConfig() + `</tally></remote_servers>
		` + c.replicationConfig(server, replicationAddress) + `
	</yandex>`
}

func (c *Cluster) shardsConfig() string {
	var config strings.Builder
	for replicas := range slices.Chunk(c.Addresses, c.options.Replicas) {
		config.WriteString("<shard><internal_replication>true</internal_replication>")
		for _, address := range replicas {
			config.WriteString("<replica>" + hostAndPort(address) + "</replica>")
		}
		config.WriteString("</shard>")
	}
	return config.String()
}

func (c *Cluster) replicationConfig(server int, address string) string {
	if c.options.ZooKeeper == "" {
		return ""
	}
	return `<zookeeper><node>` + hostAndPort(c.options.ZooKeeper) + `</node></zookeeper>
		<macros><replica>r` + strconv.Itoa(server) + `</replica></macros>
		<interserver_http_host>127.0.0.1</interserver_http_host>
		<interserver_http_port>` + portOf(address) + `</interserver_http_port>`
}

func hostAndPort(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return "<host>" + host + "</host><port>" + port + "</port>"
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

var usersConfig = `<yandex>
	<profiles><default/><reading><readonly>2</readonly></reading></profiles>
	<quotas><default/></quotas>
	<users>` +
	userConfig("default", "", "default") +
	userConfig(User, Password, "default") +
	userConfig(Reader, ReaderPassword, "reading") + `
	</users>
</yandex>`

func userConfig(name, password, profile string) string {
	return `<` + name + `>
		<password>` + password + `</password>
		<profile>` + profile + `</profile>
		<networks><ip>::/0</ip></networks>
		<quota>default</quota>
	</` + name + `>`
}
