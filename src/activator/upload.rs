//! A request's body on its way through, and the limits on it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep, timeout};

/// Reading stops with the piece that reaches this.
const READ_AHEAD_BYTES: usize = 16 << 10;
/// For the start of a request's body, and again for the rest of it. Only the time spent waiting for the client
/// counts, and not the time for which the request is held or the upstream does not read.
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
pub struct Upload<B = Incoming> {
    start: Bytes,
    rest: Option<B>,
    bytes_left: u64,
    time_left: Duration,
    /// Set while the client is being waited for.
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
        let rest = (!is_whole).then_some(body);
        Ok(Self { start: start.into(), rest, bytes_left, time_left: UPLOAD_TIMEOUT, deadline: None })
    }

    pub fn is_read_whole(&self) -> bool {
        self.rest.is_none()
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Upload<B> {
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
        let Poll::Ready(frame) = Pin::new(rest).poll_frame(context) else {
            let deadline = this.deadline.get_or_insert_with(|| Box::pin(sleep(this.time_left)));
            return deadline.as_mut().poll(context).map(|()| Some(Err(UploadError::TooSlow)));
        };
        if let Some(deadline) = this.deadline.take() {
            this.time_left = deadline.deadline().saturating_duration_since(Instant::now());
        }
        Poll::Ready(frame.map(|frame| {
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
    use futures::poll;
    use http_body_util::StreamBody;

    use super::*;

    type Piece = Result<Frame<Bytes>, Infallible>;

    fn upload(time_left: Duration) -> (UnboundedSender<Piece>, Upload<StreamBody<UnboundedReceiver<Piece>>>) {
        let (client, pieces) = unbounded();
        let rest = Some(StreamBody::new(pieces));
        (client, Upload { start: Bytes::new(), rest, bytes_left: 1000, time_left, deadline: None })
    }

    #[tokio::test]
    async fn an_upstream_that_reads_late_uses_none_of_the_clients_time() {
        let allowed = Duration::from_millis(20);
        let (client, mut upload) = upload(allowed);
        for _ in 0..3 {
            client.unbounded_send(Ok(Frame::data("piece".into()))).unwrap();
            assert!(upload.frame().await.unwrap().is_ok());
            sleep(2 * allowed).await;
        }
        assert_eq!(upload.time_left, allowed);
    }

    #[tokio::test]
    async fn a_client_that_trickles_runs_out_of_time() {
        let allowed = Duration::from_millis(100);
        let (client, mut upload) = upload(allowed);
        for _ in 0..10 {
            if let Poll::Ready(Some(Err(error))) = poll!(upload.frame()) {
                return assert_eq!(error, UploadError::TooSlow);
            }
            sleep(allowed / 4).await;
            client.unbounded_send(Ok(Frame::data("piece".into()))).unwrap();
            assert!(upload.frame().await.unwrap().is_ok());
        }
        assert_eq!(upload.time_left, Duration::ZERO);
        assert_eq!(upload.frame().await.unwrap().unwrap_err(), UploadError::TooSlow);
    }
}
