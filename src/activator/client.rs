//! Who is on the other end of a connection, and whether they still are.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use tokio::io::{AsyncRead, AsyncReadExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;

use super::sockets::Sockets;

/// The longest that the rest of a refused request is read for.
const LINGER: Duration = Duration::from_secs(60);
/// A client that sends nothing for this long has finished. The shorter time is for when sockets are scarce.
const LINGER_PAUSE: Duration = Duration::from_secs(5);
const SHORT_LINGER_PAUSE: Duration = Duration::from_millis(500);

/// The reading half of a connection, which `hyper` and the request in progress share.
#[derive(Clone)]
pub struct Client {
    pub address: HeaderValue,
    reader: Arc<Mutex<OwnedReadHalf>>,
    may_be_sending: Arc<AtomicBool>,
}

impl Client {
    pub fn new((stream, address): (TcpStream, SocketAddr)) -> io::Result<(Self, OwnedWriteHalf)> {
        // Only a socket that is already closed refuses it.
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.into_split();
        let address = address.ip().to_canonical().to_string().try_into().map_err(io::Error::other)?;
        Ok((Self { address, reader: Arc::new(reader.into()), may_be_sending: Arc::default() }, writer))
    }

    /// Whether part of its last request may not have been read.
    pub fn may_be_sending(&self) -> bool {
        self.may_be_sending.load(Relaxed)
    }

    pub fn set_may_be_sending(&self, may_be: bool) {
        self.may_be_sending.store(may_be, Relaxed);
    }

    /// Discards what the client still sends. A socket that is closed with bytes unread resets the connection, and
    /// most clients read no reply until they have sent their whole request.
    pub async fn linger(mut self, sockets: &Sockets) {
        let mut buffer = vec![0; 16 << 10];
        let pause = || if sockets.are_scarce() { SHORT_LINGER_PAUSE } else { LINGER_PAUSE };
        let discard = async { while let Ok(Ok(1..)) = timeout(pause(), self.read(&mut buffer)).await {} };
        let _ = timeout(LINGER, discard).await;
    }

    /// Ends when the client has hung up, which `hyper` does not notice while a body is left unread.
    /// It reads nothing, and watches a second handle so that `hyper` misses no event on the first.
    pub async fn hangs_up(&self) -> io::Result<()> {
        let handle =
            self.reader.lock().unwrap_or_else(PoisonError::into_inner).as_ref().as_fd().try_clone_to_owned();
        let socket = TcpStream::from_std(handle?.into())?;
        while !socket.ready(Interest::READABLE).await?.is_read_closed() {
            // This makes the runtime wait for the next event, and not for the bytes to be read.
            let _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Ok(())
    }
}

impl AsyncRead for Client {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner)).poll_read(context, buffer)
    }
}
