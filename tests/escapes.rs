//! Terminal escapes in a user's files never reach the terminal. No cluster is needed.

use std::process::Command;

use serde_json::{Value, json};

/// It sets the title, clears the screen with an 8-bit sequence, deletes, and returns to the start of the line.
const HOSTILE: &str = "x\u{1b}]0;title\u{7}\u{9b}2J\u{7f}\ry";

/// Runs the binary on a file that has `content` and a hostile name, as the last argument and in place of `FILE`. Gives
/// both of its outputs, which must be clean.
fn inferscale(arguments: &str, content: &str) -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(HOSTILE);
    std::fs::write(&file, content).unwrap();
    let words =
        arguments.split(' ').chain(["FILE"]).map(|word| if word == "FILE" { &*file } else { word.as_ref() });
    let output = Command::new(env!("CARGO_BIN_EXE_inferscale")).args(words).output().unwrap();
    let outputs = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!outputs.concat().contains(|c: char| c.is_control() && c != '\n'), "{arguments}: {outputs:?}");
    outputs
}

/// As JSON that YAML can read too, which allows no control character in a file.
fn written(document: &Value) -> String {
    document.to_string().replace('\u{9b}', "\\u009b").replace('\u{7f}', "\\u007f")
}

fn autoscaler(annotation: &str, source: Value) -> Value {
    let source =
        testbed::manifests::merged(testbed::manifests::pod_source("num_requests_running", "10"), source);
    let annotations = json!({"metadata": {"annotations": {annotation: "1"}}});
    testbed::manifests::merged(testbed::manifests::autoscaler("chat", "KPA", source), annotations)
}

#[test]
fn every_command_escapes_what_it_repeats_of_a_file() {
    let key = format!("autoscaling.aibrix.ai/{HOSTILE}");
    let annotated = written(&autoscaler(&key, json!({})));
    let secret =
        written(&autoscaler("a", json!({"bearerTokenSecretRef": {"name": HOSTILE, "key": HOSTILE}})));
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": HOSTILE},
        "spec": {HOSTILE: 1}});
    for (arguments, content) in [
        ("check --offline -f", &*annotated),
        ("check --offline -o json -f", &annotated),
        ("check --offline -f", &secret),
        ("check --offline -f", HOSTILE),
        ("simulate --rate 1 --duration 1m -f", &annotated),
        ("simulate --trace", "time,prompt,output\n0,1,1\n"),
        ("simulate -o json --trace", "time,prompt,output\n0,1,1\n"),
        ("simulate --rates", HOSTILE),
        ("tune --rate 1 --duration 1m -f", &secret),
        ("convert -f", &written(&hpa)),
        ("convert -f", HOSTILE),
        ("metrics", "up 1\n"),
        ("compare FILE", "{"),
        ("run --engine-table", HOSTILE),
    ] {
        let said = inferscale(arguments, content).concat();
        assert!(said.contains("]0;title"), "{arguments}: {said}");
    }
}

#[test]
fn json_and_yaml_keep_the_users_text_as_it_was() {
    let manifest = written(&autoscaler(HOSTILE, json!({})));
    for format in ["yaml", "json"] {
        let [tuned, _] = inferscale(&format!("tune --rate 1 --duration 20s -o {format} -f"), &manifest);
        let tuned: Value = serde_saphyr::from_str(&tuned).unwrap();
        assert_eq!(tuned["metadata"]["annotations"][HOSTILE], "1", "{format}");
    }
}

#[test]
fn a_line_break_in_a_key_forges_no_line() {
    let manifest = autoscaler("autoscaling.aibrix.ai/a\nother: valid", json!({}));
    let [said, _] = inferscale("check --offline -f", &written(&manifest));
    assert!(said.contains(r"x\u001b]0;title\u0007\u009b2J\u007f\u000dy: chat: "), "{said}");
    assert!(said.contains(r"a\u000aother: valid"), "{said}");
}

#[test]
fn only_one_file_writes_to_the_terminal() {
    let mut paths = vec![testbed::repository("src")];
    let mut writers = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if !path.to_string_lossy().contains("tests") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            if ["io::stdout", "io::stderr", "print!(", "println!("].iter().any(|call| code.contains(call)) {
                writers.push(path);
            }
        }
    }
    writers.sort();
    // The second only hands standard error to the user's own command, under `inferscale profile`.
    assert_eq!(writers, ["src/cli/output.rs", "src/profile/job.rs"].map(testbed::repository));
}
