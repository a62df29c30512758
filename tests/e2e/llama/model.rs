//! A tiny Llama with random weights, as a GGUF file: it talks nonsense, at a real engine's pace.
//!
//! Written here because a few fields of the format are all that it takes.

use std::path::Path;

const WIDTH: usize = 256;
const FEED_FORWARD: usize = 768;
const ALIGNMENT: usize = 32;
/// After three control tokens and one for each byte.
pub const WORDS: std::ops::Range<usize> = 259..320;

// GGUF's tags for the types of values.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn field(key: &str, tag: u32, value: &[u8]) -> Vec<u8> {
    [&string(key), &tag.to_le_bytes()[..], value].concat()
}

fn per_token(key: &str, tag: u32, value: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    let values: Vec<u8> = (0..WORDS.end).flat_map(value).collect();
    field(key, ARRAY, &[&tag.to_le_bytes()[..], &(WORDS.end as u64).to_le_bytes(), &values].concat())
}

/// A token's text, and its type: unknown, control, byte or normal.
fn token(id: usize) -> (String, i32) {
    match id {
        0 => ("<unk>".into(), 2),
        1 => ("<s>".into(), 3),
        2 => ("</s>".into(), 3),
        _ if id < WORDS.start => (format!("<0x{:02X}>", id - 3), 6),
        _ => (format!("\u{2581}w{id}"), 1),
    }
}

fn fields(layers: usize) -> Vec<Vec<u8>> {
    let size = |key: &str, value: usize| field(&format!("llama.{key}"), U32, &(value as u32).to_le_bytes());
    vec![
        field("general.architecture", STRING, &string("llama")),
        size("context_length", 2048),
        size("embedding_length", WIDTH),
        size("feed_forward_length", FEED_FORWARD),
        size("block_count", layers),
        size("attention.head_count", 4),
        field("llama.attention.layer_norm_rms_epsilon", F32, &1e-5f32.to_le_bytes()),
        field("tokenizer.ggml.model", STRING, &string("llama")),
        per_token("tokenizer.ggml.tokens", STRING, |id| string(&token(id).0)),
        per_token("tokenizer.ggml.token_type", I32, |id| token(id).1.to_le_bytes().into()),
    ]
}

fn shapes(layers: usize) -> Vec<(String, Vec<usize>)> {
    let layer = [
        ("attn_norm", vec![WIDTH]),
        ("attn_q", vec![WIDTH, WIDTH]),
        ("attn_k", vec![WIDTH, WIDTH]),
        ("attn_v", vec![WIDTH, WIDTH]),
        ("attn_output", vec![WIDTH, WIDTH]),
        ("ffn_norm", vec![WIDTH]),
        ("ffn_gate", vec![WIDTH, FEED_FORWARD]),
        ("ffn_up", vec![WIDTH, FEED_FORWARD]),
        ("ffn_down", vec![FEED_FORWARD, WIDTH]),
    ];
    let ends = [
        ("token_embd", vec![WIDTH, WORDS.end]),
        ("output_norm", vec![WIDTH]),
        ("output", vec![WIDTH, WORDS.end]),
    ];
    let blocks =
        (0..layers).flat_map(|n| layer.clone().map(|(name, shape)| (format!("blk.{n}.{name}"), shape)));
    ends.map(|(name, shape)| (name.to_owned(), shape)).into_iter().chain(blocks).collect()
}

pub fn write(path: &Path, layers: usize) {
    let (fields, shapes) = (fields(layers), shapes(layers));
    let mut file = [&b"GGUF"[..], &3u32.to_le_bytes()].concat();
    file.extend([shapes.len(), fields.len()].iter().flat_map(|count| (*count as u64).to_le_bytes()));
    file.extend(fields.concat());
    let (mut weights, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    for (name, shape) in shapes {
        file.extend(string(&format!("{name}.weight")));
        file.extend((shape.len() as u32).to_le_bytes());
        file.extend(shape.iter().flat_map(|side| (*side as u64).to_le_bytes()));
        // Type 0 is 32-bit floats. Every size is a multiple of the alignment.
        file.extend(0u32.to_le_bytes());
        file.extend((weights.len() as u64).to_le_bytes());
        for index in 0..shape.iter().product() {
            // Only words may be the likeliest token: stray bytes are not UTF-8, which the server holds back.
            let silenced = name == "output" && index / WIDTH < WORDS.start;
            let weight = if silenced { 0.0 } else { (random.f32() - 0.5) / 5.0 };
            weights.extend_from_slice(&weight.to_le_bytes());
        }
    }
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    std::fs::write(path, [file, weights].concat()).unwrap();
}
