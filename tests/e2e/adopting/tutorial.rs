//! The tutorial's own commands, in a shell.

use std::process::Command;

use testbed::{repository, run, tool};

use super::report_row;
use crate::scene::*;

#[test]
fn the_tutorial_goes_from_a_fixed_fleet_to_a_measured_saving() {
    let scene = Scene::local("tutorial", &["--scrape-interval=2s"]);
    let page = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let script: String =
        page.split("```sh\n").skip(1).filter_map(|block| Some(block.split_once("```")?.0)).collect();
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository("config"), folder.path().join("config")).unwrap();
    std::os::unix::fs::symlink(BINARY, folder.path().join("inferscale")).unwrap();
    std::os::unix::fs::symlink(tool("kubectl").unwrap().get_program(), folder.path().join("kubectl"))
        .unwrap();

    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &format!("PATH=$PWD:$PATH\nexec 2>&1\n{script}")]);
    shell
        .current_dir(folder.path())
        .env("KUBECONFIG", &scene.client.kubeconfig)
        .env("KUBECACHEDIR", folder.path());
    let printed = run(&mut shell, "").unwrap();
    println!("{printed}");
    for line in [
        "vLLM on port 8000, 8 replicas now, 1 to 16",
        "0 errors",
        "Nothing is wrong",
        "est. ",
        "Baseline: the 16 GPUs that it held",
    ] {
        assert_has(&printed, line);
        assert_has(&page, line);
    }
    let row = report_row(&scene, "chat");
    assert!(row["saving"]["share"].as_f64() > Some(0.4) && row["withinObjective"] == 1.0, "{row}");
    assert_has(&std::fs::read_to_string(folder.path().join("report.html")).unwrap(), "Late requests");
}
