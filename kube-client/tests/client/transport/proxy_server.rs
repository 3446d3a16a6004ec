//! An HTTP and SOCKS5 proxy that joins every tunnel to one server, whatever name it is asked for.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::Outcome;

/// What each client said before its tunnel opened.
pub(super) type Greetings = Arc<Mutex<Vec<String>>>;

pub(super) struct ProxyServer {
    pub(super) address: String,
    greetings: Greetings,
    _task: JoinSet<()>,
}

impl ProxyServer {
    pub(super) async fn start(server_url: &str) -> Outcome<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let (server_url, greetings) = (server_url.to_owned(), Greetings::default());
        let log = greetings.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                tunnels.spawn(serve(socket, server_url.clone(), log.clone()));
            }
        });
        Ok(Self { address, greetings, _task: task })
    }

    pub(super) fn greetings(&self) -> Vec<String> {
        self.greetings.lock().clone()
    }
}

/// Refuses the user `stranger`, and answers requests other than `CONNECT` itself.
pub(super) async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    server_url: String,
    log: Greetings,
) -> Outcome {
    let mut socket = BufReader::new(socket);
    let mut greeting = String::new();
    let reply: &[u8] = if socket.fill_buf().await?.first() == Some(&5) {
        greeting = socks(&mut socket).await?;
        &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    } else {
        while socket.read_line(&mut greeting).await? > 2 {}
        if greeting.contains(&super::base64("stranger:hunter2")) {
            b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"
        } else {
            b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
        }
    };
    log.lock().push(greeting);
    socket.write_all(reply).await?;
    socket.flush().await?;
    let mut server = TcpStream::connect(server_url.trim_start_matches("https://")).await?;
    tokio::io::copy_bidirectional(&mut socket, &mut server).await?;
    Ok(())
}

/// Returns `[user:password@]name:port`.
async fn socks(socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Outcome<String> {
    async fn counted(socket: &mut (impl AsyncRead + Unpin)) -> Outcome<String> {
        let mut bytes = vec![0; socket.read_u8().await?.into()];
        socket.read_exact(&mut bytes).await?;
        Ok(String::from_utf8(bytes)?)
    }
    socket.read_u8().await?;
    let mut user = String::new();
    if counted(socket).await?.contains('\x02') {
        socket.write_all(&[5, 2]).await?;
        socket.read_u8().await?;
        let name = counted(socket).await?;
        user = format!("{name}:{}@", counted(socket).await?);
        socket.write_all(&[1, 0]).await?;
    } else {
        socket.write_all(&[5, 0]).await?;
    }
    if socket.read_u32().await? != 0x0501_0003 {
        return Err("expected a request to connect by name".into());
    }
    let name = counted(socket).await?;
    Ok(format!("{user}{name}:{}", socket.read_u16().await?))
}
