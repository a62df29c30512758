//! Reading the text files that users write, however their editor saved them.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_BYTES: u64 = 16 << 20;

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> Result<String> {
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?)
    };
    decode(reader).with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark (PowerShell's `>` writes that).
fn decode(reader: impl Read) -> Result<String> {
    let (mut limited, mut text) = (reader.take(MAX_BYTES + 1), String::new());
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&mut limited);
    let read = decoder.read_to_string(&mut text);
    ensure!(limited.limit() > 0, "it is larger than the limit of {} MiB", MAX_BYTES >> 20);
    read?;
    Ok(text)
}

/// The documents of a YAML stream; empty ones are left out.
pub fn yaml_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    // The size of a file is its limit. What an alias may expand to keeps the parser's own.
    let most = MAX_BYTES as usize;
    let budget = serde_saphyr::budget! { max_documents: most, max_nodes: most, max_events: 2 * most };
    serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { budget: budget }).map_err(
        |error| {
            let at = |found: &dyn Fn(&str) -> bool| text.lines().position(found).map(|index| index + 1);
            let hint = if let Some(line) = at(&|line| line.trim_start_matches(' ').starts_with('\t')) {
                format!("\nline {line} is indented with a tab; YAML needs spaces")
            } else if let Some(line) = at(&|line| line.contains('\u{a0}')) {
                format!("\nline {line} has a no-break space, as text copied from a web page does; retype it")
            } else {
                String::new()
            };
            anyhow::anyhow!("{error}{hint}")
        },
    )
}

/// The objects of a YAML or JSON stream, with those of a `List` taken out of it.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for mut document in yaml_documents::<Value>(text)? {
        let item_kind =
            document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        match (item_kind, document.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take)) {
            (Some(item_kind), Some(items)) => objects.extend(items.into_iter().map(|mut item| {
                // The API server leaves these out of the items of a typed list.
                if let Some(fields) = item.as_object_mut() {
                    fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
                    fields.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
                }
                item
            })),
            _ => objects.push(document),
        }
    }
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

/// An error of the YAML parser, without the lines of the file that it quotes. They may hold a Secret.
pub fn without_excerpt(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    let kept = text.lines().enumerate().filter(|(place, line)| *place == 0 || line.starts_with("line "));
    anyhow::anyhow!(kept.map(|(_, line)| line).collect::<Vec<_>>().join("\n"))
}

/// A folder stands for the manifests in it, as with `kubectl apply -f`.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Ok(paths.iter().map(|path| manifests_at(path)).collect::<Result<Vec<_>>>()?.concat())
}

fn manifests_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| {
        file.extension().is_some_and(|ending| {
            ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        })
    });
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_document() {
        let little: Vec<u8> = "\u{feff}a: é\r\nb: 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = "\u{feff}a: é\nb: 2\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["\u{feff}a: é\r\nb: 2\r\n".as_bytes(), "a: é\rb: 2\r".as_bytes(), &little, &big] {
            let documents = yaml_documents::<serde_json::Value>(&decode(bytes).unwrap()).unwrap();
            assert_eq!(documents, [serde_json::json!({"a": "é", "b": 2})]);
        }
    }

    #[test]
    fn another_encoding_and_a_file_past_the_limit_are_named() {
        let error = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
        assert!(error(b"a: 1\n# caf\xe9\n").contains("UTF-8"));
        assert!(error("é".repeat(9 << 20).as_bytes()).ends_with("the limit of 16 MiB"));
    }

    #[test]
    fn a_file_of_many_documents_is_read_whole() {
        let text = "---\nlist: [1, 2, 3, 4, 5, 6, 7, 8, 9]\n".repeat(25_000);
        assert_eq!(yaml_documents::<serde_json::Value>(&text).unwrap().len(), 25_000);
    }

    #[test]
    fn a_tab_indent_is_named() {
        let error = yaml_documents::<serde_json::Value>("a:\n\tb: 1\n").unwrap_err().to_string();
        assert!(error.contains("line 2 is indented with a tab"), "{error}");
    }
}
