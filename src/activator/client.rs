//! Who is on the other end of a connection, and whether they still are.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use http::HeaderValue;
use tokio::io::Interest;
use tokio::net::TcpStream;

pub struct Client {
    pub address: HeaderValue,
    /// A second handle, since `hyper` owns the first and does not watch it while a body is left unread.
    socket: std::net::TcpStream,
}

impl Client {
    pub fn new(stream: &TcpStream, address: IpAddr) -> io::Result<Self> {
        Ok(Self {
            address: address.to_canonical().to_string().try_into().map_err(io::Error::other)?,
            socket: stream.as_fd().try_clone_to_owned()?.into(),
        })
    }

    /// Ends when the client has hung up. It reads nothing.
    pub async fn hangs_up(&self) -> io::Result<()> {
        let socket = TcpStream::from_std(self.socket.try_clone()?)?;
        while !socket.ready(Interest::READABLE).await?.is_read_closed() {
            // This makes the runtime wait for the next event, and not for the bytes to be read.
            let _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Ok(())
    }
}
