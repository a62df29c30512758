//! Reads a trace or a curve as lines of text. The file may be gzipped, and may be UTF-8 or UTF-16.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

pub const MAX_LINE_BYTES: u64 = 1 << 20;
/// The advice for a file that cannot be read as a table.
pub const FORMATS: &str = "a workbook, a Parquet file or a Macintosh CSV must first be saved as CSV in UTF-8";
/// The first byte of a gzip file. It is a control character, so no text begins with it.
const GZIP: u8 = 0x1f;

pub fn open<'a>(input: impl Read + 'a) -> Result<impl BufRead + 'a> {
    let mut input = BufReader::new(input);
    let bytes: Box<dyn Read> = match input.fill_buf()? {
        [GZIP, ..] => Box::new(Gzip(MultiGzDecoder::new(input))),
        _ => Box::new(input),
    };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Replaces `line` with the next one; false at the end.
pub fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    text.take(MAX_LINE_BYTES).read_until(b'\n', line)?;
    check_line(line).map(|()| !line.is_empty())
}

/// Refuses a line with a carriage return inside, because the rows after that would be lost.
pub fn check_line(line: &[u8]) -> Result<()> {
    ensure!(!line.trim_ascii().contains(&b'\r'), "it is not text with LF or CRLF line ends; {FORMATS}");
    ensure!((line.len() as u64) < MAX_LINE_BYTES, "a line is longer than 1 MiB; write one request a line");
    Ok(())
}

/// Says in each error that it comes from decompressing.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::other(format!("the gzip data is damaged or cut short ({error}); copy it again"))
        })
    }
}
