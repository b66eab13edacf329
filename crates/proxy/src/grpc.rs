//! Just enough HTTP/2 to tell a client why it gets no further.

use std::io;

use sovr_net::upstream::Stream;
use sovr_secrets::proxy::Refuser;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};

const PREFACE_BYTES: u64 = 24;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const END_STREAM_AND_HEADERS: u8 = 5;
/// HPACK's entry for `:status: 200`, with which gRPC sends its errors too.
const STATUS_OK: u8 = 0x88;
const UNIMPLEMENTED: &str = "12";
/// A longer text needs more than one byte for its length.
const MAX_FIELD_BYTES: usize = 126;
const MAX_UNREAD_BYTES: u64 = 1 << 20;

/// It answers the first call. A client that is turned away sooner only tries again.
pub(crate) async fn refuse(mut client: impl Stream) -> io::Result<()> {
    client.write_all(&frame(SETTINGS, 0, [0; 4], &[])).await?;
    let mut unread = PREFACE_BYTES;
    let call = loop {
        copy(&mut (&mut client).take(unread), &mut sink()).await?;
        let mut header = [0; 9];
        client.read_exact(&mut header).await?;
        let [high, middle, low, kind, flags, stream @ ..] = header;
        unread = u32::from_be_bytes([0, high, middle, low]).into();
        match kind {
            HEADERS => break stream,
            SETTINGS if flags & ACK == 0 => {
                client.write_all(&frame(SETTINGS, ACK, [0; 4], &[])).await?
            }
            _ => {}
        }
    };
    let reason = format!("sovr run: {}", Refuser::no_grpc());
    let mut fields = vec![STATUS_OK];
    for (name, value) in [
        ("content-type", "application/grpc"),
        ("grpc-status", UNIMPLEMENTED),
        ("grpc-message", &reason),
    ] {
        let value = &value.as_bytes()[..value.len().min(MAX_FIELD_BYTES)];
        fields.extend(
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value].concat(),
        );
    }
    let goodbye = frame(GOAWAY, 0, [0; 4], &[&call, &[0; 4], reason.as_bytes()].concat());
    client
        .write_all(&[frame(HEADERS, END_STREAM_AND_HEADERS, call, &fields), goodbye].concat())
        .await?;
    client.shutdown().await?;
    // Closing with something unread would reset the connection, and lose the reason.
    copy(&mut client.take(MAX_UNREAD_BYTES), &mut sink()).await.map(drop)
}

fn frame(kind: u8, flags: u8, stream: [u8; 4], payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream, payload].concat()
}
