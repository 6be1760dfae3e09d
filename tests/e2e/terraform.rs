//! The Terraform module, run by real OpenTofu.

use std::path::{Path, PathBuf};
use std::process::Command;

use hostler_tests::{Agent, Guest, Lab, Outcome, run};
use serde_json::{Value, json};

/// A root module in a lab's copy of examples/.
pub struct Tofu {
    lab: Lab,
    dir: PathBuf,
    variables: Value,
    environment: Vec<(String, String)>,
}

pub fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples")
}

fn copy_tree(lab: &Lab, source: &Path, name: &Path) {
    for entry in source.read_dir().unwrap().map(Result::unwrap) {
        let (source, name) = (entry.path(), name.join(entry.file_name()));
        match source.is_dir() {
            true => copy_tree(lab, &source, &name),
            false => drop(lab.copy_in(source, name)),
        }
    }
}

impl Tofu {
    /// `example` is a folder below examples/. Providers come from the lab's PATH, never from a registry.
    pub fn example(lab: &Lab, agent: &Agent, example: &str) -> Self {
        for folder in ["coder", "terraform"] {
            copy_tree(lab, &examples().join(folder), Path::new(folder));
        }
        lab.install("hostler");
        let bin = lab.dir().join("bin");
        let settings = format!("provider_installation {{\n  dev_overrides {{ \"coder/coder\" = {bin:?} }}\n}}\n");
        let mut tofu = Self {
            lab: lab.clone(),
            dir: lab.mkdir(example),
            variables: json!({}),
            environment: Vec::new(),
        };
        tofu.env("TF_CLI_CONFIG_FILE", lab.write("tofurc", settings).to_str().unwrap());
        tofu.env("HOSTLER_ENDPOINT", &agent.endpoint());
        tofu.run("get").ok();
        tofu
    }

    /// The module by itself, with its inputs as the variables.
    fn module(lab: &Lab, agent: &Agent, inputs: Value) -> Self {
        let mut tofu = Self::example(lab, agent, "terraform/modules/workspace");
        // The input has to win over the environment, which would lead nowhere.
        tofu.env(
            "HOSTLER_ENDPOINT",
            &format!("unix://{}/absent.sock", lab.dir().display()),
        );
        tofu.set(json!({ "name": "dev", "transition": "start", "endpoint": agent.endpoint() }))
            .set(inputs);
        tofu
    }

    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets variables for every later command.
    pub fn set(&mut self, variables: Value) -> &mut Self {
        self.variables
            .as_object_mut()
            .unwrap()
            .extend(variables.as_object().unwrap().clone());
        self.lab
            .write(self.dir.join("terraform.tfvars.json"), self.variables.to_string());
        self
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.lab.command(self.lab.install("tofu"));
        command
            .args(line.split(' '))
            .arg("-no-color")
            .current_dir(&self.dir)
            .envs(self.environment.iter().cloned());
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        run(&mut self.command(line))
    }

    #[track_caller]
    pub fn apply(&self) -> Outcome {
        self.run("apply -auto-approve")
    }

    #[track_caller]
    pub fn destroy(&self) -> Outcome {
        self.run("destroy -auto-approve")
    }

    #[track_caller]
    pub fn plans_no_change(&self) {
        self.run("plan -detailed-exitcode").ok();
    }

    /// The state, and the one before it.
    pub fn state(&self) -> String {
        self.lab.read(self.dir.join("terraform.tfstate")) + &self.lab.read(self.dir.join("terraform.tfstate.backup"))
    }
}

fn spec(lab: &Lab, guest: impl Into<Guest>, memory: &str) -> Value {
    json!({ "image": lab.image(guest), "cpus": 1, "memory": memory, "networks": [], "root_size": null })
}

/// Each operation's verb and whether it succeeded, the oldest first.
fn verbs(agent: &Agent) -> Vec<(String, bool)> {
    let history = agent.run("history --json --limit 100").ok().json();
    let operations = history["operations"].as_array().unwrap().iter().rev();
    operations
        .map(|it| {
            (
                it["verb"].as_str().unwrap().into(),
                it["state"] == "OPERATION_STATE_SUCCEEDED",
            )
        })
        .collect()
}

