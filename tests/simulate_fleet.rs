//! `simulate` with a GPUBudget, as a user runs it. No cluster is needed.

use std::process::Command;

use serde_json::{Value, json};

/// Standard output, or standard error if the command fails.
fn simulate(flags: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let autoscaler = |name: &str| {
        json!({
            "apiVersion": "autoscaling.aibrix.ai/v1alpha1", "kind": "PodAutoscaler",
            "metadata": {"namespace": "ml", "name": name},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "minReplicas": 1, "maxReplicas": 8, "scalingStrategy": "SLO",
                "objective": {"timeToFirstToken": "2s", "percentile": 95},
            },
        })
    };
    let budget = json!({
        "apiVersion": "autoscaling.inferscale.dev/v1alpha1", "kind": "GPUBudget", "metadata": {"name": "pool"},
        "spec": {"gpus": 7, "pricePerHour": "2", "members": [
            {"namespace": "ml", "name": "chat", "priority": 10}, {"namespace": "ml"},
        ]},
    });
    write("models.yaml", format!("{}\n---\n{}\n", autoscaler("chat"), autoscaler("batch")));
    write("budget.yaml", budget.to_string());
    write("rates.csv", "Time,rate\n2024-01-01 00:00:00,10\n2024-01-01 00:05:00,10\n".into());
    write("trace.csv", "Time,Prompt,Output\n0,1000,20\n60,1000,20\n".into());
    let output = Command::new(env!("CARGO_BIN_EXE_inferscale"))
        .current_dir(&folder)
        .args(format!("simulate -f models.yaml {flags}").split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn the_higher_priority_is_served_and_the_other_is_held_back() {
    let flags =
        "-f budget.yaml --model-rates chat=rates.csv --model-rates ml/batch=rates.csv --model-gpus chat=2";
    let report: Value = serde_json::from_str(&simulate(&format!("{flags} -o json")).unwrap()).unwrap();
    let (chat, batch) = (&report["models"][0], &report["models"][1]);
    assert_eq!(
        (&chat["meetsObjective"], &batch["meetsObjective"]),
        (&json!(true), &json!(false)),
        "{report}"
    );
    assert!(batch["heldBackSeconds"].as_f64().unwrap() > 0.0 && report["peakGpus"] == 7, "{report}");
    assert!((report["cost"].as_f64().unwrap() - 2.0 * report["gpuHours"].as_f64().unwrap()).abs() < 1e-9);
}

#[test]
fn curves_and_traces_mix_and_take_their_usual_flags() {
    let flags = "-f budget.yaml --model-rates chat=rates.csv --model-trace batch=trace.csv --burstiness 2";
    let text = simulate(flags).unwrap();
    assert!(text.contains("\nml/batch ") && text.contains("burstiness of 2"), "{text}");
}

#[test]
fn a_mistake_is_answered_with_its_fix() {
    for (flags, fix) in [
        ("--model-rates chat=rates.csv", "GPUBudget; add one with -f"),
        ("-f budget.yaml -f budget.yaml --model-rates chat=rates.csv", "one at a time"),
        ("-f budget.yaml --model-rates chat=rates.csv", "add --model-rates ml/batch=FILE"),
        ("-f budget.yaml --model-rates chta=rates.csv", "use one of ml/chat, ml/batch"),
        ("-f budget.yaml --model-rates rates.csv", "such as chat=chat.csv"),
        ("-f budget.yaml --model-rates chat=rates.csv --model-trace chat=trace.csv", "keep one"),
        ("-f budget.yaml --model-rates chat=rates.csv --rates rates.csv", "cannot be used with"),
        ("-f budget.yaml", "--model-rates NAME=FILE"),
    ] {
        let error = simulate(flags).unwrap_err();
        assert!(error.contains(fix), "{flags}: {error}");
    }
}
