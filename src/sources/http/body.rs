//! Streams a reply's body to its reader, decompressed and capped.

use std::io::{self, Write};

use bytes::Bytes;
use http::response::Parts;
use http::{Response, header};
use http_body::Body;
use http_body_util::BodyExt;

use crate::sources::Failure;

pub struct Sink<'a> {
    pub write: &'a mut (dyn FnMut(&[u8]) -> Result<(), Failure> + Send),
    /// Applies before and after decompression.
    pub limit_mib: usize,
    /// Whether the body of an error status is wanted.
    pub on_error_too: bool,
}

struct Capped<'a, 'b> {
    sink: &'a mut Sink<'b>,
    written: usize,
}

impl Write for Capped<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written += bytes.len();
        self.sink.check(self.written).and_then(|()| (self.sink.write)(bytes)).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink<'_> {
    fn check(&self, bytes: usize) -> Result<(), Failure> {
        if bytes > self.limit_mib << 20 { Err(Failure::TooLarge(self.limit_mib)) } else { Ok(()) }
    }

    fn wants(&self, head: &Parts) -> bool {
        head.status.is_success() || (self.on_error_too && !head.status.is_redirection())
    }

    pub(super) async fn drain<B>(&mut self, response: Response<B>) -> Result<Parts, Failure>
    where
        B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin,
    {
        let (head, mut body) = response.into_parts();
        if !self.wants(&head) {
            return Ok(head);
        }
        let limit_mib = self.limit_mib;
        let mut capped = Capped { sink: self, written: 0 };
        match head
            .headers
            .get(header::CONTENT_ENCODING)
            .map(|value| value.as_bytes().to_ascii_lowercase())
            .as_deref()
        {
            None | Some(b"identity") => copy(&mut body, &mut capped, limit_mib).await?,
            Some(b"gzip" | b"x-gzip") => {
                let mut inflate = Box::new(flate2::write::MultiGzDecoder::new(capped));
                copy(&mut body, &mut inflate, limit_mib).await?;
                inflate.try_finish().map_err(write_failure)?;
            }
            Some(_) => return Err(Failure::Malformed("plain or gzip")),
        }
        Ok(head)
    }
}

async fn copy<B>(body: &mut B, to: &mut impl Write, limit_mib: usize) -> Result<(), Failure>
where
    B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin,
{
    let mut received = 0;
    while let Some(frame) = body.frame().await {
        let Ok(bytes) = frame.map_err(|error| Failure::of(&error))?.into_data() else { continue };
        received += bytes.len();
        if received > limit_mib << 20 {
            return Err(Failure::TooLarge(limit_mib));
        }
        to.write_all(&bytes).map_err(write_failure)?;
    }
    Ok(())
}

/// Either the reader refused the bytes, or they could not be inflated.
fn write_failure(error: io::Error) -> Failure {
    error.downcast().unwrap_or(Failure::Malformed("valid gzip"))
}