#[test]
fn every_build_runs_the_right_verb_through_failures_and_leaks_no_token() {
    const TOKEN: &str = "planted-token";
    let lab = Lab::session();
    let mut agent = Agent::start(&lab);
    let mut good = spec(&lab, Guest::Deaf, "64MiB");
    good["disks"] = json!([{ "serial": "home", "size": "1MiB" }]);
    good["ready"] = json!({});
    let mut never_ready = good.clone();
    never_ready["ready"] = json!({ "console": "this guest prints nothing", "timeout": "1s" });
    let mut tofu = Tofu::module(&lab, &agent, json!({ "disks_on_destroy": "delete", "timeout": "1s" }));

    let mut builds = 0;
    let mut build = |transition: &str, spec: &Value, force: bool| {
        builds += 1;
        let secrets = json!({ "TOKEN": format!("{TOKEN}-{builds}") });
        tofu.set(json!({ "transition": transition, "spec": spec, "secrets": secrets, "build_id": builds }));
        let outcome = tofu
            .set(json!({ "force": force, "never_force": !force }))
            .apply()
            .never_says(TOKEN);
        assert!(!tofu.state().contains(TOKEN));
        outcome.never_says("output suppressed")
    };
    build("start", &never_ready, true).exits(1);
    build("stop", &good, true).ok();
    build("start", &good, true).ok();
    let qemu = lab.qemu_pid("dev");
    build("start", &good, true).ok();
    build("stop", &good, false).exits(1);
    assert_eq!(lab.qemu_pid("dev"), qemu);
    build("stop", &good, true).ok();
    assert_eq!(lab.state("dev"), "shut off");
    build("start", &never_ready, true).exits(1);

    agent.terminate();
    tofu.set(json!({ "transition": "destroy" }))
        .destroy()
        .exits(1)
        .says("cannot reach the agent");
    assert_eq!(lab.domains(), ["dev"]);
    agent.launch();
    tofu.destroy().ok().never_says(TOKEN);

    let expected = [
        ("start", false),
        ("stop", true),
        ("start", true),
        ("start", true),
        ("stop", false),
        ("stop", true),
        ("start", false),
        ("delete", true),
    ];
    assert_eq!(
        verbs(&agent),
        expected.map(|(verb, succeeded)| (verb.to_owned(), succeeded))
    );
    assert!(lab.domains().is_empty());
    assert_eq!(agent.run("list --json").ok().json()["workspaces"], json!([]));
    assert_eq!(tofu.run("state list").ok().text(), "");
    // This also finds a secrets CD that was left behind.
    run(Command::new("grep")
        .args(["-rlF", "--exclude=*.tfvars.json", "-Dskip", TOKEN])
        .arg(lab.dir()))
    .exits(1);
    assert_eq!(lab.sh("find .. -name '*home*' -type f").ok().text(), "");
}

#[test]
fn a_rebuild_key_resets_the_root_once_and_memory_arrives_at_the_next_cold_start() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let mut spec = spec(&lab, Guest::linux("one"), "256MiB");
    spec["ready"] = json!({ "agent": true });
    let mut tofu = Tofu::module(&lab, &agent, json!({ "spec": spec }));
    let has_note = || lab.try_guest_sh("dev", "test -e /persist/note").code == 0;
    tofu.apply().ok();
    tofu.plans_no_change();

    lab.guest_sh("dev", "touch /persist/note");
    tofu.set(json!({ "rebuild_key": "first" })).apply().ok();
    assert!(!has_note());
    lab.guest_sh("dev", "touch /persist/note");
    tofu.set(json!({ "rebuild_key": "" })).apply().ok();
    assert!(has_note());

    spec["memory"] = "320MiB".into();
    tofu.set(json!({ "spec": spec })).apply().ok().says("pending: memory");
    assert!(lab.xml("dev").contains(">262144</memory>"));
    tofu.set(json!({ "transition": "stop" })).apply().ok();
    tofu.set(json!({ "transition": "start" })).apply().ok();
    assert!(lab.xml("dev").contains(">327680</memory>") && has_note());
}

#[test]
fn a_changed_name_or_endpoint_fails_the_plan_and_destroy_still_finds_the_vm() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let mut tofu = Tofu::module(
        &lab,
        &agent,
        json!({ "spec": spec(&lab, Guest::Deaf, "64MiB"), "force": true }),
    );
    tofu.apply().ok();

    tofu.set(json!({ "endpoint": "" }))
        .run("plan")
        .exits(1)
        .says("second VM");
    tofu.set(json!({ "endpoint": agent.endpoint(), "name": "other" }))
        .apply()
        .exits(1)
        .says("second VM");
    assert_eq!(lab.domains(), ["dev"]);
    tofu.set(json!({ "name": "dev" })).plans_no_change();
    tofu.set(json!({ "name": "other" })).destroy().ok();
    assert!(lab.domains().is_empty());
}

#[test]
fn large_values_full_of_shell_syntax_arrive_unchanged() {
    let awkward = "'\"; touch spliced; $(touch spliced) `touch spliced` ${HOME} \\n\\\nEND\né ";
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let mut spec = spec(&lab, Guest::linux("one"), "256MiB");
    // More than Linux lets one environment variable hold.
    let user_data = awkward.repeat(5000);
    spec["cloud_init"] = json!({ "user_data": user_data });
    let key = awkward.replace('\n', "");
    let secrets = json!({ "ODD": awkward, "UNSET": null });
    Tofu::module(
        &lab,
        &agent,
        json!({ "spec": spec, "secrets": secrets, "rebuild_key": key }),
    )
    .apply()
    .ok();

    assert!(crate::secrets::read_cd(&lab, "dev", "cidata", "user-data") == user_data);
    assert_eq!(crate::secrets::read_cd(&lab, "dev", "HOSTLER", "ODD"), awkward);
    let workspace = &agent.run("get dev --json").ok().json()["workspace"];
    assert_eq!(
        (&workspace["rebuildKey"], &workspace["secretNames"]),
        (&json!(key), &json!(["ODD"]))
    );
    assert_eq!(lab.sh("find . -name spliced").ok().text(), "");
}

#[test]
fn without_an_image_it_drives_an_existing_domain_and_leaves_it_defined() {
    let lab = Lab::session();
    let agent = Agent::start(&lab);
    let mut tofu = Tofu::module(&lab, &agent, json!({ "transition": "stop" }));
    tofu.apply().exits(1);

    lab.define(lab.domain("dev", Guest::boot_sector("one")));
    for (transition, state) in [("start", "running"), ("stop", "shut off"), ("start", "running")] {
        tofu.set(json!({ "transition": transition })).apply().ok();
        assert_eq!(lab.state("dev"), state);
    }
    tofu.destroy().ok();
    assert_eq!(lab.state("dev"), "shut off");
    assert_eq!(agent.run("list --json").ok().json()["workspaces"], json!([]));
}
