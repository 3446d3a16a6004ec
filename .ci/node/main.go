// A stand-in for a kubelet's streaming endpoints, on Kubernetes' own SPDY and WebSocket libraries.
// It listens on loopback, prints its port, and runs nothing on the host. It plays what the test kit's Node does,
// and takes that one's place where KUBE_TEST_NODE names it.
package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/apimachinery/pkg/util/httpstream/wsstream"
)

const v4 = "v4.channel.k8s.io"

type streams map[string]io.ReadWriteCloser

// run plays a container's command and returns its exit code. An attach has no command, and acts as cat.
func run(command []string, s streams) int {
	out := func(name string) io.Writer {
		if s[name] == nil {
			return io.Discard
		}
		return s[name]
	}
	if len(command) == 0 {
		command = []string{"cat"}
	}
	number, _ := strconv.Atoi(command[len(command)-1])
	switch command[0] {
	case "echo":
		fmt.Fprintln(out("stdout"), strings.Join(command[1:], " "))
	case "cat":
		if s["stdin"] != nil {
			io.Copy(out("stdout"), s["stdin"])
		}
	case "exit":
		return number
	case "sleep":
		time.Sleep(time.Duration(number) * time.Second)
	case "noisy":
		for left := number; left > 0; left -= 4096 {
			io.WriteString(out("stderr"), strings.Repeat("x", min(left, 4096)))
		}
		fmt.Fprintln(out("stdout"), "done")
	case "size":
		var size struct{ Width, Height int }
		if s["resize"] != nil {
			json.NewDecoder(s["resize"]).Decode(&size)
		}
		fmt.Fprintf(out("stdout"), "%dx%d\n", size.Width, size.Height)
	default:
		return 127
	}
	return 0
}

func status(code int) string {
	if code == 0 {
		return `{"metadata":{},"status":"Success"}`
	}
	return fmt.Sprintf(`{"metadata":{},"status":"Failure","message":"command terminated with non-zero exit code %d",`+
		`"reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, code, code)
}

// upgrade accepts a SPDY session, and yields each stream once it has been acknowledged.
func upgrade(w http.ResponseWriter, r *http.Request, protocol string) (httpstream.Connection, chan httpstream.Stream) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return nil, nil
	}
	opened := make(chan httpstream.Stream, 64)
	return spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
		go func() { <-replied; opened <- s }()
		return nil
	}), opened
}

func channels(w http.ResponseWriter, r *http.Request, kinds []wsstream.ChannelType) (*wsstream.Conn, []io.ReadWriteCloser, error) {
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{v4: {Binary: true, Channels: kinds}})
	_, opened, err := conn.Open(w, r)
	return conn, opened, err
}

func exec(w http.ResponseWriter, r *http.Request) {
	on := func(key string) bool { return r.URL.Query().Get(key) == "1" }
	names := []string{"stdin", "stdout", "stderr", "error", "resize"}
	wanted := []bool{on("input"), on("output"), on("error") && !on("tty"), true, on("tty")}
	s := streams{}
	if wsstream.IsWebSocketRequest(r) {
		kinds := []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.ReadChannel}
		conn, opened, err := channels(w, r, kinds)
		if err != nil {
			return
		}
		defer conn.Close()
		for i, name := range names {
			if wanted[i] {
				s[name] = opened[i]
			}
		}
		opened[1].Write(nil)
	} else {
		conn, opened := upgrade(w, r, v4)
		if conn == nil {
			return
		}
		defer conn.Close()
		for _, want := range wanted {
			if want {
				stream := <-opened
				s[stream.Headers().Get("streamType")] = stream
			}
		}
	}
	io.WriteString(s["error"], status(run(r.URL.Query()["command"], s)))
}

// serve plays a port of the pod: 7 echoes, 80 answers one HTTP request, and any other refuses.
func serve(port int, data, errors io.ReadWriteCloser) {
	switch port {
	case 7:
		io.Copy(data, data)
	case 80:
		data.Read(make([]byte, 4096))
		io.WriteString(data, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n")
	default:
		fmt.Fprintf(errors, "error forwarding port %d: connection refused", port)
	}
	data.Close()
	errors.Close()
}

func portForward(w http.ResponseWriter, r *http.Request) {
	if wsstream.IsWebSocketRequest(r) {
		ports := strings.Split(strings.Join(r.URL.Query()["port"], ","), ",")
		var kinds []wsstream.ChannelType
		for range ports {
			kinds = append(kinds, wsstream.ReadWriteChannel, wsstream.WriteChannel)
		}
		conn, opened, err := channels(w, r, kinds)
		if err != nil {
			return
		}
		defer conn.Close()
		done := make(chan bool)
		for i, text := range ports {
			port, _ := strconv.Atoi(text)
			binary.Write(opened[2*i], binary.LittleEndian, uint16(port))
			binary.Write(opened[2*i+1], binary.LittleEndian, uint16(port))
			go func(data, errors io.ReadWriteCloser) { serve(port, data, errors); done <- true }(opened[2*i], opened[2*i+1])
		}
		for range ports {
			<-done
		}
		return
	}
	conn, opened := upgrade(w, r, "portforward.k8s.io")
	if conn == nil {
		return
	}
	defer conn.Close()
	pairs := map[string]streams{}
	for {
		select {
		case <-conn.CloseChan():
			return
		case stream := <-opened:
			id := stream.Headers().Get("requestID")
			if pairs[id] == nil {
				pairs[id] = streams{}
			}
			if pairs[id][stream.Headers().Get("streamType")] = stream; len(pairs[id]) == 2 {
				port, _ := strconv.Atoi(stream.Headers().Get("port"))
				go serve(port, pairs[id]["data"], pairs[id]["error"])
				delete(pairs, id)
			}
		}
	}
}

func main() {
	routes := http.NewServeMux()
	routes.HandleFunc("/exec/", exec)
	routes.HandleFunc("/attach/", exec)
	routes.HandleFunc("/portForward/", portForward)
	routes.HandleFunc("/containerLogs/", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "first\nsecond\n") })
	fmt.Println(httptest.NewTLSServer(routes).Listener.Addr().(*net.TCPAddr).Port)
	select {}
}
