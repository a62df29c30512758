//! The documented steps to install and upgrade, run in a shell as they are written, with Helm 3 and with Helm 4.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use testbed::{Client, Cluster, Options, Scratch, repository, run, tool};

use crate::scene::assert_has;

/// Where `scripts/e2e.sh` puts this version's image, and the last release's.
pub const REPOSITORY: &str = "inferscale-e2e";
const OPERATIONS: &str = "docs/operations.md";
const CRDS: [&str; 2] = ["podautoscalers.autoscaling.aibrix.ai", "gpubudgets.autoscaling.inferscale.dev"];
/// A field of each CRD's spec that the older chart lacks.
const NEW_FIELDS: [&str; 2] = ["removeIdlestFirst", "resourceName"];

/// The commands that begin with `helm`, from under one heading of a page.
pub fn commands(page: &str, heading: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository(page)).unwrap().replace("\\\n", "");
    let section = text.lines().skip_while(|line| *line != heading).skip(1);
    let found: Vec<_> = section
        .take_while(|line| !line.starts_with('#'))
        .filter(|line| line.starts_with("    ") && line.trim_start().starts_with("helm "))
        .map(|line| line.trim().replace("REPOSITORY", REPOSITORY))
        .collect();
    assert!(!found.is_empty(), "{page} has no helm command under `{heading}`");
    found
}

/// A user's shell, with `kubectl` and one version of `helm` on its PATH.
pub struct Shell {
    programs: Scratch,
    kubeconfig: PathBuf,
    checkout: PathBuf,
}

impl Shell {
    /// `helm` is a name that `scripts/tool.sh` knows: `helm`, `helm3` or `helm4`.
    pub fn new(client: &Client, helm: &str) -> Self {
        let programs = Scratch::new().unwrap();
        for (name, known_as) in [("helm", helm), ("kubectl", "kubectl")] {
            std::os::unix::fs::symlink(tool(known_as).unwrap().get_program(), programs.path(name)).unwrap();
        }
        Self { programs, kubeconfig: client.kubeconfig.clone(), checkout: repository("") }
    }

    fn in_checkout(self, checkout: &Path) -> Self {
        Self { checkout: checkout.to_owned(), ..self }
    }

    pub fn run(&self, line: &str) -> Result<String> {
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).current_dir(&self.checkout);
        shell.env("PATH", format!("{}:{}", self.programs.path("").display(), std::env::var("PATH")?));
        run(shell.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.programs.path("cache")), "")
    }

    /// Every line must succeed, except that `kubectl create` may find a CRD there already, as the docs say.
    pub fn install(&self, lines: &[String]) {
        for line in lines {
            if let Err(error) = self.run(line) {
                let is_harmless =
                    line.contains("kubectl create") && error.to_string().contains("(AlreadyExists)");
                assert!(is_harmless, "{line}: {error}");
            }
        }
    }
}

/// A checkout whose chart is today's, less one field of each CRD.
fn older_checkout() -> Scratch {
    let checkout = Scratch::new().unwrap();
    run(Command::new("cp").arg("-r").arg(repository("charts")).arg(checkout.path("")), "").unwrap();
    for file in std::fs::read_dir(checkout.path("charts/inferscale/crds")).unwrap() {
        let path = file.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let older =
            NEW_FIELDS.iter().fold(text, |text, field| text.replace(&format!(" {field}:\n"), " old:\n"));
        std::fs::write(path, older).unwrap();
    }
    checkout
}

/// Whether each CRD in the cluster is today's. Both must exist.
fn are_current(client: &Client) -> [bool; 2] {
    std::array::from_fn(|index| {
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", CRDS[index]);
        let crd = client.get(&path).unwrap();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"]["properties"][NEW_FIELDS[index]].is_object()
    })
}

#[test]
fn the_documented_steps_install_and_upgrade_both_crds_and_an_older_release_downgrades_neither() {
    let (cluster, checkout) = (Cluster::start(&Options::default()).unwrap(), older_checkout());
    let client = &cluster.client;
    let install = commands("README.md", "## Install");
    let without_comments: Vec<_> =
        install.iter().map(|line| line.split(" #").next().unwrap().trim()).collect();
    assert_eq!(commands(OPERATIONS, "## Installing"), without_comments);
    let upgrade = commands(OPERATIONS, "### Upgrading");
    assert_eq!(commands(OPERATIONS, "### The CRD"), upgrade[..1]);
    let install_as = |release: &str| -> Vec<String> {
        install.iter().map(|line| line.replace("install inferscale", &format!("install {release}"))).collect()
    };
    for namespace in ["team-a", "team-a-dev", "team-b"] {
        client.create_namespace(namespace).unwrap();
    }

    for major in [3, 4] {
        let shell = || Shell::new(client, &format!("helm{major}"));
        let (newer, older) = (shell(), shell().in_checkout(&checkout.path("")));
        assert!(newer.run("helm version --short").unwrap().starts_with(&format!("v{major}.")));

        older.install(&install);
        assert_eq!(are_current(client), [false; 2], "Helm {major}");
        newer.install(&upgrade);
        assert_eq!(are_current(client), [true; 2], "Helm {major}");

        older.install(&install_as("second"));
        older.install(&commands(OPERATIONS, "### Several releases"));
        let careless = older.run(&install_as("careless")[1].replace("--skip-crds", ""));
        match major {
            3 => drop(careless.unwrap()),
            _ => assert_has(&careless.unwrap_err().to_string(), "conflict"),
        }
        newer.run("helm rollback inferscale -n inferscale").unwrap();
        let releases: Vec<Value> = serde_json::from_str(&newer.run("helm list -A -o json").unwrap()).unwrap();
        assert_eq!(releases.len(), if major == 3 { 5 } else { 4 });
        for release in releases {
            newer.run(&format!("helm uninstall {} -n {}", release["name"], release["namespace"])).unwrap();
        }
        assert_eq!(are_current(client), [true; 2], "Helm {major}");
        newer.run(&format!("kubectl delete crd {}", CRDS.join(" "))).unwrap();
    }
}

#[test]
fn every_documented_install_skips_the_crds() {
    let pages = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let text: String = pages
        .chain([repository("README.md")])
        .flat_map(std::fs::read_to_string)
        .collect::<String>()
        .replace("\\\n", "");
    let commands = text.lines().map(str::trim).filter(|line| line.starts_with("helm "));
    let installs: Vec<_> =
        commands.filter(|line| line.contains("install ") && !line.contains("uninstall")).collect();
    assert!(installs.len() >= 5, "{installs:?}");
    installs.iter().for_each(|line| assert_has(line, "--skip-crds"));
}

#[test]
fn helm_3_and_4_render_the_same_objects() {
    let nulls = ["--set", "podSecurityContext=null,securityContext=null"];
    for values in [&[][..], &["--values", "tests/fixtures/every-value.yaml"], &nulls] {
        let [three, four] = ["helm3", "helm4"].map(|helm| {
            let mut command = tool(helm).unwrap();
            command.args(["template", "charts/inferscale", "--include-crds", "--kube-version", "1.34.0"]);
            let text = run(command.args(values).current_dir(repository("")), "").unwrap();
            serde_saphyr::from_multiple::<Value>(&text).unwrap()
        });
        assert!(three.len() > 5 && three == four, "{values:?}");
    }
}
