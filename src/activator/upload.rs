//! A request's body on its way through, and the limits on it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep, timeout};

/// Reading stops with the piece that reaches this.
const READ_AHEAD_BYTES: usize = 16 << 10;
/// For the start of a request's body, and again for the rest of it.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UploadError {
    #[error("the request's body is larger than the activator's --max-body")]
    TooLarge,
    #[error("the request's body took more than a minute to arrive")]
    TooSlow,
    #[error("the request's body is malformed, or was cut short")]
    Broken,
}

/// A request's body. Its start is read ahead, so that a client that stalls takes no place in line.
/// The rest waits in the client's socket.
pub struct Upload {
    start: Bytes,
    rest: Option<Incoming>,
    bytes_left: u64,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub async fn begin(mut body: Incoming, limit: u64) -> Result<Self, UploadError> {
        if body.size_hint().lower() > limit {
            return Err(UploadError::TooLarge);
        }
        let mut start = Vec::new();
        let read = async {
            while start.len() < READ_AHEAD_BYTES && !body.is_end_stream() {
                let Some(frame) = body.frame().await else { return Ok(true) };
                // Copied, since each piece would keep the whole of the buffer that it was read into.
                let data = frame.map_err(|_| UploadError::Broken)?.into_data().unwrap_or_default();
                start.reserve_exact(data.len());
                start.extend_from_slice(&data);
            }
            Ok(body.is_end_stream())
        };
        let is_whole = timeout(UPLOAD_TIMEOUT, read).await.map_err(|_| UploadError::TooSlow)??;
        let bytes_left = limit.checked_sub(start.len() as u64).ok_or(UploadError::TooLarge)?;
        Ok(Self { start: start.into(), rest: (!is_whole).then_some(body), bytes_left, deadline: None })
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let this = self.get_mut();
        if !this.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.start)))));
        }
        let Some(rest) = &mut this.rest else { return Poll::Ready(None) };
        if this
            .deadline
            .get_or_insert_with(|| Box::pin(sleep(UPLOAD_TIMEOUT)))
            .as_mut()
            .poll(context)
            .is_ready()
        {
            return Poll::Ready(Some(Err(UploadError::TooSlow)));
        }
        Poll::Ready(ready!(Pin::new(rest).poll_frame(context)).map(|frame| {
            let frame = frame.map_err(|_| UploadError::Broken)?;
            let length = frame.data_ref().map_or(0, Bytes::len) as u64;
            this.bytes_left = this.bytes_left.checked_sub(length).ok_or(UploadError::TooLarge)?;
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(self.start.len() as u64 + rest)).unwrap_or_default()
    }
}
