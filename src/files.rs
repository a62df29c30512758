//! Reading the text files that users write, however their editor saved them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 16 << 20;

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> Result<String> {
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?)
    };
    let mut bytes = Vec::new();
    reader
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!("{} is larger than the limit of {} MiB", path.display(), MAX_BYTES >> 20);
    }
    decode(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark (PowerShell's `>` writes that), with `\n` line ends.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).context("it is not valid UTF-16; save it as UTF-8")
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => match std::str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => text.to_owned(),
            Ok(_) => bail!("it holds NUL bytes, so it is not UTF-8 text; save it as UTF-8"),
            Err(error) => {
                let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
                bail!("line {line} is not UTF-8 text; save the file as UTF-8")
            }
        },
    };
    // Files joined with `cat` have a mark at the start of each part.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The documents of a YAML stream; empty ones are left out.
pub fn yaml_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    serde_saphyr::from_multiple(text).map_err(|error| {
        let at = |found: &dyn Fn(&str) -> bool| text.lines().position(found).map(|index| index + 1);
        let hint = if let Some(line) = at(&|line| line.trim_start_matches(' ').starts_with('\t')) {
            format!("\nline {line} is indented with a tab; YAML needs spaces")
        } else if let Some(line) = at(&|line| line.contains('\u{a0}')) {
            format!("\nline {line} has a no-break space, as text copied from a web page does; retype it")
        } else {
            String::new()
        };
        anyhow::anyhow!("{error}{hint}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let little: Vec<u8> = "\u{feff}a: é\r\nb: 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = "\u{feff}a: é\nb: 2\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["\u{feff}a: é\r\n\u{feff}b: 2\r\n".as_bytes(), "a: é\rb: 2\r".as_bytes(), &little, &big]
        {
            assert_eq!(decode(bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        assert!(decode(b"a: 1\n# caf\xe9\n").unwrap_err().to_string().starts_with("line 2 is not UTF-8"));
    }

    #[test]
    fn a_tab_indent_is_named() {
        let error = yaml_documents::<serde_json::Value>("a:\n\tb: 1\n").unwrap_err().to_string();
        assert!(error.contains("line 2 is indented with a tab"), "{error}");
    }
}
