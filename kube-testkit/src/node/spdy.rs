//! As much of SPDY/3.1 as the API server uses when it translates a v5 WebSocket for a kubelet.
//!
//! A stream's headers name its channel, but they are compressed with a long preset dictionary. The streams are opened in
//! a fixed order, so this goes by that and never reads a header.

use flate2::{Compress, Compression, FlushCompress};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::play::Session;
use crate::error::BoxError;

/// The first word of a control frame: a flag, the version 3, and the type. That of a data frame is its stream's number.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
/// The flag of a stream's last frame.
const FIN: u8 = 1;

struct Frame {
    head: u32,
    flags: u8,
    payload: Vec<u8>,
}

impl Frame {
    async fn read(socket: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Self> {
        let (head, flags_and_length) = (socket.read_u32().await?, socket.read_u32().await?);
        let mut payload = vec![0; (flags_and_length & 0x00ff_ffff) as usize];
        socket.read_exact(&mut payload).await?;
        Ok(Self { head, flags: flags_and_length.to_be_bytes()[0], payload })
    }

    async fn write(self, socket: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
        let flags_and_length = u32::from(self.flags) << 24 | self.payload.len() as u32;
        socket
            .write_all(
                &[&self.head.to_be_bytes(), &flags_and_length.to_be_bytes(), &self.payload[..]].concat(),
            )
            .await?;
        socket.flush().await
    }
}

/// `channels` are those that the caller opens, in its order.
pub(super) async fn carry(
    socket: impl AsyncRead + AsyncWrite,
    channels: Vec<u8>,
    session: Session,
) -> Result<(), BoxError> {
    let Session { mut incoming, outgoing } = session;
    let (mut reader, mut writer) = tokio::io::split(socket);
    let mut compressor = Compress::new(Compression::none(), true);
    let mut streams: Vec<(u32, u8)> = Vec::new();
    while let Some(&channel) = channels.get(streams.len()) {
        let frame = Frame::read(&mut reader).await?;
        let (SYN_STREAM, Some(&number)) = (frame.head, frame.payload.first_chunk::<4>()) else { continue };
        let mut payload = Vec::with_capacity(64);
        payload.extend(number);
        // The count of the reply's headers.
        compressor.compress_vec(&0_u32.to_be_bytes(), &mut payload, FlushCompress::Sync)?;
        Frame { head: SYN_REPLY, flags: 0, payload }.write(&mut writer).await?;
        streams.push((u32::from_be_bytes(number), channel));
    }

    let streams = &streams;
    let receive = async move {
        // It ends when the caller closes the connection.
        while let Ok(Frame { head, flags, payload }) = Frame::read(&mut reader).await {
            let Some(&(_, channel)) = streams.iter().find(|(number, _)| *number == head) else { continue };
            let data = Some(payload).filter(|payload| !payload.is_empty());
            for bytes in data.into_iter().chain((flags & FIN != 0).then(Vec::new)) {
                // A command that has ended reads no more.
                let _ = outgoing.send((channel, bytes)).await;
            }
        }
        Ok(())
    };
    let send = async {
        while let Some((channel, payload)) = incoming.recv().await {
            if let Some(&(head, _)) = streams.iter().find(|(_, opened)| *opened == channel) {
                Frame { head, flags: 0, payload }.write(&mut writer).await?;
            }
        }
        for &(head, _) in streams {
            Frame { head, flags: FIN, payload: Vec::new() }.write(&mut writer).await?;
        }
        Ok::<_, BoxError>(())
    };
    tokio::try_join!(receive, send).map(drop)
}
