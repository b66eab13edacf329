//! Reads the body of a reply, up to a limit on its size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt, future};
use reqwest::Response;
use sse_stream::SseStream;

use crate::http;

pub struct Body {
    response: Response,
    limit: usize,
    /// Bytes since the start, or since the last server-sent event.
    received: Arc<AtomicUsize>,
}

#[derive(Debug, derive_more::Display, Clone, PartialEq)]
pub enum BodyError {
    #[display("it is too long")]
    TooLong,
    /// The cause, which is safe to show.
    Broken(String),
}

impl Body {
    pub fn new(response: Response, limit: usize) -> Self {
        Self { response, limit, received: Arc::default() }
    }

    /// The next bytes to arrive, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<bytes::Bytes>, BodyError> {
        let chunk = self.response.chunk().await.map_err(|e| BodyError::Broken(http::cause(e)))?;
        let size = chunk.as_ref().map_or(0, |chunk| chunk.len());
        if self.received.fetch_add(size, Ordering::Relaxed) + size > self.limit {
            return Err(BodyError::TooLong);
        }
        Ok(chunk)
    }

    pub async fn whole(mut self) -> Result<Vec<u8>, BodyError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// The data of each server-sent event that has any. The limit then applies to each event.
    pub fn events(self) -> BoxStream<'static, Result<Vec<u8>, BodyError>> {
        let received = Arc::clone(&self.received);
        let chunks = stream::try_unfold(self, |mut body| async move {
            Ok::<_, BodyError>(body.chunk().await?.map(|chunk| (chunk, body)))
        });
        let events = SseStream::from_bytes_stream(chunks).map_err(|error| {
            let ours = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
            ours.cloned().unwrap_or_else(|| BodyError::Broken("an event is malformed".into()))
        });
        let data = events.try_filter_map(move |event| {
            received.store(0, Ordering::Relaxed);
            future::ok(event.data.filter(|data| !data.trim().is_empty()).map(String::into_bytes))
        });
        data.boxed()
    }
}

impl std::error::Error for BodyError {}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::Router;
    use axum::routing::get;

    use super::*;

    /// A reply from a server on loopback that sends each piece as a chunk of its own.
    async fn body_of(pieces: Vec<String>, limit: usize) -> Body {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap()).parse().unwrap();
        let reply = move || async move {
            axum::body::Body::from_stream(stream::iter(pieces).map(Ok::<_, Infallible>))
        };
        let routes = Router::new().route("/", get(reply));
        tokio::spawn(axum::serve(socket, routes).into_future());
        let client = http::builder_for(&url).build().unwrap();
        Body::new(client.get(url).send().await.unwrap(), limit)
    }

    #[tokio::test]
    async fn a_body_may_reach_its_limit_but_not_pass_it() {
        let read = async |limit| body_of(vec!["abc".into(); 2], limit).await.whole().await;
        assert_eq!(read(6).await, Ok(b"abcabc".to_vec()));
        assert_eq!(read(5).await, Err(BodyError::TooLong));
    }

    #[tokio::test]
    async fn events_survive_any_line_ending_and_any_cut() {
        let sent = ": keep-alive\n\nid: 0\ndata:\n\nevent: message\ndata: {\ndata:}\n\n\
                    data: data: x\n\ndata: cut";
        for ending in ["\n", "\r", "\r\n"] {
            let pieces = sent.replace('\n', ending).chars().map(String::from).collect();
            let got: Vec<_> = body_of(pieces, 99).await.events().try_collect().await.unwrap();
            assert_eq!(got, [&b"{\n}"[..], b"data: x"], "{ending:?}");
        }
    }

    #[tokio::test]
    async fn the_limit_is_for_each_event_and_for_one_that_never_ends() {
        let mut pieces = vec!["data: 12345\n\n".to_owned(); 9];
        pieces.extend(vec!["data: 1\n".to_owned(); 9]);
        let mut events = body_of(pieces, 30).await.events();
        for _ in 0..9 {
            assert_eq!(events.next().await, Some(Ok(b"12345".to_vec())));
        }
        assert_eq!(events.next().await, Some(Err(BodyError::TooLong)));
    }
}
